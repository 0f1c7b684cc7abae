import matplotlib.pyplot as plt
import pytest

import spatialising as sp


def test_maps_every_slide_legibly(assert_legible):
    adata = sp.sim.tissue(400, 30, n_domains=3, n_slides=2, label_noise=0.1)
    sp.tl.ising_select(adata, "domain", library_key="slide")
    sp.tl.ising_denoise(adata)
    assert len(sp.pl.denoise(adata, show=False)) == 6
    changed = (adata.obs["ising_denoised"] != adata.obs["domain"]).sum()
    texts = assert_legible(plt.gcf())
    assert any(f"{changed} changed" in text for text in texts)
    assert set(adata.obs["domain"]) <= set(texts)


def test_says_what_to_run_first(fitted):
    with pytest.raises(KeyError, match=r"Run sp\.tl\.ising_denoise"):
        sp.pl.denoise(fitted)
