import numpy as np
import pytest
import scanpy as sc
from numpy.testing import assert_allclose
from tools import snapshot

import spatialising as sp

GENES = ["responder_0", "marker_0"]


@pytest.fixture(scope="module")
def study():
    adata = sp.sim.patients(4, 200, 30, n_slides=2)
    del adata.obsm["spatial"]
    return adata


def table_of(adata, key="domain", genes=GENES, **options):
    table = sp.get.by_sample(adata, key, genes, sample_key="patient", **options)
    return table.set_index(["group", "sample", "gene"])


def test_a_region_is_compared_within_each_sample(study):
    before, obs = snapshot(study), study.obs
    table = table_of(study, reference="domain_1").loc["domain_0"]
    means = np.expm1(study.to_df()[GENES]).groupby([obs.domain, obs.patient], observed=True).mean()
    ratios = np.log2(means.loc["domain_0"] / means.loc["domain_1"])
    assert_allclose(table["logfoldchanges"].unstack()[GENES], ratios, atol=0.02)
    assert_allclose(table["mean"].unstack()[GENES], means.loc["domain_0"], rtol=1e-4)
    assert table["n_obs"].sum() == 2 * (obs.domain == "domain_0").sum()
    assert table["logfoldchanges_reference"].isna().all()
    assert snapshot(study) == before


def test_a_condition_is_compared_with_the_other_samples(study):
    table = table_of(study, "condition", "responder_0").loc["treated"]
    logs = np.log2(
        np.expm1(study.to_df()["responder_0"]).groupby(study.obs.patient.cat.codes).mean()
    )
    logs -= logs[[0, 2]].mean()
    assert_allclose(table["logfoldchanges"], logs.where(logs.index % 2 == 1), atol=0.02)
    assert_allclose(table["logfoldchanges_reference"], logs.where(logs.index % 2 == 0), atol=0.02)


def test_counts_give_the_fold_changes_of_their_logarithms(study):
    found, expected = table_of(study, layer="counts"), table_of(study)
    assert_allclose(found["logfoldchanges"], expected["logfoldchanges"], atol=1e-4)


def test_scaled_values_give_differences(study):
    scaled = study.copy()
    scaled.X = sc.pp.scale(study.X.toarray())
    table = sp.get.by_sample(scaled, "domain", GENES, sample_key="patient")
    assert table.attrs["effect"] == "difference of means"
    assert_allclose(table["logfoldchanges"], table["mean"] - table["mean_reference"])


def test_a_sample_without_the_group_has_no_effect_and_an_absent_gene_none(study):
    adata = study[(study.obs.patient != "patient_0") | (study.obs.domain != "domain_0")].copy()
    adata.X = adata.X.toarray() * (adata.var_names != "marker_1")
    table = table_of(adata, genes={"domain_0": ["marker_1"]})
    assert_allclose(table["logfoldchanges"], [np.nan, 0, 0, 0])


@pytest.mark.parametrize(
    ("genes", "error", "message"),
    [
        ("Marker_0", KeyError, "marker_0"),
        ({"domain0": GENES}, KeyError, "domain_0"),
        ([], ValueError, "at least one gene"),
    ],
)
def test_bad_genes_are_refused(study, genes, error, message):
    with pytest.raises(error, match=message):
        table_of(study, genes=genes)
