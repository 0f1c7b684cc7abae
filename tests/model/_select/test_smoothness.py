from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse

import spatialising as sp
from spatialising._matrix import ColumnStore, Matrix
from spatialising._tissue.patches import patches_in_space
from spatialising.model._select.select import Settings, fit_groups
from spatialising.model._select.smoothness import Sieve


@cache
def section(n_obs=8000, **options):
    """With stray labels, which keep β under its bound at k = 1."""
    options = {"fold_change": 2.5, "label_noise": 0.1, "rng": 5} | options
    return sp.sim.tissue(n_obs, 80, n_decoys=50, **options)


def select(adata, **options):
    """The numbers of markers and of decoys selected, out of 12 and 50."""
    adata = adata.copy()
    sp.tl.ising_select(adata, "domain", **options)
    return adata.var["kind"][adata.var["ising_selected"]].value_counts()[["marker", "decoy"]]


def assert_sifted(counts):
    assert counts["marker"] == 12
    assert counts["decoy"] < 5


@pytest.mark.parametrize("n_axes", [1, 2])  # a line has more scales than there are lanes
def test_the_evidence_is_that_of_a_weighted_regression_over_the_scales(n_axes):
    rng = np.random.default_rng(0)
    positions = rng.random((40_000, n_axes))
    members = positions[:, 0] + rng.normal(0, 0.05, 40_000) > 0.6
    X = rng.normal(size=(40_000, 10)) + np.cos(positions[:, -1:] * np.arange(10)) + 50
    X[:, ::2] += 0.2 * members[:, None]
    store, patches = ColumnStore(Matrix(X)), patches_in_space(positions)
    store.fetch(np.arange(10))

    table = pd.DataFrame(np.column_stack([members, X]))
    levels = patches.spread([np.arange(len(size)) for size in patches.sizes], slice(None))
    means = [table, *(table.groupby(level).transform("mean") for level in levels)]
    parts, freedom = -np.diff(means, axis=0), patches.degrees_of_freedom
    fits = [np.linalg.lstsq(part[:, :1], part[:, 1:]) for part in parts]
    variance = np.maximum.accumulate([fit[1] for fit in fits] / (freedom[:, None] - 1))
    squares = (parts[:, :, :1] ** 2).sum(axis=1)
    weights = squares / np.vstack([variance[1:], 4 * variance[-1]])
    slope = np.average([fit[0][0] for fit in fits], axis=0, weights=weights)

    evidence, inflation = Sieve(patches).weigh(store, members, np.arange(10), np.empty(0, int))
    np.testing.assert_allclose(evidence, slope**2 * weights.sum(axis=0), rtol=2e-3, atol=1e-3)
    np.testing.assert_allclose(
        inflation, squares[:, 0] @ variance / squares.sum() / variance[0], 2e-3
    )


@pytest.mark.parametrize("layout", ["hex", "scattered"])
@pytest.mark.parametrize("n_obs", [2000, 8000, 30_000])
def test_the_defaults_keep_out_smooth_genes_at_any_size(n_obs, layout):
    assert_sifted(select(section(n_obs, layout=layout)))


def test_the_criterion_alone_lets_them_in_and_a_plain_lasso_keeps_them():
    adata = section()
    graph = sp.model.scale_graph(sp.model.knn_graph(adata.obsm["spatial"]))
    y = np.where(adata.obs["domain"] == "domain_0", 1, -1)
    patches = patches_in_space(adata.obsm["spatial"])
    free, sifted = (
        fit_groups(Matrix(adata.X), [y], graph, Settings(), patches=p)[0] for p in (None, patches)
    )
    assert not sifted.at_bound
    assert len(sifted.merely_smooth) > 10
    assert sorted([*sifted.selected, *sifted.merely_smooth]) == free.selected.tolist()
    assert not sifted.coef[sifted.merely_smooth].any()
    np.testing.assert_array_equal(sifted.coef_penalized, free.coef_penalized)
    assert select(adata, max_beta=0)["decoy"] > 25


def test_weak_markers_are_found_behind_the_decoys():
    weak = section(16_000, fold_change=1.5, label_noise=0)
    assert_sifted(select(weak))
    assert_sifted(select(weak, max_genes=3))


@pytest.mark.parametrize(
    "options",
    [
        {"multiclass": "potts"},
        {"robustness": 0.5},
        {"reference": "domain_0"},
        {"criterion": "ebic"},
    ],
    ids=str,
)
def test_every_model_is_sifted(options):
    assert_sifted(select(section(), **options))


def test_slides_are_cut_apart_and_their_batch_effects_cost_no_marker():
    adata = section(5000, n_slides=3).copy()
    batch = np.random.default_rng(0).normal(size=(3, 80))
    adata.X = adata.X.toarray() + batch[adata.obs["slide"].cat.codes]
    assert_sifted(select(adata, library_key="slide"))


@pytest.mark.parametrize("k", [1, 6])
def test_a_graph_without_positions_gives_the_patches(k):
    adata = section(16_000, label_noise=0).copy()
    adata.obsp["mine"] = sp.model.knn_graph(adata.obsm.pop("spatial"), k)
    assert_sifted(select(adata, connectivity_key="mine"))


def test_a_given_graph_borrows_the_positions():
    adata = section().copy()
    adata.obsp["mine"] = sp.model.knn_graph(adata.obsm["spatial"], 1)
    assert_sifted(select(adata, connectivity_key="mine"))


