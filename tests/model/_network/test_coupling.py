import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special

import spatialising as sp


def divergence(beta, y, graph, alpha):
    """The paper's objective, equation (3), without its constants."""
    p = special.expit(2 * np.multiply.outer(beta, y * (graph @ y)))
    return (p ** (1 + alpha) + (1 - p) ** (1 + alpha) - (1 + 1 / alpha) * p**alpha).sum(axis=-1)


@pytest.mark.parametrize("alpha", [0, 0.1, 0.5, 1])
@pytest.mark.parametrize("beta", [-0.6, 0.9])
@pytest.mark.parametrize("dense", [False, True])
def test_solves_the_papers_estimating_equation(alpha, beta, dense):
    graph = sp.sim.sherrington_kirkpatrick(300) if dense else sp.sim.erdos_renyi(1000, 0.004)
    y = sp.sim.flip(sp.sim.gibbs(graph, beta)[0], 0.05)
    m = graph @ y
    x = sp.model.estimate_beta(y, graph, robustness=alpha).beta * m
    terms = np.cosh((alpha - 1) * x) / np.cosh(x) ** (alpha + 1) * m * (y - np.tanh(x))
    assert abs(terms.sum()) < 1e-9 * np.abs(terms).sum()


def test_finds_the_global_minimum_when_a_heavy_wrong_edge_points_the_other_way():
    chain = sp.sim.lattice(400)
    graph = sparse.block_diag([chain, np.array([[0, 5000], [5000, 0]])])
    y = np.append(sp.sim.gibbs(chain, 1.0)[0], [1, -1])
    plain, robust = sp.model.estimate_beta(y, graph, robustness=[0, 0.5]).beta
    grid = np.linspace(-3, 3, 6001)
    assert plain < 0
    assert robust == pytest.approx(grid[divergence(grid, y, graph, 0.5).argmin()], abs=1e-3)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_the_weights_only_rescales(unit):
    graph = sp.sim.preferential_attachment(500, 2)
    y = sp.sim.gibbs(graph, 0.7)[0]
    usual, scaled = (sp.model.estimate_beta(y, graph * u, robustness=[0, 1]) for u in (1, unit))
    np.testing.assert_allclose(scaled.beta * unit, usual.beta)
    np.testing.assert_allclose(scaled.se * unit, usual.se)


def test_many_samples_and_alphas_are_the_single_fits():
    graph = sp.sim.lattice(200)
    y = sp.sim.gibbs(graph, 0.5, n_samples=3)
    many = sp.model.estimate_beta(y, graph, robustness=[0, 0.4])
    one = sp.model.estimate_beta(y[2], graph, robustness=0.4)
    assert many.beta.shape == many.se.shape == many.note.shape == (3, 2)
    assert (many.beta[2, 1], many.se[2, 1], many.note[2, 1]) == (one.beta, one.se, "")
    assert isinstance(one.beta, float)


@pytest.mark.parametrize("alpha", [0, 0.5])
@pytest.mark.parametrize(
    ("y", "beta", "reason"),
    [
        ([1] * 8, np.inf, "No finite"),
        ([1] * 4 + [-1] * 4, np.inf, "No finite"),
        ([1, -1] * 4, -np.inf, "No finite"),
        ([1, 1, -1, -1] * 2, np.nan, "cannot be estimated"),
    ],
)
def test_says_when_there_is_no_estimate(y, beta, reason, alpha):
    result = sp.model.estimate_beta(y, sp.sim.lattice(8, periodic=True), robustness=alpha)
    np.testing.assert_equal([result.beta, result.se], [beta, np.nan])
    assert reason in result.note


def test_a_robust_loss_that_falls_for_ever_has_no_estimate():
    graph = sparse.block_diag([sp.sim.lattice(2)] * 20 + [5 * sp.sim.lattice(2)])
    y = np.append(np.ones(41), -1)
    result = sp.model.estimate_beta(y, graph, robustness=1)
    assert (np.diff(divergence(np.linspace(0, 6, 50), y, graph, 1)) < 0).all()
    assert result.beta == np.inf
    assert "for ever" in result.note


def test_a_tie_broken_by_rounding_is_no_evidence():
    graph = np.zeros((7, 7))
    graph[0, 1:4], graph[1:4, 4:] = [0.1, 0.2, 0.3], np.eye(3)
    y = np.array([-1, 1, 1, -1, 1, 1, -1])
    assert (y * ((graph + graph.T) @ y))[0] < 0
    assert sp.model.estimate_beta(y, graph + graph.T).beta == np.inf


@pytest.mark.parametrize(
    ("make", "beta"),
    [
        (lambda: sp.sim.lattice((40, 40)), 0.8),
        (lambda: sp.sim.sherrington_kirkpatrick(200), 0.7),
        (lambda: sp.sim.erdos_renyi(300, 0.5), 1.4),
    ],
)
def test_standard_errors_match_the_spread_of_estimates(make, beta):
    graph = make()
    y = sp.sim.gibbs(graph, beta, n_samples=400, n_sweeps=60)
    result = sp.model.estimate_beta(y, graph, robustness=[0, 0.5])
    coverage = (np.abs(result.beta - beta) < 1.96 * result.se).mean(axis=0)
    assert ((coverage > 0.91) & (coverage < 0.98)).all()


@pytest.mark.skipif("SPATIALISING_DATA" not in os.environ, reason="needs the real data")
def test_github_network():
    folder = Path(os.environ["SPATIALISING_DATA"])
    y = 2 * pd.read_csv(folder / "musae_git_target.csv.gz")["ml_target"].to_numpy() - 1
    edges = pd.read_csv(folder / "musae_git_edges.csv.gz").to_numpy().T
    half = sparse.coo_array((np.ones(edges.shape[1]), tuple(edges)), shape=(len(y), len(y)))
    result = sp.model.estimate_beta(y, half + half.T, robustness=[0, 0.1, 0.5, 0.9])
    assert result.beta.round(4).tolist() == [0.1183, 0.1595, 0.2414, 0.2821]
