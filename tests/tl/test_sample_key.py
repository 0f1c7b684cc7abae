"""Patients as replicates, through the public functions."""

from functools import cache

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from numpy.testing import assert_allclose
from storage import chunked, stored
from tools import snapshot

import spatialising as sp

RESPONDERS = {f"responder_{j}" for j in range(5)}


@cache
def _study(n_patients):
    return sp.sim.patients(n_patients, 150, 120, n_slides=2)


def study(n_patients=6):
    return _study(n_patients).copy()


def ranked(adata, key, **options):
    sp.tl.rank_genes_groups(adata, key, **{"sample_key": "patient"} | options)
    result = adata.uns["rank_genes_groups"]
    fields = ("names", "scores", "logfoldchanges", "pvals", "pvals_adj")
    table = pd.DataFrame({name: pd.DataFrame(result[name]).unstack() for name in fields})
    return table.droplevel(1).set_index("names", append=True).sort_index()


def higher(table, group):
    return set(table.loc[group].query("pvals_adj < 0.05 and scores > 0").index)


def notes(adata):
    return dict(adata.uns["rank_genes_groups"]["notes"].to_numpy())


def test_markers_must_hold_in_all_patients_and_conditions_differ_between_them():
    adata = study()
    assert higher(ranked(adata, "domain"), "domain_0") == {"marker_0", "marker_1", "marker_2"}
    assert higher(ranked(adata, "condition"), "treated") == RESPONDERS
    assert set(sc.get.rank_genes_groups_df(adata, "treated")["names"][:5]) == RESPONDERS
    assert adata.uns["rank_genes_groups"]["params"]["sample_key"] == "patient"


def test_slides_positions_row_order_and_normalising_change_nothing():
    adata = study()
    expected = ranked(adata, "domain")
    assert_allclose(ranked(adata, "domain", library_key="slide"), expected)
    assert_allclose(
        ranked(adata, "domain", layer="counts")["scores"], expected["scores"], atol=1e-3
    )
    adata = adata[np.random.default_rng(0).permutation(adata.n_obs)].copy()
    adata.obs["patient"] = adata.obs["patient"].cat.codes * -1.0
    adata.obsm["spatial"][:9] = np.nan
    assert_allclose(ranked(adata, "domain"), expected, atol=1e-4)
    del adata.obsm["spatial"]
    assert_allclose(ranked(adata, "domain"), expected, atol=1e-4)


def test_a_reference_and_a_mask_equal_a_subset():
    adata = study()
    table = ranked(adata, "domain", reference="domain_2", pts=True)
    for group in ("domain_0", "domain_1"):
        subset = adata[adata.obs["domain"].isin([group, "domain_2"])].copy()
        assert_allclose(table.loc[group], ranked(subset, "domain").loc[group], atol=1e-4)
    inside = (adata.obs["domain"] == "domain_1").to_numpy()
    masked = ranked(adata, "condition", mask_obs=inside)
    assert_allclose(masked, ranked(adata[inside].copy(), "condition"), atol=1e-4)


def test_scaled_values_and_constant_genes():
    adata = study()
    adata.X = sc.pp.scale(adata.X.toarray())
    adata.X[:, -1] = 0.3
    table = ranked(adata, "condition")
    assert higher(table, "treated") >= RESPONDERS
    assert table.loc[("treated", adata.var_names[-1]), "pvals"] == 1


@pytest.mark.parametrize("storage", ["backed-csr", "lazy_zarr-dense", "both-csc"])
def test_storage_changes_nothing(storage, tmp_path):
    found = ranked(stored(study(), storage, tmp_path), "domain")
    assert_allclose(found, ranked(study(), "domain"), atol=1e-4)


def test_when_nothing_passes_the_note_blames_the_patients(tmp_path):
    adata = study(4)
    adata.obs["arm"] = np.where(adata.obs["patient"].cat.codes < 2, "a", "b")
    assert ranked(adata, "arm")["scores"].max() > 1
    adata.write_h5ad(tmp_path / "saved.h5ad")
    assert "4 samples" in notes(ad.read_h5ad(tmp_path / "saved.h5ad"))["a"]


