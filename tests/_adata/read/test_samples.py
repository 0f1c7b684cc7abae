import numpy as np
import pytest

import spatialising as sp
from spatialising._adata import Target, read_cells
from spatialising._adata.read.labels import read_labels
from spatialising._adata.read.samples import (
    read_samples,
    untestable_across,
    untestable_within_slides,
)


@pytest.fixture(scope="module")
def _study():
    adata = sp.sim.patients(6, 60, 20, n_slides=2)
    adata.obs["number"] = adata.obs["patient"].cat.codes
    return adata


@pytest.fixture
def study(_study):
    return _study.copy()


def across(adata, key="condition", covariates=None, sample_key="patient", **options):
    samples = read_samples(adata, sample_key, read_labels(adata, key, **options), covariates)
    return samples, untestable_across(samples)


def within(adata, key="condition", **options):
    return untestable_within_slides(read_cells(Target(adata), key, library_key="slide", **options))


@pytest.mark.parametrize("blank", [None, "", "nan"])
def test_a_missing_sample_is_refused_unless_masked(study, blank):
    study.obs["patient"] = study.obs["patient"].astype(object).where(np.arange(720) > 2, blank)
    with pytest.raises(ValueError, match=r"3 of the cells have no sample.*mask_obs"):
        across(study)
    assert across(study, mask_obs=np.arange(720) > 2)[0].sizes.sum() == 717


def test_too_few_samples_are_refused_for_all_groups_and_noted_for_one(study):
    with pytest.raises(ValueError, match=r"'control' is in 2 of .* the rest in 1.*at least two"):
        across(study, mask_obs=study.obs["number"] < 3)
    with pytest.raises(ValueError, match="Too few samples"):
        across(study, "domain", mask_obs=study.obs["number"] == 0)
    study.obs["id"] = study.obs_names
    with pytest.raises(ValueError, match="720 values for 720 cells"):
        across(study, sample_key="id")
    study.obs["arm"] = np.array(list("aabbbc"))[study.obs["number"]]
    assert list(across(study, "arm")[1]) == ["c"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([0, 7, 0, 7, 0, 7], "give the label away"),
        (list("abcbab"), "give the label away"),
        (list("aabcde"), "Drop a covariate"),
    ],
)
def test_covariates_must_leave_something_to_test(study, values, message):
    study.obs["batch"] = np.array(values)[study.obs["number"]]
    with pytest.raises(ValueError, match=message):
        across(study, covariates="batch")
    assert across(study, "domain", covariates="batch")[1] == {}  # they cancel within a sample


def test_a_covariate_must_describe_whole_samples(study):
    with pytest.raises(ValueError, match=r"'domain' varies within the samples.*mask_obs"):
        across(study, covariates="domain")
    study.obs["age"] = np.array([30, 62, 41, 55, 47, 70])[study.obs["number"]]
    assert across(study, covariates="age")[0].replicates("treated").nuisance.shape == (6, 2)


def test_strays_do_not_make_pairs_of_a_condition(study):
    study.obs.iloc[np.r_[0:6, 240:246], study.obs.columns.get_loc("condition")] = "treated"
    replicates = across(study)[0].replicates("treated")
    assert (len(replicates.paired), list(replicates.is_inside)) == (0, [False, True] * 3)
    with pytest.raises(ValueError, match=r"belong to whole slides.*sample_key"):
        within(study)


def test_one_group_that_fills_slides_gets_a_note(study):
    assert within(study, "domain") == {}
    study.obs["kind"] = np.where(study.obs["number"] == 0, "tumour", study.obs["domain"])
    notes = within(study, "kind")
    assert list(notes) == ["tumour"]
    assert "sample_key" in notes["tumour"]


def test_a_reference_on_other_slides_is_noticed(study):
    study.obs["both"] = study.obs["domain"].astype(str) + study.obs["condition"].str[0]
    assert within(study, "both") == {}
    assert list(within(study, "both", reference="domain_0c")) == [f"domain_{i}t" for i in range(3)]
    with pytest.raises(ValueError, match="sample_key"):
        within(study, "both", groups="domain_0t", reference="domain_0c")
