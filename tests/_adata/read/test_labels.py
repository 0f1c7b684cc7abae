import numpy as np
import pandas as pd
import pytest
from tools import SELECT, snapshot, tissue

import spatialising as sp

GROUPS = ["domain_0", "domain_1", "domain_2"]
DIGITS = ["0", "1", "2"]
ODD = ["L2/3", "T cell + NK", "Слой 五 $x$"]


def renamed(outcome, names):
    new = dict(zip(GROUPS, names, strict=True))
    return {(new.get(key[0], key[0]), *key[1:]): value for key, value in outcome.items()}


FORMS = {
    "object": (lambda c: c.astype(object), GROUPS),
    "string": (lambda c: c.astype("string"), GROUPS),
    "bytes": (lambda c: c.astype(object).map(str.encode), GROUPS),
    "intervals": (lambda c: pd.cut(c.cat.codes, [-1, 0, 1, 2]), ["(-1, 0]", "(0, 1]", "(1, 2]"]),
    "int8": (lambda c: c.cat.codes, DIGITS),
    "float": (lambda c: c.cat.codes.astype("float32"), DIGITS),
    "Int64": (lambda c: c.cat.codes.astype("Int64"), DIGITS),
    "Float64": (lambda c: c.cat.codes.astype("Float64"), DIGITS),
    "1 and '1'": (
        lambda c: [int(v) if i % 2 else str(v) for i, v in enumerate(c.cat.codes)],
        DIGITS,
    ),
    "fractions": (lambda c: c.cat.rename_categories([0.5, 1.0, -2.5]), ["0.5", "1", "-2.5"]),
    "reordered": (lambda c: c.cat.set_categories(["unused", *GROUPS[::-1]], ordered=True), GROUPS),
    "any script": (lambda c: c.cat.rename_categories(ODD), ODD),
    "keywords": (lambda c: c.cat.rename_categories(["rest", "all", "NA"]), ["rest", "all", "NA"]),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_kind_of_column_gives_the_same_and_is_not_changed(tool, adata, clean, form):
    convert, names = FORMS[form]
    adata.obs["domain"] = convert(adata.obs["domain"])
    before = snapshot(adata.obs[["domain"]])
    tool.assert_same(tool(adata), renamed(clean, names))
    assert snapshot(adata.obs[["domain"]]) == before


@pytest.mark.parametrize("dtype", [bool, "boolean"])
def test_booleans_are_two_groups(tool, adata, dtype):
    inside = adata.obs["domain"] == "domain_0"
    adata.obs["text"], adata.obs["flag"] = inside.astype(str), inside.astype(dtype)
    tool.assert_same(tool(adata.copy(), "flag"), tool(adata, "text"))


@pytest.mark.parametrize("dtype", ["category", float, "Int64", object, "mask"])
def test_cells_without_a_label_might_as_well_be_absent(tool, adata, dtype):
    known = adata.obsm["spatial"][:, 0] % 700 > 120
    adata.obs["domain"] = adata.obs["domain"].cat.codes
    expected = tool(adata[known].copy())
    adata.obsm["spatial"][~known] = np.nan
    if dtype == "mask" or tool.name == "ising_predict":  # which would label them
        found = tool(adata, mask_obs=known)
    else:
        adata.obs["domain"] = adata.obs["domain"].where(known).astype(dtype)
        found = tool(adata)
    tool.assert_same(found, expected)


def test_nan_in_a_nullable_column_is_missing_too(adata):
    values = np.where(np.arange(300) < 9, np.nan, adata.obs["domain"].cat.codes)
    adata.obs["plain"] = values
    adata.obs["nullable"] = pd.arrays.FloatingArray(values, np.arange(300) < 4)
    assert SELECT(adata, "nullable") == SELECT(adata, "plain")


def test_a_tiny_group_is_skipped_and_the_others_run(tool, adata):
    expected = tool(adata[4:].copy())
    adata.obs["domain"] = ["tiny"] * 4 + list(adata.obs["domain"][4:])
    tool.assert_same(tool(adata), expected)


def test_a_skipped_group_says_why(adata, scanpy_log):
    adata.obs["domain"] = ["tiny"] * 2 + list(adata.obs["domain"][2:])
    sp.tl.ising_select(adata, "domain")
    row = adata.uns["ising"]["groups"].set_index("group").loc["tiny"]
    assert (row["n_obs"], row["n_selected"], row["converged"]) == (2, 0, False)
    assert "too few cells" in row["note"]
    assert row["note"] in scanpy_log()
    assert list(np.flatnonzero(adata.obs["ising_prob"].isna())) == [0, 1]


def test_text_that_may_mean_missing_stays_a_label_with_a_warning(adata, scanpy_log):
    adata.obs["domain"] = adata.obs["domain"].cat.rename_categories({"domain_2": "nan"})
    assert ("nan",) in SELECT(adata)
    assert "holds the text 'nan'" in scanpy_log()


def test_labels_that_differ_by_a_slip_stay_apart_with_a_warning(adata, scanpy_log):
    adata.obs["domain"] = adata.obs["domain"].cat.rename_categories(["WM", "wm ", "L1"])
    assert {("WM",), ("wm ",)} <= set(SELECT(adata))
    assert "holds 'WM', 'wm ', which differ only" in scanpy_log()


def test_groups_of_text_come_in_natural_order(adata):
    adata.obs["domain"] = np.array(["c10", "c9", "c1"])[adata.obs["domain"].cat.codes]
    sp.tl.ising_select(adata, "domain")
    assert list(adata.uns["ising"]["groups"]["group"]) == ["c1", "c9", "c10"]


@pytest.mark.parametrize(
    ("values", "match"),
    [
        (np.linspace(0, 1, 300), "continuous.*pandas.cut"),
        (np.repeat([0.5, 1.5], 150), "continuous.*category"),
        (np.repeat([0, np.inf], 150), "continuous"),
        (np.linspace(0, 1, 300).astype(object), "continuous"),
        (np.arange(300), "fewer than 5 cells.*continuous"),
        (["a"] * 299 + ["b"], "fewer than 5 cells"),
        (["a"] * 300, "only one label"),
        (pd.Categorical(["a", None] * 150, categories=["a", "b"]), "only one label"),
        ([np.nan] * 300, "no labels"),
        ([["a", "b"]] * 300, "one label a cell"),
    ],
)
def test_what_is_not_labels_is_refused(refuses, adata, values, match):
    adata.obs["domain"] = values
    refuses(adata, match)


def test_too_many_groups_are_refused(refuses):
    adata = tissue(n_obs=2505)
    adata.obs["domain"] = np.arange(2505) // 5
    refuses(adata, "501 groups.*limit is 500")


def test_a_mistyped_key_lists_near_matches(refuses, adata):
    refuses(adata, "Did you mean 'domain'", "Domian")
    refuses(adata, "It holds 'domain'", "xyz")
    refuses(adata, "name of a column", adata.obs["domain"])


@pytest.mark.needs("groups")
def test_bad_groups_are_refused(refuses, adata):
    refuses(adata, "Did you mean.*'domain_1'", groups=["domain1"])
    refuses(adata, "at least one group", groups=[])
    adata.obs["domain"] = ["tiny"] * 2 + list(adata.obs["domain"][2:])
    refuses(adata, "Too few cells in 'tiny'", groups="tiny")


@pytest.mark.needs("reference")
def test_a_bad_reference_is_refused(refuses, adata):
    refuses(adata, "Did you mean.*'domain_1'", reference="domain1")
    refuses(adata, "other than the reference", groups="domain_0", reference="domain_0")
    refuses(adata, "Expected one group", reference=["domain_0", "domain_1"])
    adata.obs["domain"] = ["tiny"] * 2 + list(adata.obs["domain"][2:])
    refuses(adata, "Too few cells in 'tiny'", reference="tiny")


@pytest.mark.needs("groups", "reference")
def test_cells_outside_the_comparison_might_as_well_be_absent(tool, adata):
    options = {"groups": ["domain_1"], "reference": "domain_0"}
    expected = tool(adata[adata.obs["domain"] != "domain_2"].copy(), **options)
    tool.assert_same(tool(adata, **options), expected)


def test_groups_may_be_given_as_the_values_in_the_column(adata):
    adata.obs["domain"] = adata.obs["domain"].cat.codes.astype(float)
    assert SELECT(adata, groups=1, reference=0.0) == SELECT(adata, groups=["1"], reference="0")


def test_masks_of_every_form_agree(adata):
    keep = np.arange(300) % 5 > 0
    adata.obs["keep"], adata.obs["nullable"] = keep, pd.array(keep, dtype="boolean")
    adata.obs["category"] = pd.Categorical(keep)
    expected = SELECT(adata[keep].copy())
    for mask in ("keep", "nullable", "category", list(keep), adata.obs["keep"].iloc[::-1]):
        assert SELECT(adata, mask_obs=mask) == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize(
    ("mask", "match"),
    [
        (np.ones(299, bool), "300 booleans"),
        (["spot_1", "spot_2"], "isin"),
        (np.ones(300, int), "must be boolean"),
        ("domain", "must be boolean"),
        (np.zeros(300, bool), "False throughout"),
        (pd.array([True, None] * 150), "missing values"),
        (pd.Series(True, [f"other_{i}" for i in range(300)]), "does not match"),
    ],
)
def test_bad_masks_are_refused(refuses, adata, mask, match):
    refuses(adata, match, mask_obs=mask)


@pytest.fixture(params=["by a gene", "by the neighbours"])
def separated(adata, request):
    codes = adata.obs["domain"].cat.codes.to_numpy()
    if request.param == "by a gene":
        adata.X = np.column_stack([np.eye(3)[codes] * 2.5, adata.X.toarray()[:, 3:]])
    else:
        adata.obsm["spatial"][:, 0] += 1e4 * codes
    return adata


def test_perfect_separation_gives_finite_results(tool, separated):
    options = {"test": np.arange(300) % 3 == 0} if tool.name == "score_panel" else {}
    if tool.takes("drop_smooth"):  # three islands are too few for a gene to pass the test
        options["drop_smooth"] = False
    outcome = tool(separated, **options)
    assert outcome
    values = list(outcome.values())
    if tool.name == "ising_beta":  # the plain coupling has no ridge, and says when it is infinite
        table = separated.uns["ising_beta"]["groups"]
        assert list(np.isinf(values)) == list(table["note"].str.contains("No finite estimate"))
        values = table[["beta_adjusted", "beta_adjusted_se"]].to_numpy()
    assert np.isfinite(values).all()


@pytest.mark.parametrize("multiclass", ["ovr", "potts"])
def test_perfect_separation_gives_finite_estimates_and_a_note(separated, multiclass):
    options = {"multiclass": multiclass, "drop_smooth": False}
    adata = sp.tl.ising_select(separated, "domain", copy=True, **options)
    result = adata.uns["ising"]
    assert (result["groups"]["n_selected"] > 0).all()
    assert np.isfinite(result["groups"][["beta", "beta_se", "lambda"]]).all(axis=None)
    assert np.isfinite(result["coefficients"][["coef", "se"]]).all(axis=None)
    assert adata.obs["ising_prob"].between(0, 1).all()
    # What neighbours alone separate leaves the genes' coefficients sound, and needs no alarm.
    by_a_gene = isinstance(separated.X, np.ndarray)
    assert list(result["groups"]["note"].str.contains("separated")) == [by_a_gene] * 3
    assert by_a_gene or result["groups"]["note"].str.contains("labels alone separate").all()
    assert by_a_gene or result["groups"]["converged"].all()
