import matplotlib.pyplot as plt
import numpy as np
import pytest
from tools import tissue

import spatialising as sp

LONG = "the marker genes of an earlier study, as ranked by their authors"


@pytest.fixture(scope="module")
def scored():
    adata = tissue()
    adata.obs["domain"] = adata.obs["domain"].cat.rename_categories(["$1 or $2", LONG, "L2/3"])
    genes = adata.var_names
    lists = {"$5 to $9": genes, LONG: genes[::-1], "_short": genes[:2]}
    sp.tl.score_panel(adata, "domain", lists, sizes=[1, 3, 16])
    return adata


def test_curves_are_the_stored_scores_and_every_list_is_named(scored, assert_legible):
    ax = sp.pl.panel(scored, show=False)
    drawn = np.vstack([line.get_xydata() for line in ax.lines])
    np.testing.assert_allclose(drawn, scored.uns["panel_score"]["scores"][["n_genes", "macro_f1"]])
    assert len(ax.collections) == 3
    texts = [text.replace("\n", " ") for text in assert_legible(ax.figure)]
    assert {r"\$5 to \$9", LONG, "_short"} <= set(texts)


def test_each_group_gets_its_own_curves(scored, assert_legible):
    axes = sp.pl.panel(scored, "all", ncols=2, show=False)
    assert r"\$1 or \$2" in assert_legible(axes[0].figure)
    rows = scored.uns["panel_score"]["groups"].query("group == 'L2/3' and panel == '_short'")
    np.testing.assert_allclose(axes[2].lines[2].get_ydata(), rows["f1"])


def test_draws_on_given_axes(scored):
    ax = plt.subplots()[1]
    assert sp.pl.panel(scored, "L2/3", ax=ax, show=False) is ax
    assert len(ax.lines) == 3


def test_one_size_and_a_group_without_held_out_cells(assert_legible):
    adata = tissue()
    test = (adata.obs["domain"].cat.codes > 0) & (np.arange(adata.n_obs) % 2 == 0)
    sp.tl.score_panel(adata, "domain", adata.var_names, sizes=7, test=test)
    assert "7" in assert_legible(sp.pl.panel(adata, show=False).figure)
    assert "No held-out cells" in assert_legible(sp.pl.panel(adata, "all", show=False)[0].figure)


def test_a_missing_result_or_group_is_named(scored):
    with pytest.raises(KeyError, match="score_panel"):
        sp.pl.panel(tissue())
    with pytest.raises(KeyError, match="L2/3"):
        sp.pl.panel(scored, "L23")
