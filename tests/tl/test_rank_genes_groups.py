import warnings

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import stats
from storage import write
from tools import snapshot

import spatialising as sp

KEY = "rank_genes_groups"


@pytest.fixture
def adata():
    return sp.sim.tissue(800, 60, n_domains=3)


@pytest.fixture(autouse=True)
def _quiet_scanpy():
    """scanpy's own calls use what pandas and matplotlib have deprecated."""
    with warnings.catch_warnings():
        for category in (DeprecationWarning, FutureWarning):
            warnings.simplefilter("ignore", category)
        yield


def table(adata, key=KEY):
    return sc.get.rank_genes_groups_df(adata, None, key=key).set_index(["group", "names"])


def ranked(adata, **options):
    return table(sp.tl.rank_genes_groups(adata, "domain", copy=True, **options))


@pytest.mark.parametrize("base", [None, 2])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reference": "domain_1"},
        {"groups": ["domain_0", "domain_2"], "corr_method": "bonferroni"},
    ],
)
def test_the_layout_and_the_descriptions_are_scanpys(adata, options, base):
    adata.X = adata.X.expm1()
    sc.pp.log1p(adata, base=base)
    sc.tl.rank_genes_groups(adata, "domain", method="t-test", pts=True, **options)
    theirs, expected = adata.uns[KEY], table(adata)
    sp.tl.rank_genes_groups(adata, "domain", pts=True, **options)
    ours = adata.uns[KEY]
    assert ours.keys() == theirs.keys()
    assert ours["params"]["scale"] == "logarithms"
    for field in ("names", "scores", "logfoldchanges", "pvals", "pvals_adj"):
        assert ours[field].dtype == theirs[field].dtype
    pd.testing.assert_frame_equal(
        ours["pts"], theirs["pts"], check_like=True, check_index_type=False, check_column_type=False
    )
    described = expected.columns.difference(["scores", "pvals", "pvals_adj"])
    np.testing.assert_allclose(
        table(adata).loc[expected.index, described], expected[described], atol=1e-4
    )


def test_p_values_are_two_sided_and_adjusted_within_each_group(adata):
    for _, genes in ranked(adata).groupby("group", observed=True):
        assert genes["scores"].is_monotonic_decreasing
        np.testing.assert_allclose(genes["pvals"], 2 * stats.norm.sf(abs(genes["scores"])), 1e-4)
        rising = genes.sort_values("pvals")
        bounds = rising["pvals"] * 60 / np.arange(1, 61)
        np.testing.assert_allclose(rising["pvals_adj"], bounds[::-1].cummin()[::-1])


def test_n_genes_and_rankby_abs_choose_from_the_same_table(adata):
    whole, few = ranked(adata), ranked(adata, n_genes=8, rankby_abs=True)
    pd.testing.assert_frame_equal(few, whole.loc[few.index])
    largest = whole.loc["domain_0", "scores"].abs().nlargest(8)
    assert list(few.loc["domain_0"].index) == list(largest.index)


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
def test_scanpy_reads_filters_and_plots_it_after_saving(adata, suffix, tmp_path):
    sp.tl.rank_genes_groups(adata, "domain", pts=True)
    path = write(adata, tmp_path / f"saved{suffix}")
    saved = ad.read_zarr(path) if suffix == ".zarr" else ad.read_h5ad(path)
    pd.testing.assert_frame_equal(table(saved), table(adata))
    sc.tl.filter_rank_genes_groups(saved, max_out_group_fraction=1)
    kept = pd.DataFrame(saved.uns[f"{KEY}_filtered"]["names"])["domain_0"].dropna()
    assert {"marker_0", "marker_1", "marker_2"} <= set(kept)
    plt.switch_backend("agg")
    assert sc.pl.rank_genes_groups(saved, show=False)
    plots = sc.pl.rank_genes_groups_dotplot, sc.pl.rank_genes_groups_matrixplot
    for plot in plots:
        assert plot(saved, n_genes=2, dendrogram=False, values_to_plot="scores", show=False)
    plt.close("all")


