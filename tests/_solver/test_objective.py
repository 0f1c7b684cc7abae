import numpy as np
import pytest
import reference
from scipy import sparse

from spatialising._matrix import ColumnStore, Matrix
from spatialising._runtime.lanes import LANES
from spatialising._solver.hessian import hessian
from spatialising._solver.objective import Objective
from spatialising.model._select.problems import ising_problems, potts_problem

FREE = (-np.inf, np.inf)


@pytest.fixture(params=[(2, 0.0), (2, 0.7), (3, 0.0), (3, 0.7)], ids=str)
def objective(request):
    n_classes, alpha = request.param
    X, codes, graph = reference.example(301, 10, n_classes)
    store, covariates = ColumnStore(Matrix(X), np.float64), np.sin(np.arange(301))[:, None]
    store.fetch(np.arange(10))
    if n_classes == 2:
        problem = ising_problems(store, [2 * codes - 1], graph, alpha, FREE, covariates)[0]
        return Objective(problem, np.array([0, 1, 5]))
    problem = potts_problem(store, codes, graph, alpha, FREE, covariates)
    return Objective(problem, np.array([0, 5, 11, 15, 22]))


def points(objective, spread=0.4):
    return np.random.default_rng(0).normal(0, spread, (objective.size, LANES))


def predictors(objective, point):
    eta = objective.predictors(point).astype(np.float64)
    return reference.against_zero(eta[0]) if len(eta) == 1 else eta.T


@pytest.mark.parametrize("spread", [0.4, 30])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_loss_is_the_formula_even_far_out(objective, spread, dtype):
    response, lanes = objective.problem.response, points(objective, spread)
    codes = np.maximum(response.labels, 0)
    expected = [
        reference.losses(predictors(objective, point), codes, response.robustness).mean()
        for point in lanes.T
    ]
    np.testing.assert_allclose(objective.evaluate(lanes, dtype)[0], expected, rtol=1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-8)])
def test_the_gradient_matches_finite_differences(objective, dtype, tolerance):
    def loss(lanes):
        return objective.evaluate(lanes, np.float64)[0]

    at, steps = points(objective), 1e-5 * np.eye(objective.size)[:, :, None]
    expected = [(loss(at + step) - loss(at - step)) / 2e-5 for step in steps]
    np.testing.assert_allclose(objective.evaluate(at, dtype)[1], expected, atol=tolerance)


def test_the_hessian_is_the_curvature_expected_under_the_model(objective):
    point, alpha = points(objective)[:, 0], objective.problem.response.robustness
    eta = predictors(objective, point)
    changes = np.array([predictors(objective, point + step) - eta for step in np.eye(len(point))])
    p = np.exp(2 * eta) / np.exp(2 * eta).sum(axis=1, keepdims=True)
    expected = 0
    for label, chance in enumerate(p.T):
        codes = np.full(len(eta), label)
        bends = [
            reference.slopes(eta + 1e-3 * change, codes, alpha)
            - reference.slopes(eta - 1e-3 * change, codes, alpha)
            for change in changes
        ]
        expected += np.einsum("aic,bic,i->ab", changes, np.array(bends) / 2e-3, chance) / len(eta)
    np.testing.assert_allclose(hessian(objective, objective.predictors(point)), expected, atol=1e-4)


@pytest.mark.parametrize(("n_classes", "alpha"), [(2, 0.0), (3, 0.0), (3, 0.7)])
def test_many_categories_get_the_same_hessian_by_a_shorter_way(n_classes, alpha, monkeypatch):
    X, codes, graph = reference.example(20_000, 10, n_classes)  # several tiles and chunks
    store, rows = ColumnStore(Matrix(X)), np.arange(20_000)
    covariates = sparse.csc_array(np.column_stack([np.eye(40)[rows % 40, 1:], np.sin(rows)]))
    store.fetch(np.arange(10))
    if n_classes == 2:
        problem = ising_problems(store, [2 * codes - 1], graph, alpha, FREE, covariates)[0]
    else:
        problem = potts_problem(store, codes, graph, alpha, FREE, covariates)
    objective = Objective(problem, np.arange(0, 10 * problem.response.n_outputs, 4))
    eta = objective.predictors(points(objective, 0.1)[:, 0])
    assert problem.has_many_categories
    shorter = hessian(objective, eta)
    monkeypatch.setattr(type(problem), "has_many_categories", False)
    np.testing.assert_allclose(shorter, hessian(objective, eta), atol=1e-5)


def test_the_gradient_at_one_point_is_that_of_its_lane(objective):
    at = points(objective)
    expected = objective.evaluate(at, np.float64)[1][:, 3]
    np.testing.assert_allclose(objective.gradient(at[:, 3]), expected, atol=1e-6)


def test_a_sampled_hessian_is_near_the_exact_one(objective, monkeypatch):
    monkeypatch.setattr("spatialising._solver.hessian._FEW_PARAMETERS", 0)
    eta = objective.predictors(points(objective)[:, 0])
    exact, sampled = hessian(objective, eta), hessian(objective, eta, 200)
    assert 0 < np.linalg.norm(sampled - exact) < 0.2 * np.linalg.norm(exact)
