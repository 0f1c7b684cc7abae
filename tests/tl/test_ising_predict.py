import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from tools import snapshot

import spatialising as sp


def sections(**options):
    options = {"n_obs": 700, "n_genes": 40, "fold_change": 2, "beta": 5} | options
    both = sp.sim.tissue(n_slides=2, **options)
    source, target = (both[both.obs["slide"] == s].copy() for s in ("slide_0", "slide_1"))
    del target.obs["domain"], target.obs["slide"], source.obs["slide"]
    return source, target


@pytest.fixture
def pair():
    return sections()


def accuracy(adata):
    return np.mean(adata.obs["ising_predicted"].astype(str) == adata.obs["true_domain"].astype(str))


def probabilities(source, target, **options):
    sp.tl.ising_predict(target, "domain", source=source, **options)
    return target.obsm["ising_predicted"]


def logistic_and_vote(source, target):
    model = LogisticRegression().fit(source.X, source.obs["domain"].cat.codes, sample_weight=0.1)
    own, truth = np.eye(4)[model.predict(target.X)], target.obs["true_domain"].cat.codes
    votes = sp.model.knn_graph(target.obsm["spatial"], 6) @ own + 1.5 * own
    return [np.mean(scores.argmax(axis=1) == truth) for scores in (own, votes)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("beta", "lead"), [(5, 0.03), (0, -0.03)], ids=["domains", "intermixed"])
