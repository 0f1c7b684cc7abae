import anndata
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, f1_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tools import snapshot, tissue

import spatialising as sp

GENES = ["marker_0", "marker_2", "decoy_0", "marker_4"]
LEAK = "with held-out cells in view"


@pytest.fixture
def slides():
    return tissue(n_slides=3)


def score(adata, panels=GENES, **options):
    library_key = "slide" if "slide" in adata.obs else None
    sp.tl.score_panel(adata, "domain", panels, library_key=library_key, **options)
    return adata.uns["panel_score"]


def held_out_masks(adata, **options):
    masks = []
    score(adata, lambda train: masks.append(~train) or GENES, sizes=1, **options)
    return np.array(masks)


@pytest.mark.parametrize("n_domains", [2, 3])
def test_agrees_with_scikit_learns_cross_validation(n_domains):
    adata = tissue(n_slides=3, n_domains=n_domains)
    result = score(adata, GENES[:3], sizes=[2, 50])
    assert result["scores"]["n_genes"].tolist() == [2, 3]
    X, y = adata[:, GENES[:2]].X.toarray().astype(float), np.array(adata.obs["domain"], str)
    slide = np.array(adata.obs["slide"], str)
    model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
    called = cross_val_predict(model, X, y, groups=slide, cv=LeaveOneGroupOut())

    scores, folds, groups = (result[t].query("n_genes == 2") for t in ("scores", "folds", "groups"))
    assert scores["macro_f1"].item() == pytest.approx(f1_score(y, called, average="macro"))
    assert scores["balanced_accuracy"].item() == pytest.approx(balanced_accuracy_score(y, called))
    np.testing.assert_allclose(groups["f1"], f1_score(y, called, average=None))
    for name, found in zip(folds["fold"], folds["macro_f1"], strict=True):
        on = slide == name
        assert found == pytest.approx(f1_score(y[on], called[on], average="macro"))


def test_blocks_hold_out_each_cell_once_and_are_compact():
    adata = tissue(n_obs=1200)
    masks = held_out_masks(adata)
    assert len(masks) == 4
    assert (masks.sum(axis=0) == 1).all()
    sp.tl.ising_select(adata, "domain")
    folds, (i, j) = masks.argmax(axis=0), adata.obsp["ising_connectivities"].nonzero()
    assert (folds[i] == folds[j]).mean() > 0.8
    assert not np.array_equal(held_out_masks(adata, rng=1), masks)


def test_many_slides_are_held_out_whole_in_four_folds():
    adata = tissue(n_obs=60, n_slides=10)
    folds = held_out_masks(adata).argmax(axis=0)
    assert len(set(folds)) == 4
    assert len(set(zip(adata.obs["slide"], folds, strict=True))) == 10


def test_test_may_be_a_slide_a_column_or_a_mask(slides):
    name = slides.obs["slide"].iloc[-1]
    slides.obs["out"] = mask = slides.obs["slide"] == name
    for test in (name, [name], "out", mask, mask.to_numpy(), mask.tolist()):
        np.testing.assert_array_equal(held_out_masks(slides, test=test), [mask])


def test_a_stored_panel_scores_as_its_list_and_warns_if_it_saw_the_test(slides, scanpy_log):
    out = slides.obs["slide"] == slides.obs["slide"].iloc[0]
    sp.tl.ising_panel(slides, "domain", 3, library_key="slide", mask_obs=~out)
    lists = {"key": "ising_panel", "list": slides.uns["ising_panel"]["selected_genes"]}
    by_key, by_list = score(slides, lists, sizes=2, test=out)["scores"]["macro_f1"]
    assert by_key == by_list
    assert not scanpy_log()
    score(slides, "ising_panel", sizes=2)
    assert "flatters" in scanpy_log()


def test_a_panel_chosen_on_the_test_cells_is_a_leak_however_it_is_passed(slides, scanpy_log):
    out = (slides.obs["slide"] == slides.obs["slide"].iloc[0]).to_numpy()
    one_too_many = ~out | (np.arange(slides.n_obs) == 0)
    for mask in (out, one_too_many):
        sp.tl.ising_panel(slides, "domain", 4, library_key="slide", mask_obs=mask)
        genes, before = list(slides.uns["ising_panel"]["selected_genes"]), scanpy_log().count(LEAK)
        rows = np.random.default_rng(0).permutation(slides.n_obs)
        panels = {"key": "ising_panel", "list": genes, "start": genes[:3], "other": genes[::-1]}
        score(slides[rows].copy(), panels, sizes=2, test=out[rows])
        assert scanpy_log().count(LEAK) == before + 3
    assert "'other'" not in scanpy_log()


