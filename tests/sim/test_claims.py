"""Quick, seeded versions of the claims that benchmarks/papers measures at length."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import spatialising as sp


def draw(n, seed):
    graph = sp.sim.erdos_renyi(n, 5 / n, rng=seed)
    return sp.sim.design(graph, 50, 5, n_sweeps=30, rng=seed)


def refit_error(data, y, **options):
    fit = sp.model.fit(data.X, y, data.graph, criterion="ebic", n_jobs=1, **options)
    return data.score(fit.coef, fit.beta).l2


def papers_error(data):
    options = {"penalty_weights": np.ones(50), "fit_intercept": False, "n_jobs": 1}
    path = sp.model.fit_path(data.X, data.y, data.graph, **options)
    best = path.bic.argmin()
    return data.score(path.coef.toarray()[best], path.beta[best]).l2


def nearest_neighbours(n):
    return sp.model.scale_graph(sp.model.knn_graph(np.random.default_rng(0).random((n, 2)), 6))


def test_sixteen_times_the_nodes_quarter_the_error_and_the_refit_beats_the_penalised_estimate():
    small, large = ([draw(n, seed) for seed in range(12)] for n in (1200, 19_200))
    first, second = (np.mean([refit_error(d, d.y) for d in draws]) for draws in (small, large))
    assert np.log(second / first) / np.log(16) == pytest.approx(-0.5, abs=0.1)
    assert first < np.mean([papers_error(data) for data in small]) / 3


def test_the_robust_loss_helps_with_flips_and_costs_little_without():
    draws = [draw(1200, seed) for seed in range(15)]
    for fraction, limit in (0.1, 0.9), (0, 1.2):
        plain, robust = (
            np.mean([refit_error(d, sp.sim.flip(d.y, fraction), robustness=alpha) for d in draws])
            for alpha in (0, 0.5)
        )
        assert robust < limit * plain


@pytest.mark.parametrize(("is_lattice", "alpha"), [(True, 0.5), (False, 0)])
def test_intervals_cover(is_lattice, alpha):
    graph = sp.sim.lattice((40, 50)) if is_lattice else nearest_neighbours(2000)
    data = sp.sim.design(graph, 3, 3, beta=0.8)
    samples = sp.sim.gibbs(graph, 0.8, data.X @ data.coef, n_samples=250, n_sweeps=40)
    options = {"lambdas": 0.01, "robustness": alpha, "n_jobs": 1}
    fits = [sp.model.fit(data.X, y, graph, **options) for y in samples]
    assert 0.91 <= np.mean([abs(f.beta - 0.8) < 1.96 * f.beta_se for f in fits]) <= 0.98
    assert 0.91 <= np.mean([abs(f.coef - data.coef) < 1.96 * f.se for f in fits]) <= 0.98


def test_a_known_coupling_is_held_and_the_genes_are_recovered():
    data = draw(5000, 0)
    path = sp.model.fit_path(data.X[:, :5], data.y, data.graph, beta=0.3, lambdas=[0.1, 1e-4])
    np.testing.assert_allclose(path.beta, 0.3)
    np.testing.assert_allclose(path.coef.toarray()[1], data.coef[:5], atol=0.08)


def test_the_potts_model_recovers_the_coupling_and_the_genes():
    adata = AnnData(np.random.default_rng(1).standard_normal((6000, 40), np.float32))
    adata.obsp["graph"] = graph = nearest_neighbours(6000)
    truth = np.array([0.9, -0.7, 0.6, 0.8])
    codes = sp.sim.potts(graph, 0.8, adata.X[:, :4] * truth, n_sweeps=40)[0]
    adata.obs["class"] = pd.Categorical(codes)
    options = {"multiclass": "potts", "criterion": "ebic", "connectivity_key": "graph"}
    papers = {"only_positive": False, "min_gain": 0, "drop_smooth": False, "max_beta": None}
    sp.tl.ising_select(adata, "class", **options, **papers)
    found = adata.uns["ising"]["coefficients"]
    assert list(found["group"]) == list(found["gene"]) == ["0", "1", "2", "3"]
    np.testing.assert_allclose(found["coef"], truth, atol=0.08)
    np.testing.assert_allclose(adata.uns["ising"]["beta"], 0.8, atol=0.12)
