from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from tools import SIGNED, snapshot, tissue

import spatialising as sp
from spatialising.model._select import stability
from spatialising.tl import _ising_stability


def stored(adata, name="frequencies"):
    return adata.uns["ising"]["stability"][name]


@pytest.fixture
def halves(monkeypatch):
    """Collects the resamples that reach the model."""
    seen, tally = [], _ising_stability.tally_selections

    def spy(matrix, codes, graph, lambdas, halves, *arguments, **options):
        seen.extend(halves)
        return tally(matrix, codes, graph, lambdas, halves, *arguments, **options)

    monkeypatch.setattr(_ising_stability, "tally_selections", spy)
    return seen


@pytest.mark.parametrize("multiclass", ["ovr", "potts"])
def test_frequency_separates_markers_from_the_decoys_that_were_selected(multiclass):
    adata = sp.sim.tissue(2000, 200, n_decoys=100, n_markers=2)
    sp.tl.ising_select(adata, "domain", max_beta=0, multiclass=multiclass, **SIGNED)
    sp.tl.ising_stability(adata, n_resamples=24)
    genes = adata.var[adata.var["ising_selected"]].groupby("kind", observed=True)
    markers, decoys = (genes.get_group(kind)["ising_frequency"] for kind in ("marker", "decoy"))
    assert (len(markers), markers.min()) == (8, 1)
    assert len(decoys) > 10
    assert decoys.median() < 0.7
    assert (decoys < 0.9).mean() > 0.8


def test_var_the_table_and_the_reader_agree(selected):
    sp.tl.ising_stability(selected, n_resamples=7)
    table = stored(selected)
    assert list(stored(selected, "groups")["n_resamples"]) == [7] * 3
    np.testing.assert_allclose(table["frequency"] * 7, (table["frequency"] * 7).round())
    highest = table.groupby("gene")["frequency"].max().reindex(selected.var_names, fill_value=0)
    assert list(selected.var["ising_frequency"]) == list(highest)
    genes = sp.get.ising_genes(selected, selected_only=False).query("frequency > 0")
    assert {*genes[list(table)].itertuples(index=False)} == {*table.itertuples(index=False)}


def test_the_seed_decides_and_threads_do_not(adata):
    selected = sp.tl.ising_select(adata, "domain", copy=True, **SIGNED)

    def table(**options):
        return stored(sp.tl.ising_stability(selected, n_resamples=10, copy=True, **options))

    assert table(n_jobs=1).equals(table(n_jobs=3, rng=np.random.default_rng(0)))
    assert not table().equals(table(rng=1))


def test_halves_are_blocks(selected, halves):
    sp.tl.ising_stability(selected, n_resamples=6)
    first, second = selected.obsp["ising_connectivities"].nonzero()
    for half, other in zip(halves[::2], halves[1::2], strict=True):
        assert (half != other).all()
        assert 0.3 < half.mean() < 0.7
        assert np.mean(half[first] == half[second]) > 0.75


def test_halves_choose_among_the_selections_own_candidates():
    adata = sp.sim.tissue(2000, 200, n_decoys=100, n_markers=2)
    sp.tl.ising_select(adata, "domain")
    sp.tl.ising_stability(adata, n_resamples=8)
    genes = sp.get.ising_genes(adata, selected_only=False)
    assert genes.query("kept_out and score > 1")["frequency"].max() == 0
    assert genes.query("gene.str.startswith('marker') and selected")["frequency"].min() == 1


def test_no_half_counts_more_than_max_genes(adata):
    sp.tl.ising_select(adata, "domain", max_genes=1)
    sp.tl.ising_stability(adata, n_resamples=8)
    assert stored(adata).groupby("group")["frequency"].sum().max() == 1


