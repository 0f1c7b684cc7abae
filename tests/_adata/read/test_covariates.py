import numpy as np
import pandas as pd
import pytest
from tools import SELECT, SIGNED

import spatialising as sp

pytestmark = pytest.mark.needs("covariates")


@pytest.fixture(autouse=True)
def _add_covariates(adata):
    rng = np.random.default_rng(0)
    codes = adata.obs["domain"].cat.codes.to_numpy()
    adata.obs["depth"] = rng.normal(codes, 2)
    adata.obs["donor"] = np.array(list("abc"))[
        (codes + (rng.random(300) < 0.5) * rng.integers(3, size=300)) % 3
    ]


def test_covariates_enter_as_in_the_model(adata):
    options = SIGNED | {"groups": "domain_0", "max_beta": 1.5}
    sp.tl.ising_select(adata, "domain", covariates=["depth", "donor"], **options)
    design = pd.get_dummies(adata.obs[["depth", "donor"]], drop_first=True).to_numpy(float)
    y, graph = (
        np.where(adata.obs["domain"] == "domain_0", 1, -1),
        adata.obsp["ising_connectivities"],
    )
    fit = sp.model.fit(adata.X, y, graph, covariates=design, max_beta=1.5)
    np.testing.assert_allclose(adata.var["ising_coef"], fit.coef, atol=5e-3)
    assert abs(sp.model.fit(adata.X, y, graph, max_beta=1.5).coef - fit.coef).max() > 0.02


def test_units_types_and_redundant_columns_change_nothing(tool, adata):
    expected = tool(adata.copy(), covariates=["depth", "donor"])
    obs = adata.obs
    obs["constant"], obs["one_level"], obs["is_a"] = 0.1, "x", obs["donor"] == "a"
    obs["huge"], obs["twin"] = (
        (obs["depth"] * 1e9 + 1e12).astype("Float64"),
        obs["depth"].astype("f4"),
    )
    obs["donor"] = pd.Categorical(obs["donor"], ["unused", "c", "b", "a"])
    names = ("constant", "one_level", "is_a", "huge", "twin", "donor", "donor")
    tool.assert_same(tool(adata, covariates=names), expected)


def test_only_constant_covariates_are_none(adata):
    adata.obs["constant"] = 3
    assert SELECT(adata, covariates="constant") == SELECT(adata)


def test_a_level_that_one_comparison_lacks_is_dropped_there(adata):
    adata.obs.loc[(adata.obs["domain"] == "domain_2") & (adata.obs["depth"] > 2), "donor"] = "d"
    options = {"reference": "domain_0", "covariates": "donor"}
    others = adata[adata.obs["domain"] != "domain_2"].copy()
    others.obs["domain"] = others.obs["domain"].cat.remove_unused_categories()
    # Between just two groups, lower genes count too.
    options["only_positive"] = False
    together = {key: v for key, v in SELECT(adata, **options).items() if key[0] == "domain_1"}
    assert len(together) > 1
    SELECT.assert_same(together, SELECT(others, **options))


@pytest.mark.parametrize(("key", "bad"), [("depth", np.nan), ("depth", np.inf), ("donor", None)])
def test_missing_values_are_refused(refuses, adata, key, bad):
    adata.obs.loc[adata.obs_names[:3], key] = bad
    refuses(adata, f"'{key}' is missing.*for 3 of the cells", covariates=[key])


def test_covariates_that_give_the_label_away_are_refused(refuses, adata):
    obs = adata.obs
    inside = (obs["domain"] == "domain_1").to_numpy()
    obs["flag"], obs["score"] = inside, inside + np.linspace(0, 0.9, 300)
    obs["subtype"] = obs["domain"].astype(str) + obs["donor"]
    obs["sum"] = obs["depth"] + inside
    for keys in (["domain"], ["flag"], ["score"], ["subtype"], ["sum", "depth"]):
        refuses(adata, "give the label away", covariates=keys)


def test_what_is_not_a_covariate_is_refused(refuses, adata):
    adata.obs["text"] = adata.obs["depth"].astype(str)
    refuses(adata, "300 categories.*to_numeric", covariates="text")
    refuses(adata, "Did you mean 'depth'", covariates="dept")
    refuses(adata, "names of columns", covariates=adata.obs[["depth"]])
    refuses(adata, "names of columns", covariates=adata.obs["depth"])
    refuses(adata, "names of columns", covariates=[adata.obs["depth"]])