def test_fit_on_arrays_sifts_only_under_a_bound():
    adata = section(label_noise=0)
    graph = sp.model.scale_graph(sp.model.knn_graph(adata.obsm["spatial"], 6))
    y = np.where(adata.obs["domain"] == "domain_0", 1, -1)
    assert len(sp.model.fit(adata.X, y, graph, max_beta=1.5).merely_smooth)
    assert not len(sp.model.fit(adata.X, y, graph).merely_smooth)


@pytest.mark.parametrize("k", [1, 6])
@pytest.mark.parametrize("seed", range(3))
def test_where_the_model_is_true_even_perfectly_smooth_genes_stay(k, seed):
    rng = np.random.default_rng(seed)
    positions = rng.random((10_000, 2))
    graph = sp.model.scale_graph(sp.model.knn_graph(positions, k))
    X = np.cos(positions @ rng.normal(0, 5, (2, 6)) + rng.uniform(0, 6, 6))
    y = sp.sim.gibbs(graph, 0.5, field=0.15 * X[:, 0], rng=seed)[0]
    fit = fit_groups(Matrix(X), [y], graph, Settings(), patches=patches_in_space(positions))[0]
    assert 0 in fit.selected
    assert not len(fit.merely_smooth)


def test_a_gene_that_is_not_smooth_needs_no_contrast_of_its_own():
    adata = section()[:, :2].copy()
    inside = (adata.obs["domain"] == "domain_0").to_numpy()
    shared, own = np.random.default_rng(0).normal(size=(2, adata.n_obs))
    adata.X = sparse.csr_matrix(np.column_stack([inside + shared + 0.3 * own, shared]))
    sp.tl.ising_select(adata, "domain", groups="domain_0")
    assert adata.var["ising_selected"].all()


def test_a_group_with_only_smooth_genes_says_so():
    def groups(adata):
        adata = adata[:, adata.var["kind"] == "decoy"].copy()
        sp.tl.ising_select(adata, "domain")
        return adata.uns["ising"]["groups"]

    free, held = groups(section()), groups(section(label_noise=0))
    assert not free["n_selected"].any()
    assert free["note"].str.contains("merely smooth").all()
    assert (held["n_selected"] == 1).all()
    assert held["note"].str.contains("only gene is smooth").any()


def test_stability_counts_no_gene_that_the_selection_drops():
    adata = section().copy()
    sp.tl.ising_select(adata, "domain")
    sp.tl.ising_stability(adata, n_resamples=8)
    often = adata.var["kind"][adata.var["ising_frequency"] > 0.5]
    assert_sifted(often.value_counts())


def test_the_note_names_the_dropped_genes_and_they_can_be_kept():
    sifted, whole = section().copy(), section().copy()
    sp.tl.ising_select(sifted, "domain", groups="domain_0")
    sp.tl.ising_select(whole, "domain", groups="domain_0", drop_smooth=False)
    dropped = {*whole.uns["ising"]["selected_genes"]} - {*sifted.uns["ising"]["selected_genes"]}
    note = sifted.uns["ising"]["groups"]["note"].item()
    assert note.startswith("Dropped as merely smooth: ")
    assert note.endswith(f" and {len(dropped) - 5} more.")
    assert set(note.split("'")[1::2]) <= dropped
    assert whole.uns["ising"]["groups"]["note"].item() == ""

    ax = sp.pl.path(sifted, n_genes=100, ax=Figure().subplots(), show=False)
    assert {text.get_text() for text in ax.texts} == {*sifted.uns["ising"]["selected_genes"]}

    for adata in sifted, whole:
        sp.tl.ising_stability(adata, n_resamples=8)
    frequency = [sp.get.ising_genes(adata, selected_only=False) for adata in (sifted, whole)]
    none, some = (table[table["gene"].isin(dropped)]["frequency"].mean() for table in frequency)
    assert none == 0
    assert some > 0.3


@pytest.mark.parametrize("seed", range(3))
def test_a_marker_that_only_a_covariate_uncovers_is_kept(seed):
    adata, rng = section().copy(), np.random.default_rng(seed)
    inside, X = (adata.obs["domain"] == "domain_0").to_numpy(), adata.X.toarray()
    smooth = np.cos(adata.obsm["spatial"] @ rng.normal(size=2) / adata.obsm["spatial"].std() * 3)
    adata.obs["depth"] = 3 * smooth - inside + rng.normal(size=adata.n_obs)
    adata.obs["half"] = pd.Categorical(adata.obsm["spatial"][:, 0] > adata.obsm["spatial"].mean())
    X[:, -1] = adata.obs["depth"] + inside + rng.normal(size=adata.n_obs)
    adata.X, adata.var["kind"] = X, [*adata.var["kind"][:-1], "hidden"]
    sp.tl.ising_select(adata, "domain", groups="domain_0", covariates=["depth", "half"])
    kinds = adata.var["kind"][adata.var["ising_selected"]].tolist()
    assert "hidden" in kinds
    assert kinds.count("decoy") < 5


def test_a_doubtful_gene_that_was_selected_keeps_its_frequency():
    adata = section(2000, label_noise=0, beta=6)
    adata = adata[:, adata.var["kind"] == "decoy"].copy()
    sp.tl.ising_select(adata, "domain")
    groups = adata.uns["ising"]["groups"]
    doubtful = groups["group"][groups["note"].str.startswith("Its only gene")]
    assert len(doubtful) > 1
    for rng in range(4):
        sp.tl.ising_stability(adata, n_resamples=16, rng=rng)
        genes = sp.get.ising_genes(adata).set_index("group")
        assert (genes.loc[doubtful, "frequency"] > 0).all()
