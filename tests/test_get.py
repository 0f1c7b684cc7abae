import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from tools import SIGNED, snapshot

import spatialising as sp

DESCRIPTIVE = ["logfoldchanges", "pct_nz_group", "pct_nz_reference"]


def test_the_table_holds_the_stored_coefficients_and_may_be_edited(selected):
    before, stored = snapshot(selected), selected.uns["ising"]["coefficients"]
    genes = sp.get.ising_genes(selected)
    assert genes[stored.columns].to_dict("list") == stored.to_dict("list")
    assert genes["selected"].all()
    genes.loc[:, "coef"] = 0.0
    assert snapshot(selected) == before


@pytest.mark.parametrize(("reference", "base"), [("rest", None), ("domain_1", 2)])
def test_fold_changes_and_fractions_are_scanpys(adata, reference, base):
    adata.X = adata.X.expm1()
    adata.uns.pop("log1p", None)
    sc.pp.log1p(adata, base=base)
    sp.tl.ising_select(adata, "domain", reference=reference)
    sc.tl.rank_genes_groups(adata, "domain", reference=reference, pts=True)
    ours = sp.get.ising_genes(adata, "domain_0", selected_only=False).set_index("gene")
    theirs = sc.get.rank_genes_groups_df(adata, "domain_0").set_index("names")
    if reference != "rest":
        theirs["pct_nz_reference"] = adata.uns["rank_genes_groups"]["pts"][reference]
    np.testing.assert_allclose(ours[DESCRIPTIVE], theirs.loc[ours.index, DESCRIPTIVE], atol=1e-4)


def test_counts_give_the_ratio_of_mean_shares_and_centred_values_nothing(adata):
    adata.layers["counts"] = adata.X.expm1().rint().minimum(20)
    sp.tl.ising_select(adata, "domain", layer="counts")
    found = sp.get.ising_genes(adata, "domain_0").set_index("gene")["logfoldchanges"]
    counts = adata.to_df("counts")
    means = counts.div(counts.sum(axis=1), axis=0).groupby(adata.obs["domain"] == "domain_0").mean()
    np.testing.assert_allclose(found, np.log2(means.iloc[1] / means.iloc[0])[found.index], 1e-4)
    adata.layers["counts"] = adata.layers["counts"].toarray() - 1
    assert sp.get.ising_genes(adata)[DESCRIPTIVE].isna().all(axis=None)


def test_candidates_follow_the_selected_genes_best_first(adata):
    selected = sp.tl.ising_select(adata, "domain", copy=True, **SIGNED)
    table = sp.get.ising_genes(selected, selected_only=False)
    assert table[table["selected"]].reset_index(drop=True).equals(sp.get.ising_genes(selected))
    for _, genes in table.groupby("group"):
        rest = genes[~genes["selected"]]
        assert sorted(genes["gene"]) == sorted(selected.var_names)
        assert genes["selected"].is_monotonic_decreasing
        assert rest["score"].abs().is_monotonic_decreasing
        assert not rest[["coef", "coef_penalized"]].any(axis=None)
        assert rest["se"].isna().all()


def test_the_best_candidate_of_an_empty_selection_is_a_marker(adata):
    sp.tl.ising_select(adata, "domain", lambdas=10)
    assert sp.get.markers(adata) == {}
    assert sp.get.ising_genes(adata).empty
    table = sp.get.ising_genes(adata, selected_only=False)
    best = table[table["score"] > 0].drop_duplicates("group")
    assert list(adata.var.loc[best["gene"], "marker_of"]) == list(best["group"])


def test_groups_are_found_by_value_and_mistyped_ones_refused(adata):
    adata.obs["domain"] = adata.obs["domain"].cat.codes * 10
    sp.tl.ising_select(adata, "domain", key_added="mine")
    assert set(sp.get.ising_genes(adata, 0, key="mine")["group"]) == {"0"}
    assert set(sp.get.ising_genes(adata, [10.0, "20"], key="mine")["group"]) == {"10", "20"}
    with pytest.raises(KeyError, match="Did you mean '10'"):
        sp.get.ising_genes(adata, 100, key="mine")


def test_markers_are_the_positive_genes_and_suit_dotplot(adata):
    selected = sp.tl.ising_select(adata, "domain", copy=True, **SIGNED)
    stored = selected.uns["ising"]["coefficients"]
    markers = sp.get.markers(selected)
    assert markers == dict(stored[stored["coef"] > 0].groupby("group")["gene"].agg(list))
    assert sp.get.markers(selected, n_genes=1) == {g: genes[:1] for g, genes in markers.items()}
    everything = sp.get.markers(selected, only_positive=False)
    assert markers != everything == dict(stored.groupby("group")["gene"].agg(list))
    plt.switch_backend("agg")
    axes = sc.pl.dotplot(selected, markers, "domain", show=False)
    shown = [label.get_text() for label in axes["mainplot_ax"].get_xticklabels()]
    plt.close("all")
    assert shown == [gene for genes in markers.values() for gene in genes]


def test_symbols_name_the_genes_that_have_one(selected):
    symbols = pd.Series(selected.var_names.str.upper(), selected.var_names)
    selected.var["symbol"] = symbols.mask(symbols == "MARKER_0").astype("category")
    names = set(sp.get.markers(selected, gene_symbols="symbol")["domain_0"])
    assert names >= {"marker_0", "MARKER_1"}
    table = sp.get.ising_genes(selected, gene_symbols="symbol").query("gene != 'marker_0'")
    assert list(table["symbol"]) == list(table["gene"].str.upper())
    with pytest.raises(KeyError, match="Did you mean 'symbol'"):
        sp.get.markers(selected, gene_symbols="symbols")


def test_a_fold_change_does_not_depend_on_the_group_asked_for(adata):
    adata.X = adata.X.expm1().toarray() / 10  # no logarithms, yet small
    adata.X[:, adata.var_names == "marker_0"] *= 1000
    sp.tl.ising_select(adata, "domain", max_genes=2, drop_smooth=False)
    alone = sp.get.ising_genes(adata, "domain_2").set_index("gene")["logfoldchanges"]
    assert "marker_0" in set(adata.uns["ising"]["selected_genes"]) - set(alone.index)
    means = adata.to_df()[alone.index].groupby(adata.obs["domain"] == "domain_2").mean()
    assert len(alone)
    np.testing.assert_allclose(alone, np.log2(means.iloc[1] / means.iloc[0]), 1e-4)
