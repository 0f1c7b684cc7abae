import anndata
import numpy as np
import pytest
from tools import snapshot, tissue

import spatialising as sp
from spatialising._adata import StaleResultError


@pytest.fixture(scope="module")
def _fitted():
    adata = tissue()
    adata.obs["domain"] = adata.obs["domain"].where(np.arange(300) >= 10)
    sp.tl.ising_select(adata, "domain")
    return adata


@pytest.fixture
def fitted(_fitted):
    return _fitted.copy()


def follow(tool, adata):
    tool.function(adata, **tool.arguments)
    return tool.outcome(adata)


def relabel(adata):
    labels = adata.obs["domain"].to_numpy().copy()
    other = np.flatnonzero(labels[10:] != labels[10])[0] + 10
    labels[[10, other]] = labels[[other, 10]]  # the groups keep their sizes
    adata.obs["domain"] = labels
    return adata


def rename_groups(adata):
    adata.obs["domain"] = adata.obs["domain"].cat.rename_categories(list("abc"))
    return adata


def drop_labels(adata):
    del adata.obs["domain"]
    return adata


def concatenate(first, second):
    return anndata.concat([first, second], join="outer", uns_merge="first", index_unique="-")


def add_new_cells(adata):
    fresh = adata.copy()
    del fresh.obs["ising_prob"]
    return concatenate(adata, fresh)


CHANGES = {
    "fewer cells": lambda adata: adata[:200].copy(),
    "doubled": lambda adata: concatenate(adata, adata),
    "new cells": add_new_cells,
    "relabelled": relabel,
    "groups renamed": rename_groups,
    "labels dropped": drop_labels,
    "a selected gene dropped": lambda adata: adata[:, 1:].copy(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_follow_ups_refuse_a_stale_selection(follow_up, fitted, change):
    changed = CHANGES[change](fitted)
    before = snapshot(changed)
    with pytest.raises(StaleResultError, match=r"stale.*ising_select again"):
        follow(follow_up, changed)
    assert snapshot(changed) == before


@pytest.mark.parametrize("change", CHANGES)
def test_readers_say_that_it_is_stale_and_show_it_as_fitted(fitted, change):
    expected, changed = sp.get.ising_genes(fitted), CHANGES[change](fitted)
    with pytest.warns(UserWarning, match="stale"):
        found = sp.get.ising_genes(changed)
    assert list(found["coef"]) == list(expected["coef"])
    known = found["logfoldchanges"].notna()
    assert not known.all()
    assert list(found["logfoldchanges"][known]) == list(expected["logfoldchanges"][known])
    with pytest.warns(UserWarning, match="stale"):
        markers = sp.get.markers(changed)
    assert all(gene in changed.var_names for genes in markers.values() for gene in genes)


def test_reordering_and_dropping_unfitted_cells_is_harmless(follow_up, fitted):
    expected = follow(follow_up, fitted.copy())
    changed = fitted[:9:-1, ::-1].copy()
    follow_up.assert_same(follow(follow_up, changed), expected)
    assert sp.get.markers(changed) == sp.get.markers(fitted)


def test_keeping_only_the_selected_genes_is_harmless_unless_they_are_selected_again(fitted):
    kept = fitted[:, fitted.var["ising_selected"]].copy()
    assert sp.get.ising_genes(kept).equals(sp.get.ising_genes(fitted))
    sp.tl.recluster(kept)
    with pytest.raises(StaleResultError, match="genes have been removed"):
        sp.tl.ising_stability(kept)


def test_other_values_are_stale_for_selecting_again_but_other_units_are_not(fitted):
    fitted.X = fitted.X.toarray() * 3 - 1
    sp.tl.ising_stability(fitted, n_resamples=2)
    fitted.X = np.exp(fitted.X / 3)
    with pytest.raises(StaleResultError, match="values have changed"):
        sp.tl.ising_stability(fitted)


def test_a_dropped_matrix_leaves_the_table_but_stops_follow_ups(follow_up, fitted):
    fitted.X = None
    assert sp.get.ising_genes(fitted)["logfoldchanges"].isna().all()
    with pytest.raises(StaleResultError, match="is gone"):
        follow(follow_up, fitted)


def test_a_missing_result_says_what_to_run(follow_up, adata):
    with pytest.raises(KeyError, match=r"Run sp\.tl\.ising_select first"):
        follow(follow_up, adata)
    sp.tl.ising_select(adata, "domain", key_added="ising2")
    with pytest.raises(KeyError, match="Did you mean 'ising2'"):
        follow(follow_up, adata)
    adata.uns["ising"] = "something else"
    with pytest.raises(ValueError, match="not a result of"):
        follow(follow_up, adata)


def test_a_second_selection_drops_follow_ups_but_not_their_labels(fitted):
    sp.tl.ising_select(fitted, "domain", key_added="other")
    fresh = snapshot(fitted)
    sp.tl.recluster(fitted)
    sp.tl.ising_stability(fitted, n_resamples=2)
    sp.tl.ising_denoise(fitted)
    sp.tl.ising_select(fitted, "ising_denoised")
    sp.tl.ising_select(fitted, "domain")
    del fitted.obs["ising_leiden"], fitted.obs["ising_denoised"]
    for key in [key for key in fitted.uns if key.endswith("_colors")]:
        del fitted.uns[key]
    assert snapshot(fitted) == fresh


def test_a_selection_may_take_its_own_output_as_its_mask(fitted):
    first = set(fitted.uns["ising"]["selected_genes"])
    sp.tl.ising_select(fitted, "domain", mask_var="ising_selected", max_genes=1)
    sp.tl.ising_stability(fitted, n_resamples=2)
    assert set(fitted.uns["ising"]["tested_genes"]) == first
    assert set(fitted.var_names[fitted.var["ising_frequency"] > 0]) <= first


@pytest.mark.parametrize("merge", ["same", "unique"])
def test_what_concatenation_leaves_of_two_results_is_stale_and_can_be_replaced(fitted, merge):
    other = sp.tl.ising_select(tissue(rng=1), "domain", copy=True)
    sp.tl.ising_stability(fitted, n_resamples=2)
    both = anndata.concat(
        [fitted, other], uns_merge=merge, merge="first", label="slide", index_unique="-"
    )
    for read in (sp.get.markers, sp.get.ising_genes, sp.pl.path, sp.tl.ising_stability):
        with pytest.raises(StaleResultError, match=r"stale.*concatenating"):
            read(both)
    both.uns["ising"].pop("follow_ups", None)
    sp.tl.ising_select(both, "domain", library_key="slide")
    assert sp.get.markers(both)
    assert "ising_frequency" not in both.var
