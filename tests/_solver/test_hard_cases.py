"""Hundreds of categories, and numbers at the ends of their range."""

import os
import subprocess
import sys

import numpy as np
import pytest
from reference import against_zero, example, path_violations, slopes

import spatialising as sp
from spatialising._solver.objective import Objective

X, CODES, GRAPH = example(1500)
Y = 2 * CODES - 1


def stretches(length):
    """Indicators of stretches of the ring, but the first. Short ones often hold just one label."""
    return np.eye(len(Y) // length)[np.arange(len(Y)) // length, 1:]


@pytest.mark.parametrize("robustness", [0, 0.5])
def test_categories_with_one_label_are_optimal_after_few_sweeps(robustness, monkeypatch):
    options, sweeps = {"covariates": stretches(6), "robustness": robustness}, []
    assert (abs(Y @ options["covariates"]) == 6).sum() > 50
    evaluate = Objective.evaluate
    monkeypatch.setattr(Objective, "evaluate", lambda *args: sweeps.append(1) or evaluate(*args))
    path = sp.model.fit_path(X, Y, GRAPH, lambdas=np.geomspace(0.1, 0.01, 12), **options)
    assert path.converged.all()
    assert path_violations(path, X, Y, GRAPH, **options).max() < 1e-3
    assert len(sweeps) < 300


def test_a_category_with_one_label_leaves_the_other_estimates_and_errors_alone():
    pure = (np.arange(len(Y)) < 200) & (Y > 0)
    fit = sp.model.fit(X, Y, GRAPH, covariates=pure, lambdas=0.05)
    assert fit.note == ""
    design = np.column_stack([np.ones(len(Y)), GRAPH @ Y, X[:, fit.selected]])[~pure]
    eta = fit.log_odds[~pure].astype(np.float64) / 2
    scores = design * slopes(against_zero(eta), CODES[~pure], 0)[:, 1:]
    inverse = np.linalg.inv(design.T / np.cosh(eta) ** 2 @ design)
    middle = scores.T @ (scores + (GRAPH[~pure][:, ~pure] > 0) @ scores)
    errors = np.sqrt(np.diag(inverse @ middle @ inverse))
    np.testing.assert_allclose([fit.beta_se, *fit.se[fit.selected]], errors[1:], rtol=0.01)
    assert (abs(inverse @ scores.sum(axis=0)) < 0.02 * errors).all()


@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_the_unit_of_x_changes_nothing(unit):
    usual, scaled = (sp.model.fit(X.astype(np.float64) * u, Y, GRAPH) for u in (1, unit))
    assert scaled.converged
    np.testing.assert_allclose(scaled.coef * unit, usual.coef, atol=2e-3)
    np.testing.assert_allclose(scaled.se * unit, usual.se, rtol=0.01)


def test_a_huge_penalty_selects_nothing_and_one_below_rounding_is_not_called_converged():
    path = sp.model.fit_path(X[:, :5], Y, GRAPH, lambdas=[1e300, 1e-6, 1e-300])
    assert path.lambdas.tolist() == [1e300, 1e-6, 1e-300]
    assert np.diff(path.coef.indptr).tolist() == [0, 5, 5]
    assert path.converged.tolist() == [True, True, False]
    np.testing.assert_allclose(*path.coef.toarray()[1:], atol=1e-4)


def test_without_numbas_compiler_the_error_names_the_variable():
    code = "import spatialising as sp; sp.model.knn_graph([[0], [1]])"
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    run = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False
    )
    assert "Unset the environment variable NUMBA_DISABLE_JIT" in run.stderr