@pytest.mark.parametrize(("n_slides", "unit"), [(9, "blocks"), (10, "slides")])
def test_many_slides_are_resampled_whole(halves, n_slides, unit):
    adata = tissue(n_obs=60, n_slides=n_slides)
    sp.tl.ising_select(adata, "domain", library_key="slide")
    sp.tl.ising_stability(adata, n_resamples=2)
    assert stored(adata, "params")["unit"] == unit
    inside = np.bincount(adata.obs["slide"].cat.codes, halves[0])
    assert (set(inside) == {0, 60}) == (unit == "slides")


def test_two_groups_share_their_frequencies():
    adata = sp.tl.ising_select(tissue(n_domains=2), "domain", copy=True)
    sp.tl.ising_stability(adata, n_resamples=4)
    first, second = (table.to_numpy()[:, 1:] for _, table in stored(adata).groupby("group"))
    np.testing.assert_array_equal(first, second)


def test_each_group_meets_the_reference_alone(adata):
    sp.tl.ising_select(adata, "domain", reference="domain_0")
    sp.tl.ising_stability(adata, n_resamples=8)
    frequency = stored(adata).set_index(["group", "gene"])["frequency"]
    assert set(stored(adata)["group"]) == {"domain_1", "domain_2"}
    assert frequency["domain_1", "marker_3"] > 0.7 > frequency.get(("domain_1", "marker_4"), 0)
    assert frequency["domain_2", "marker_4"] > 0.7 > frequency.get(("domain_2", "marker_2"), 0)


def test_a_group_in_one_place_is_counted_where_it_lies_with_a_warning(adata, scanpy_log):
    adata.obsm["spatial"][:6] = adata.obsm["spatial"][0] + np.arange(6)[:, None] * 1e-3
    adata.obs["domain"] = ["spot"] * 6 + list(adata.obs["domain"][6:])
    sp.tl.ising_select(adata, "domain")
    sp.tl.ising_stability(adata, n_resamples=8)
    assert stored(adata, "groups").set_index("group")["n_resamples"]["spot"] == 4
    assert "'spot' lies in so few places that only 4 of the 8" in scanpy_log()


def test_resamples_that_did_not_converge_are_left_out_aloud(selected, scanpy_log, monkeypatch):
    def fail_three(*arguments, fit=stability.fit_subsets):
        return ((i, half, replace(step, converged=half > 2)) for i, half, step in fit(*arguments))

    monkeypatch.setattr(stability, "fit_subsets", fail_three)
    sp.tl.ising_stability(selected, n_resamples=8)
    assert list(stored(selected, "groups")["n_resamples"]) == [5] * 3
    assert "left out 3 unconverged resamples" in scanpy_log()


@pytest.mark.parametrize("n_resamples", [0, -1, 2.5, "50"])
def test_a_bad_count_is_refused(selected, n_resamples):
    before = snapshot(selected)
    with pytest.raises((ValueError, TypeError), match="n_resamples"):
        sp.tl.ising_stability(selected, n_resamples=n_resamples)
    assert snapshot(selected) == before


def test_the_plot_shows_the_frequencies_and_fills_the_selected(adata):
    selected = sp.tl.ising_select(adata, "domain", copy=True, **SIGNED)
    plt.switch_backend("agg")
    with pytest.raises(KeyError, match=r"Run sp\.tl\.ising_stability"):
        sp.pl.stability(selected)
    sp.tl.ising_stability(selected, n_resamples=10)
    ax = plt.figure().add_subplot()
    sp.pl.stability(selected, "domain_1", n_genes=7, ax=ax, show=False)
    plt.close("all")
    top = stored(selected).query("group == 'domain_1'").nlargest(7, "frequency")
    assert [label.get_text() for label in ax.get_yticklabels()] == list(top["gene"])
    assert [bar.get_width() for bar in ax.patches] == list(top["frequency"])
    is_filled = [bar.get_facecolor()[3] > 0 for bar in ax.patches]
    assert is_filled == list(top["gene"].isin(sp.get.ising_genes(selected, "domain_1")["gene"]))
    assert len(set(is_filled)) == 2
