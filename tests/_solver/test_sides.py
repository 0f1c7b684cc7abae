"""Coefficients that are kept to one side of 0, or left out."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from reference import against_zero, example, fourth_moment_weights, path_violations
from scipy import optimize, sparse

from spatialising._matrix import ColumnStore, Matrix
from spatialising._solver.newton import refit
from spatialising._solver.objective import Objective
from spatialising._solver.path import LassoPath, follow
from spatialising.model._select.criteria import Criterion
from spatialising.model._select.errors import standard_errors
from spatialising.model._select.path import tabulate
from spatialising.model._select.problems import gene_weights, ising_problems, potts_problem
from spatialising.model._select.settings import Settings

X, CODES, GRAPH = example()
Y = 2 * CODES - 1
FREE = (-np.inf, np.inf)


def random_sides(shape, rng=0):
    return np.random.default_rng(rng).integers(-1, 2, shape, dtype=np.int8)


def solve(problem, lambdas=None, tol=1e-3):
    matrix = problem.store.matrix
    grid = None if lambdas is None else np.array(lambdas, float)
    path = LassoPath(problem, gene_weights(matrix), grid, Criterion(Settings(), *matrix.shape), tol)
    follow([path])
    return path


def ising(sides, X=X, y=Y, graph=GRAPH, robustness=0.0):
    store = ColumnStore(Matrix(sparse.csr_array(X)), np.float64)
    return ising_problems(store, [y], graph, robustness, FREE, sides=[sides])[0]


@pytest.fixture(autouse=True, scope="module", params=["in the store", "in passes over X"])
def checked(request):
    with pytest.MonkeyPatch.context() as patch:
        is_few = request.param == "in the store"
        patch.setattr("spatialising._solver.working_sets.are_few", lambda *_: is_few)
        yield


@given(
    n=st.integers(30, 200),
    d=st.integers(2, 300),
    robustness=st.sampled_from([0, 0.3]),
    rng=st.integers(0, 999),
)
def test_every_step_is_optimal_within_the_bounds(n, d, robustness, rng):
    X, codes, graph = example(n, d, rng=rng)
    X, y = X[:, X.std(axis=0) > 0], 2 * codes - 1
    sides = random_sides(X.shape[1], rng)
    (path,) = tabulate(solve(ising(sides, X, y, graph, robustness)))
    assert path.converged.all()
    assert path_violations(path, X, y, graph, robustness=robustness, sides=sides).max() < 1e-3


@pytest.mark.parametrize("lambda_", [0.03, 0.005])
def test_it_agrees_with_scipy_for_which_a_one_sided_penalty_is_smooth(lambda_):
    sides = random_sides(60)
    design = np.column_stack([np.ones(len(Y)), GRAPH @ Y, X * sides])
    price = np.r_[0, 0, lambda_ * fourth_moment_weights(X)]
    theirs = optimize.minimize(
        lambda theta: (
            reference.losses(against_zero(design @ theta), CODES, 0).mean() + price @ theta
        ),
        np.zeros(62),
        bounds=[(None, None)] * 2 + [(0, None)] * 60,
        tol=1e-14,
    )
    (ours,) = tabulate(solve(ising(sides), [lambda_], 1e-6))
    assert ours.coef.nnz > 1
    np.testing.assert_allclose(ours.coef.toarray()[0], theirs.x[2:] * sides, atol=1e-4)


def test_potts_is_optimal_within_the_bounds():
    X, codes, graph = example(600, n_classes=4)
    sides = abs(random_sides((4, 60)))
    problem = potts_problem(ColumnStore(Matrix(X)), codes, graph, 0.0, FREE, sides=sides)
    paths, votes = tabulate(solve(problem)), graph @ np.eye(4)[codes]
    weights = fourth_moment_weights(X)[:, None]
    assert len(paths[0].lambdas) > 10
    for step, (lambda_, beta) in enumerate(zip(paths[0].lambdas, paths[0].beta, strict=True)):
        coef = np.column_stack([path.coef.toarray()[step] for path in paths])
        eta = [path.intercept[step] for path in paths] + X @ coef + beta * votes
        gradient = X.T @ reference.slopes(eta, codes, 0) / 600
        assert reference.gene_violation(gradient, coef, lambda_, weights, sides.T) < 1e-3 * lambda_


def test_the_grid_starts_where_the_first_allowed_gene_enters():
    sides = np.ones(60, np.int8)
    sides[1] = 0  # the marker of +1; that of −1 is on the wrong side
    null = tabulate(solve(ising(sides)))[0]
    eta = null.intercept[0] + null.beta[0] * (GRAPH @ Y)
    scores = -reference.slopes(against_zero(eta), CODES, 0)[:, 1] @ X / fourth_moment_weights(X)
    assert null.lambdas[0] == pytest.approx((sides * scores).max() / len(Y), 1e-3)
    assert null.lambdas[0] < abs(scores).max() / len(Y) / 2
    assert null.coef[[0]].nnz == 0 < null.coef[[1]].nnz


@pytest.mark.parametrize("lambdas", [None, [1, 0.01, 1e-4]])
@pytest.mark.parametrize("side", [0, 1], ids=["left out", "on the wrong side"])
def test_where_no_gene_can_enter_the_null_model_still_ranks_them(side, lambdas):
    path = solve(ising(np.where(np.arange(60) == 0, side, 0).astype(np.int8)), lambdas)
    assert [len(step.features) for step in path.steps] == [0] * len(lambdas or [None])
    assert (path.feature_scores.argmin(), path.feature_scores.argmax()) == (0, 1)


def test_a_refit_stops_a_coefficient_at_0_and_still_gives_its_error():
    problem = ising(np.ones(60, np.int8))
    problem.store.fetch(genes := np.arange(2))  # gene 0 marks the other label
    objective = Objective(problem, genes)
    point = refit(objective, np.ones((4, 1)), objective.bounds()).points[:, 0]
    assert point[2] == 0 < point[3]
    assert (standard_errors(objective, point, GRAPH, np.ones(4, bool)).se[1:] > 0).all()


def test_genes_that_are_left_out_have_scores_too():
    path = solve(ising(random_sides(60)), [0.02])
    (table,) = tabulate(path)
    eta = table.intercept + X @ table.coef.toarray()[0] + table.beta * (GRAPH @ Y)
    gradient = reference.slopes(against_zero(eta), CODES, 0)[:, 1] @ X / len(Y)
    expected = -gradient / (0.02 * fourth_moment_weights(X))
    np.testing.assert_allclose(path.feature_scores, expected, atol=1e-3)
