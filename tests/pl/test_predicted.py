import matplotlib.pyplot as plt
import pytest

import spatialising as sp


def test_maps_every_slide_in_the_colours_of_the_source(assert_legible):
    source = sp.sim.tissue(300, 30, n_domains=3)
    source.uns["domain_colors"] = colors = ["#ff0000", "#00ff00", "#0000ff"]
    adata = sp.sim.tissue(300, 30, n_domains=3, n_slides=2)
    del adata.obs["domain"]
    sp.tl.ising_predict(adata, "domain", source=source, library_key="slide")
    axes = sp.pl.predicted(adata, show=False)
    assert len(axes) == 4
    assert set(source.obs["domain"]) <= set(assert_legible(plt.gcf()))
    legend = next(ax.get_legend() for ax in axes if ax.get_legend())
    assert [handle.get_color() for handle in legend.legend_handles] == colors


def test_says_what_to_run_first(fitted):
    with pytest.raises(KeyError, match=r"Run sp\.tl\.ising_predict"):
        sp.pl.predicted(fitted)