def test_learns_how_much_the_neighbours_count_and_how_sure_to_be(beta, lead, seed):
    source, target = sections(beta=beta, rng=seed)
    table = probabilities(source, target)
    assert accuracy(target) > max(logistic_and_vote(source, target)) + lead
    assert (target.uns["ising_predicted"]["beta"] > 1) == (beta > 0)
    assert target.obs["ising_predicted_prob"].mean() == pytest.approx(accuracy(target), abs=0.1)
    np.testing.assert_allclose(table.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_array_equal(table.max(axis=1), target.obs["ising_predicted_prob"])
    np.testing.assert_array_equal(table.argmax(axis=1), target.obs["ising_predicted"].cat.codes)


def test_is_unsure_of_labels_that_mean_nothing(pair):
    source, target = pair
    source.obs["domain"] = np.random.default_rng(0).integers(4, size=700)
    assert probabilities(source, target).max(axis=1).mean() < 0.35


@pytest.mark.parametrize(("beta", "lead"), [(5, 0.15), (0, -0.03)], ids=["domains", "intermixed"])
def test_a_source_needs_no_coordinates(beta, lead):
    source, target = sections(beta=beta)
    del source.obsm["spatial"]
    probabilities(source, target)
    assert accuracy(target) > logistic_and_vote(source, target)[0] + lead


@pytest.mark.parametrize("form", ["counts", "per million", "log2 per 10,000"])
def test_the_scale_of_either_object_does_not_matter(pair, form):
    expected = probabilities(*pair)
    for adata in pair:
        counts = adata.layers["counts"].toarray()
        shares = counts / counts.sum(axis=1, keepdims=True)
        adata.X = {"counts": counts, "per million": 1e6 * shares}.get(form)
        if adata.X is None:
            adata.X, adata.uns["log1p"] = np.log2(1 + 1e4 * shares), {"base": 2}
        np.testing.assert_allclose(probabilities(*pair), expected, atol=0.01)


def test_a_scaled_source_labels_counts(pair):
    source, target = pair
    X = source.X.toarray()
    source.X = (X - X.mean(axis=0)) / X.std(axis=0)
    assert "counts" in target.layers
    del source.layers["counts"]
    probabilities(source, target, layer="counts")
    assert accuracy(target) > 0.9


def test_each_slide_may_have_a_batch_effect_and_a_mix_of_its_own(pair):
    source, target = pair
    rng, truth = np.random.default_rng(0), target.obs["true_domain"].cat.codes.to_numpy()
    slides = [target.copy(), target[truth < 3].copy()]
    for slide in slides:
        slide.X = rng.binomial(
            slide.layers["counts"].toarray().astype(int), rng.uniform(0.4, 1, 40)
        )
    both = ad.concat(slides, label="slide", index_unique="-")
    probabilities(source, both, library_key="slide")
    assert accuracy(both) > 0.85


def test_neither_the_order_of_cells_nor_of_genes_matters(pair):
    expected, rng = probabilities(*pair), np.random.default_rng(0)
    source, target = (a[rng.permutation(700), rng.permutation(40)].copy() for a in pair)
    rows = pair[1].obs_names.get_indexer(target.obs_names)
    np.testing.assert_allclose(probabilities(source, target), expected[rows], atol=0.01)


@pytest.mark.parametrize("storage", ["backed", "dask", "csc"])
def test_the_target_may_be_stored_in_any_way(pair, storage, tmp_path):
    source, target = pair
    target.X = target.layers["counts"]
    expected = probabilities(source, target.copy())
    if storage == "backed":
        target.write_h5ad(tmp_path / "target.h5ad")
        target = ad.read_h5ad(tmp_path / "target.h5ad", backed="r")
    elif storage == "dask":
        target.X = da.from_array(target.X.toarray(), (250, 15))
    else:
        target.X = sparse.csc_matrix(target.X)
    np.testing.assert_allclose(probabilities(source, target), expected, atol=0.01)


def test_genes_restricts_what_is_learned_from(pair):
    source, target = pair
    panel = [f"marker_{j}" for j in range(12)]
    expected = probabilities(source[:, panel], target[:, panel].copy())
    found = probabilities(source, target, genes=[*panel, "absent"])
    np.testing.assert_allclose(found, expected, atol=0.01)
    assert set(target.uns["ising_predicted"]["genes"]) == set(panel)


@pytest.mark.parametrize("where", ["scattered", "another slide"])
def test_fills_in_missing_labels_and_keeps_the_given_ones(where):
    adata = sp.sim.tissue(600, 40, fold_change=2, beta=5, n_slides=2, label_noise=0.02)
    is_given = np.arange(1200) % 4 == 0 if where == "scattered" else np.arange(1200) < 600
    adata.obs["some"] = adata.obs["domain"].astype(object).where(is_given)
    adata.obs.loc["spot_0", "some"] = "L2/3"  # too rare to learn
    mask = np.arange(1200) < 1190
    sp.tl.ising_predict(adata, "some", library_key="slide", mask_obs=mask)
    found = adata.obs["ising_predicted"]
    assert list(found[is_given]) == list(adata.obs["some"][is_given])
    assert (adata.obs["ising_predicted_prob"][is_given] == 1).all()
    np.testing.assert_array_equal(found.isna(), ~mask & ~is_given)
    assert accuracy(adata[mask & ~is_given]) > 0.9


def test_survives_saving_and_leaves_the_source_alone(pair, tmp_path):
    source, target = pair
    source.obs["domain"] = source.obs["domain"].cat.rename_categories({"domain_0": "L2/3"})
    source.obs.loc[source.obs_names[:20], "domain"] = np.nan
    before = snapshot(source)
    table = probabilities(source, target)
    assert snapshot(source) == before
    target.write_h5ad(tmp_path / "saved.h5ad")
    saved = ad.read_h5ad(tmp_path / "saved.h5ad")
    np.testing.assert_array_equal(saved.obsm["ising_predicted"], table)
    assert list(saved.uns["ising_predicted"]["groups"]) == list(source.obs["domain"].cat.categories)


def _rename_genes(source, target):
    target.var_names = [*target.var_names[:3], *target.var_names[3:].str.upper()]


def _spoil_a_value(source, target):
    source.X.data[0] = np.nan


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (_rename_genes, {}, "share only 3 gene names"),
        (_spoil_a_value, {}, "In source: .*NaN"),
        (lambda source, target: source.obs.pop("domain"), {}, "In source: 'domain' is not in"),
        (lambda source, target: target.obsm.pop("spatial"), {}, "spatial_key"),
        (None, {"genes": ["marker_0", "x", "y"]}, "Only 1 of the 3 genes"),
        (None, {"library_key": "typo"}, "'typo' is not in"),
        (None, {"key_added": "true_domain"}, "another key_added"),
        (None, {"mask_obs": pd.RangeIndex(700) < 5}, "whole section"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(pair, spoil, options, message):
    if spoil:
        spoil(*pair)
    before = [snapshot(adata) for adata in pair]
    with pytest.raises((KeyError, ValueError), match=message):
        probabilities(*pair, **options)
    assert [snapshot(adata) for adata in pair] == before