def test_counts_give_the_p_values_of_their_normalised_form_whatever_the_mask(adata):
    mask = np.arange(60) % 2 == 0
    expected, counts = ranked(adata, mask_var=mask), ranked(adata, layer="counts", mask_var=mask)
    np.testing.assert_allclose(counts["scores"][expected.index], expected["scores"], atol=1e-4)
    shares, inside = adata.X.expm1()[:, 0].toarray(), adata.obs["domain"] == "domain_0"
    ratio = shares[inside].mean() / shares[~inside].mean()
    assert counts["logfoldchanges"]["domain_0", "marker_0"] == pytest.approx(np.log2(ratio), 1e-4)


def test_depth_alone_gives_no_genes():
    adata = sp.sim.tissue(6000, 200, n_markers=0)
    adata.obs["domain"] = sp.sim.null_labels(adata.obsm["spatial"], "mixed", n_groups=2).astype(str)
    adata.X = sp.sim.thin(adata.layers["counts"], adata.obs["domain"] == "0")
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    assert ranked(adata)["pvals_adj"].min() > 0.05
    sp.tl.ising_select(adata, "domain")
    assert not len(adata.uns["ising"]["selected_genes"])
    sc.tl.rank_genes_groups(adata, "domain", method="t-test")
    assert (table(adata)["pvals_adj"] < 0.05).mean() > 0.3


def test_raw_is_read_by_default(adata):
    expected = ranked(adata)
    adata.raw = adata
    adata = adata[:, 20:].copy()
    pd.testing.assert_frame_equal(ranked(adata), expected)
    assert len(ranked(adata, use_raw=False)) == len(ranked(adata, layer="counts")) == 3 * 40


@pytest.mark.parametrize("function", [sp.tl.rank_genes_groups, sp.tl.ising_select])
@pytest.mark.parametrize("value", [15, 50, 1e6])
def test_a_wild_value_is_refused_by_name(adata, function, value):
    adata.X = adata.X.toarray()
    adata.X[5, 1] = value
    with pytest.raises(ValueError, match=r"wild value.*'marker_1'"):
        function(adata, "domain")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "wilcoxon"}, "Drop method"),
        ({"n_genes": 0}, "n_genes"),
        ({"corr_method": "holm"}, "corr_method"),
        ({"key_added": "truth"}, "did not write"),
        ({"spatial_key": "absent"}, "connectivity_key"),
    ],
)
def test_bad_options_are_refused_and_change_nothing(adata, options, message):
    before = snapshot(adata)
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        sp.tl.rank_genes_groups(adata, "domain", **options)
    assert snapshot(adata) == before


@pytest.mark.parametrize("reference", ["rest", "domain_1"])
def test_groups_come_in_the_order_asked_for(adata, reference):
    every = sp.tl.rank_genes_groups(adata, "domain", reference=reference, copy=True)
    asked = ["domain_2", "domain_0"]
    sp.tl.rank_genes_groups(adata, "domain", groups=asked, reference=reference)
    found, expected = (a.uns["rank_genes_groups"]["names"] for a in (adata, every))
    assert list(found.dtype.names) == asked
    assert [list(found[group]) for group in asked] == [list(expected[group]) for group in asked]


@pytest.mark.parametrize("reference", ["rest", "domain_1"])
@pytest.mark.parametrize("kind", ["counts", "as given"])
def test_a_selections_fold_changes_are_the_tests(adata, kind, reference):
    counts = adata.X.expm1().rint().toarray()
    # Shares are as small as logarithms; only the totals over all genes tell them apart.
    adata.X = counts if kind == "counts" else 15 * counts / counts.sum(axis=1, keepdims=True)
    sp.tl.rank_genes_groups(adata, "domain", reference=reference)
    sp.tl.ising_select(adata, "domain", reference=reference)
    assert adata.uns["rank_genes_groups"]["params"]["scale"] == kind
    ours = sp.get.ising_genes(adata, "domain_2").set_index("gene")
    ranked = sc.get.rank_genes_groups_df(adata, "domain_2").set_index("names").loc[ours.index]
    assert len(ours)
    for column in ("logfoldchanges", "pvals_adj"):
        np.testing.assert_allclose(ours[column], ranked[column], 1e-4)


def test_fractions_that_could_not_be_saved_get_a_warning(adata, scanpy_log):
    adata.obs["domain"] = adata.obs["domain"].cat.rename_categories({"domain_0": "L2/3"})
    sp.tl.rank_genes_groups(adata, "domain")
    assert "L2/3" not in scanpy_log()
    sp.tl.rank_genes_groups(adata, "domain", pts=True)
    assert "'L2/3'. Before saving" in scanpy_log()
