import anndata as ad
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from tools import SIGNED

import spatialising as sp


@pytest.fixture(scope="module")
def _selected():
    adata = sp.sim.tissue(600, 40, n_domains=3, n_markers=2, n_decoys=0, fold_change=8)
    sp.tl.ising_select(adata, "domain")
    return adata


@pytest.fixture
def adata(_selected):
    return _selected.copy()


def clusters(adata, **options):
    return sp.tl.recluster(adata, copy=True, **options).obs["ising_leiden"]


def test_recovers_and_names_the_groups(adata):
    assert sp.tl.recluster(adata) is None
    found, labels, summary = (
        adata.obs["ising_leiden"],
        adata.obs["domain"],
        adata.uns["ising_leiden"],
    )
    assert list(found.cat.categories) == list(labels.cat.categories)
    assert np.mean(found.astype(str) == labels.astype(str)) > 0.95
    assert summary["ari"] == pytest.approx(adjusted_rand_score(labels, found))
    assert summary["nmi"] == pytest.approx(normalized_mutual_info_score(labels, found))
    assert clusters(adata, resolution=summary["resolution"]).equals(found)


def test_adds_one_column_and_one_entry(adata):
    adata.obsm["X_pca"] = np.ones((adata.n_obs, 2))
    changed = sp.tl.recluster(adata, copy=True)
    assert "ising_leiden" not in adata.obs
    pd.testing.assert_frame_equal(changed.obs.drop(columns="ising_leiden"), adata.obs)
    assert set(changed.uns) - set(adata.uns) == {"ising_leiden"}
    assert (set(changed.obsm), set(changed.obsp)) == (set(adata.obsm), set(adata.obsp))
    assert (changed.obsm["X_pca"] == 1).all()


def test_looks_at_nothing_but_the_selected_genes(adata):
    expected = clusters(adata, n_clusters=5)
    adata.X = np.where(adata.var["ising_selected"], adata.X.toarray(), np.nan)
    del adata.obsm["spatial"]
    rng = np.random.default_rng(0)
    shuffled = adata[rng.permutation(adata.n_obs), rng.permutation(adata.n_vars)].copy()
    assert adjusted_rand_score(expected, clusters(shuffled, n_clusters=5)[adata.obs_names]) == 1


def test_does_not_look_at_the_labels(adata):
    genes, found = adata.uns["ising"]["selected_genes"], []
    adata = adata[:, genes].copy()
    adata.obs["noise"] = np.random.default_rng(0).integers(3, size=adata.n_obs)
    for labels in ("domain", "noise"):
        sp.tl.ising_select(adata, labels, lambdas=1e-5, **SIGNED)
        assert set(adata.uns["ising"]["selected_genes"]) == set(genes)
        found.append(clusters(adata))
    assert adjusted_rand_score(*found) == 1
    assert list(found[1].cat.categories) == ["cluster 1", "cluster 2", "cluster 3"]


def test_inherits_the_layer_and_the_cells(adata):
    adata.layers["log"], keep = adata.X.copy(), np.arange(adata.n_obs) % 4 > 0
    adata.X = np.zeros(adata.shape)
    sp.tl.ising_select(adata, "domain", layer="log", mask_obs=keep, key_added="part")
    sp.tl.recluster(adata, "part")
    np.testing.assert_array_equal(adata.obs["part_leiden"].notna(), keep)
    assert adata.uns["part_leiden"]["ari"] > 0.85


def test_spare_names_avoid_those_of_groups(adata):
    adata.obs["domain"] = adata.obs["domain"].cat.rename_categories(["cluster 1", "L2/3", "x"])
    sp.tl.ising_select(adata, "domain")
    names = clusters(adata, n_clusters=4).cat.categories
    assert list(names) == ["cluster 1", "L2/3", "x", "cluster 2"]


def test_works_from_disk_and_can_be_saved(adata, tmp_path):
    adata.write_h5ad(tmp_path / "before.h5ad")
    backed = ad.read_h5ad(tmp_path / "before.h5ad", backed="r")
    sp.tl.recluster(backed)
    backed.to_memory().write_h5ad(tmp_path / "after.h5ad")
    backed.file.close()
    saved = ad.read_h5ad(tmp_path / "after.h5ad")
    assert list(saved.obs["ising_leiden"]) == list(clusters(adata))
    assert saved.uns["ising_leiden"]["ari"] == backed.uns["ising_leiden"]["ari"]


def test_new_clusters_drop_the_old_ones_colours(adata):
    sp.tl.recluster(adata)
    adata.uns["ising_leiden_colors"] = ["red", "green", "blue"]
    assert "ising_leiden_colors" not in sp.tl.recluster(adata, n_clusters=5, copy=True).uns
    assert "ising_leiden_colors" in adata.uns


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 2, "resolution": 1.0}, "not both"),
        ({"n_clusters": 0}, "n_clusters"),
        ({"n_clusters": 601}, "600 cells"),
        ({"resolution": -1}, "resolution"),
        ({"key_added": "domain"}, "own labels"),
        ({"key_added": "true_domain"}, "already names"),
        ({"key_added": "ising"}, "result of sp.tl.ising_select"),
        ({"key_added": "truth"}, "did not write"),
    ],
)
def test_refuses_and_changes_nothing(options, message, adata):
    obs, keys = adata.obs.copy(), set(adata.uns)
    with pytest.raises(ValueError, match=message):
        sp.tl.recluster(adata, **options)
    pd.testing.assert_frame_equal(adata.obs, obs)
    assert set(adata.uns) == keys


def test_refuses_a_stale_or_empty_selection(adata):
    with pytest.raises(ValueError, match="stale"):
        sp.tl.recluster(adata[:, 3:].copy())
    sp.tl.ising_select(adata, "domain", lambdas=10.0)
    with pytest.raises(ValueError, match="no genes"):
        sp.tl.recluster(adata)
