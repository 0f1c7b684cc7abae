import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import spatialising as sp


@pytest.fixture
def section():
    return sp.sim.tissue(900, 20, n_domains=3, label_noise=0.1)


def groups_of(adata, *arguments, **options):
    return sp.tl.ising_beta(adata, *arguments, copy=True, **options).uns["ising_beta"]["groups"]


def graph_of(adata, k):
    return sp.model.scale_graph(sp.model.knn_graph(adata.obsm["spatial"], k))


@pytest.mark.parametrize("alpha", [0, 0.5])
def test_each_group_gets_the_array_estimate(section, alpha):
    for row in groups_of(section, "domain", 3, robustness=alpha).itertuples():
        y = np.where(section.obs["domain"] == row.group, 1, -1)
        expected = sp.model.estimate_beta(y, graph_of(section, 3), robustness=alpha)
        assert (row.beta, row.beta_se) == pytest.approx((expected.beta, expected.se))
        assert row.n_obs == (y == 1).sum()
    assert "ising_beta" not in section.uns


def test_adjusted_coupling_is_a_logistic_regression_on_the_neighbours(section):
    y = np.where(section.obs["domain"] == "domain_0", 1, -1)
    slope = LogisticRegression().fit(100 * (graph_of(section, 3) @ y)[:, None], y).coef_.item()
    assert groups_of(section, "domain", 3)["beta_adjusted"][0] == pytest.approx(50 * slope, 0.01)


def test_adjusted_error_is_the_sandwich_of_intercept_and_coupling(section):
    y, graph = np.where(section.obs["domain"] == "domain_0", 1, -1), graph_of(section, 1)
    assert len(np.unique(graph.data)) > 1  # a lattice's tied neighbours share their weight
    design = 2 * np.column_stack([np.ones(900), graph @ y])
    model = LogisticRegression(fit_intercept=False, tol=1e-10)
    model.fit(design, y, sample_weight=1e9)  # which leaves no penalty to speak of
    p = model.predict_proba(design)[:, 1]
    scores, bread = design * (p - (y > 0))[:, None], np.linalg.inv(p * (1 - p) * design.T @ design)
    covariance = bread @ scores.T @ (np.eye(900) + (graph.toarray() > 0)) @ scores @ bread
    found = groups_of(section, "domain").iloc[0]
    assert found["beta_adjusted_se"] == pytest.approx(np.sqrt(covariance[1, 1]), 1e-3)


def test_robust_adjusted_coupling_minimises_the_density_power_divergence(section):
    y = np.where(section.obs["domain"] == "domain_0", 1, -1)
    votes = graph_of(section, 3) @ y

    def divergence(point):
        p = expit(2 * y * (point[0] + point[1] * votes))
        return np.sum(p**1.5 + (1 - p) ** 1.5 - 3 * p**0.5)

    expected = minimize(divergence, [0, 1], method="Nelder-Mead").x[1]
    found = groups_of(section, "domain", 3, robustness=0.5)["beta_adjusted"][0]
    assert found == pytest.approx(expected, 1e-3)


def test_a_scattered_minority_has_no_adjusted_coupling(section):
    section.obs["random"] = np.random.default_rng(0).random(900) < 0.15
    table = groups_of(section, "random", 6)
    assert (table["beta"] > 0.5).all()
    assert (table["beta_adjusted"].abs() < 3 * table["beta_adjusted_se"]).all()


def test_a_reference_is_the_same_as_dropping_the_other_cells(section):
    pair = section[section.obs["domain"] != "domain_2"].copy()
    pd.testing.assert_frame_equal(
        groups_of(section, "domain", groups="domain_0", reference="domain_1"),
        groups_of(pair, "domain", groups="domain_0"),
    )


def test_separated_and_tiny_groups_have_notes_and_can_be_saved(section, tmp_path):
    labels = np.repeat(["L2/3", "far away", "tiny"], [500, 398, 2])
    section.obsm["spatial"][labels == "far away"] += 1e6
    adata = anndata.AnnData(obs=section.obs.assign(label=labels), obsm=dict(section.obsm))
    assert sp.tl.ising_beta(adata, "label") is None
    adata.write_h5ad(tmp_path / "a.h5ad")
    table = anndata.read_h5ad(tmp_path / "a.h5ad").uns["ising_beta"]["groups"].set_index("group")
    assert table.loc["L2/3", "beta"] == np.inf
    assert "No finite estimate" in table.loc["L2/3", "note"]
    assert np.isfinite(table.loc["L2/3", "beta_adjusted"])
    assert "weak ridge" in table.loc["L2/3", "note"]
    assert "Skipped" in table.loc["tiny", "note"]


@pytest.mark.parametrize("options", [{"robustness": 2}, {"k": 0}, {"spatial_key": "nowhere"}])
def test_bad_input_changes_nothing(section, options):
    with pytest.raises((ValueError, KeyError), match=r"robustness|neighbours|nowhere"):
        sp.tl.ising_beta(section, "domain", **options)
    assert list(section.uns) == ["truth"]