def test_a_function_that_ignores_its_training_cells_is_a_leak(slides, scanpy_log):
    def choose(train):
        options = {"library_key": "slide", "keep_genes": "decoy_0"}
        sp.tl.ising_panel(slides, "domain", 3, mask_obs=train, **options)
        return slides.uns["ising_panel"]["selected_genes"]

    score(slides, {"right": choose, "kept": ["decoy_0"]}, sizes=2)
    assert not scanpy_log()
    score(slides, lambda train: choose(None), sizes=2)
    assert scanpy_log().count(LEAK) == 1


def test_a_selection_leaks_only_into_the_cells_that_it_fitted(slides, scanpy_log):
    first = slides.obs["slide"] == slides.obs["slide"].iloc[0]
    sp.tl.ising_select(slides, "domain", library_key="slide", mask_obs=first)
    score(slides, "ising", sizes=2, mask_obs=~first)
    assert LEAK not in scanpy_log()
    score(slides, "ising", sizes=2, test=first)
    assert LEAK in scanpy_log()


def test_a_panel_without_a_record_of_its_cells_is_scored_and_doubted(adata, scanpy_log):
    sp.tl.ising_panel(adata, "domain", 3)
    del adata.obs["ising_panel_fitted"]
    assert score(adata, "ising_panel", sizes=3)["scores"]["macro_f1"].item() > 0.5
    assert "perhaps chosen" in scanpy_log()


@pytest.mark.parametrize("has_space", [True, False])
def test_samples_are_held_out_with_all_their_slides(has_space):
    adata = tissue(n_obs=100, n_slides=4)
    adata.obs["donor"] = np.array(["b", "a"])[adata.obs["slide"].cat.codes % 2]
    if not has_space:
        del adata.obsm["spatial"]
    donors = [adata.obs["donor"] == name for name in "ab"]
    np.testing.assert_array_equal(held_out_masks(adata, sample_key="donor"), donors)
    assert adata.uns["panel_score"]["params"]["split"] == "samples"
    np.testing.assert_array_equal(held_out_masks(adata, sample_key="donor", test="b"), donors[1:])
    assert len(held_out_masks(adata)) == 4


def test_without_coordinates_or_samples_cells_are_held_out_in_stratified_folds(adata, scanpy_log):
    del adata.obsm["spatial"]
    masks = held_out_masks(adata)
    assert "stratified folds" in scanpy_log()
    assert (masks.sum(axis=0) == 1).all()
    assert (np.ptp(masks @ np.eye(3)[adata.obs["domain"].cat.codes], axis=0) <= 1).all()
    rows = np.random.default_rng(0).permutation(adata.n_obs)
    np.testing.assert_array_equal(held_out_masks(adata[rows].copy()), masks[:, rows])
    with pytest.raises(ValueError, match="needs coordinates"):
        score(adata, split="blocks")
    with pytest.raises(KeyError, match="spatail"):
        score(adata, spatial_key="spatail")


def test_a_group_on_one_slide_only_scores_zero_with_a_warning(slides, scanpy_log, tmp_path):
    slides.obs["domain"] = ["L2/3"] * 20 + slides.obs["domain"].tolist()[20:]
    score(slides, sizes=4)
    assert "every cell of 'L2/3'" in scanpy_log()
    slides.write_h5ad(tmp_path / "a.h5ad")
    groups = anndata.read_h5ad(tmp_path / "a.h5ad").uns["panel_score"]["groups"]
    assert groups.loc[groups["f1"] == 0, "group"].tolist() == ["L2/3"]


def test_a_constant_gene_changes_nothing(adata):
    adata.X = adata.X.toarray()
    adata.X[:, -1] = 3
    scores = score(adata, [*GENES, adata.var_names[-1]], sizes=[4, 5])["scores"]["macro_f1"]
    assert scores[0] == pytest.approx(scores[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"panels": []}, "has no genes"),
        ({"panels": {}}, "panels is empty"),
        ({"panels": ["marker_0", "markr_1"]}, "marker_1"),
        ({"panels": "ising_panel"}, "ising_panel"),
        ({"panels": lambda train: None}, "list of gene names"),
        ({"sizes": []}, "sizes is empty"),
        ({"sizes": [0]}, "sizes"),
        ({"split": "cells"}, "split must be"),
        ({"split": "slides"}, "needs several slides"),
        ({"sample_key": "donor"}, "donor"),
        ({"sample_key": "domain", "split": "blocks"}, "either sample_key or split"),
        ({"test": "nowhere"}, "boolean column"),
        ({"test": np.ones(300, bool)}, "all of the labelled cells"),
        ({"test": np.arange(300) < 9, "split": "blocks"}, "either test or split"),
    ],
)
def test_bad_options_are_refused_and_nothing_changes(adata, options, message):
    before = snapshot(adata)
    with pytest.raises((ValueError, KeyError, TypeError), match=message):
        score(adata, **options)
    assert snapshot(adata) == before
