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