@pytest.mark.parametrize("options", [{"sample_key": None, "library_key": "slide"}, {}], ids=str)
def test_a_group_of_one_patient_gets_a_note_and_no_genes(options):
    adata = study()
    adata.obs["kind"] = np.where(adata.obs["patient"] == "patient_1", "odd", adata.obs["domain"])
    adata.obs.loc[adata.obs_names[:3], "kind"] = "odd"
    table = ranked(adata, "kind", **options)
    assert (table.loc["odd", "pvals"] == 1).all()
    assert list(notes(adata)) == ["odd"]
    assert "marker_3" in higher(table, "domain_1")


@pytest.mark.parametrize("function", [sp.tl.rank_genes_groups, sp.tl.ising_select])
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, ValueError, "whole slides.*sample_key"),
        ({"sample_key": "patent"}, KeyError, "'patient'"),
        ({"sample_key": "condition"}, ValueError, "Too few samples"),
        ({"sample_key": "patient", "covariates": "patient"}, ValueError, "give the label away"),
    ],
)
def test_a_bad_design_is_refused_before_x_is_read(function, options, error, message):
    adata = study()
    adata.X.data[0] = np.nan
    before = snapshot(adata)
    with pytest.raises(error, match=message):
        function(adata, "condition", library_key="slide", **options)
    assert snapshot(adata) == before


def selected(adata, key, **options):
    sp.tl.ising_select(adata, key, sample_key="patient", library_key="slide", **options)
    return adata.uns["ising"]["groups"].set_index("group")


@pytest.mark.parametrize("options", [{}, {"multiclass": "potts", "groups": "domain_0"}], ids=str)
def test_a_selection_leaves_out_the_markers_of_one_patient(options):
    adata = study()
    assert selected(adata, "domain", **options).loc["domain_0", "beta"] > 0.5
    assert set(sp.get.markers(adata)["domain_0"]) == {"marker_0", "marker_1", "marker_2"}


@pytest.mark.parametrize("covariates", [None, "sex"])
def test_a_condition_is_selected_without_neighbours_and_resampled_by_patient(covariates):
    adata = study(8)
    adata.obs["sex"] = np.array(list("ffmmfmmm"))[adata.obs["patient"].cat.codes]
    groups = selected(adata, "condition", covariates=covariates, reference="control")
    assert (groups.loc["treated", "beta"], groups.loc["treated", "converged"]) == (0, True)
    assert "whole samples" in groups.loc["treated", "note"]
    assert set(sp.get.markers(adata)["treated"]) == RESPONDERS
    sp.tl.ising_stability(adata, n_resamples=6)
    assert adata.uns["ising"]["stability"]["params"]["unit"] == "samples"
    assert set(adata.var_names[adata.var["ising_frequency"] > 0.8]) == RESPONDERS


def test_halves_are_made_of_whole_patients(monkeypatch):
    from spatialising.tl import _ising_stability as module

    adata, halves, tally = study(), [], module.tally_selections
    monkeypatch.setattr(module, "tally_selections", lambda *a: halves.extend(a[4]) or tally(*a))
    selected(adata, "domain")
    sp.tl.ising_stability(adata, n_resamples=4)
    shares = (
        pd.DataFrame(np.transpose(halves)).groupby(adata.obs["patient"].cat.codes.values).mean()
    )
    assert shares.shape == (6, 4)
    assert set(shares.to_numpy().ravel()) == {0, 1}


def test_an_empty_selection_blames_the_patients():
    adata = study(4)
    adata.obs["arm"] = np.where(adata.obs["patient"].cat.codes < 2, "a", "b")
    assert "the patients are too few" in selected(adata, "arm").loc["a", "note"]
    assert len(adata.uns["ising"]["selected_genes"]) == 0


def test_x_is_read_once_however_many_groups_meet_the_reference():
    adata, reads = study(), []
    blocks = chunked(adata.X, "rows", "csr")
    adata.X = blocks.map_blocks(lambda block: reads.append(1) or block, meta=blocks._meta)
    reads.clear()
    ranked(adata, "domain", reference="domain_0")
    # One more look at the first block tells the scale, and so small an X is all one block.
    assert len(reads) == 2 * blocks.npartitions
