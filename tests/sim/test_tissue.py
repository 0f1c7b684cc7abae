import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy.spatial import KDTree

import spatialising as sp


@pytest.fixture(scope="module")
def section():
    return sp.sim.tissue()


def nearest(adata, k):
    return KDTree(adata.obsm["spatial"]).query(adata.obsm["spatial"], range(2, k + 2))


def test_x_is_what_scanpy_makes_of_the_counts(section):
    other = sc.AnnData(section.layers["counts"].copy())
    sc.pp.normalize_total(other)
    sc.pp.log1p(other)
    assert (section.X.format, section.X.dtype) == ("csr", np.float32)
    np.testing.assert_allclose(section.X.toarray(), other.X.toarray(), rtol=1e-5)


def test_markers_have_the_stated_fold_change(section):
    counts = section.to_df("counts")
    for gene, domain in section.var["marker_of"].dropna().items():
        inside = section.obs["domain"] == domain
        assert counts[gene][inside].mean() / counts[gene][~inside].mean() == pytest.approx(4, 0.2)


def test_domains_and_decoys_are_smooth_and_background_is_not(section):
    neighbour, domain = nearest(section, 1)[1][:, 0], section.obs["domain"].to_numpy()
    assert (domain == domain[neighbour]).mean() > 0.85
    expression = pd.DataFrame(section.X.toarray(), columns=section.var_names)
    smoothness = expression.corrwith(expression.iloc[neighbour].set_axis(expression.index))
    assert smoothness[section.var["kind"] == "decoy"].min() > 0.1
    assert smoothness[section.var["kind"] == "background"].abs().mean() < 0.04


@pytest.mark.parametrize(("layout", "touching"), [("hex", 6), ("square", 4), ("scattered", 0)])
def test_layouts(layout, touching):
    distances, _ = nearest(sp.sim.tissue(900, 20, layout=layout), 8)
    assert np.median(np.isclose(distances, 100).sum(axis=1)) == touching


def test_slides_noise_and_seed():
    adata = sp.sim.tissue(300, 20, n_slides=3, label_noise=0.1)
    assert adata.obs["slide"].value_counts().tolist() == [300] * 3
    assert (adata.obs["domain"] != adata.obs["true_domain"]).sum() == 90
    clean = sp.sim.tissue(300, 20, n_slides=3)
    assert (clean.X != adata.X).nnz == 0
    assert (clean.X != sp.sim.tissue(300, 20, n_slides=3, rng=1).X).nnz


@pytest.mark.parametrize(
    ("options", "message"),
    [({"n_genes": 5}, "too few"), ({"layout": "grid"}, "layout"), ({"label_noise": 2}, "noise")],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        sp.sim.tissue(**options)
