"""From the arguments of `fit` and `fit_path` to a problem for the solver."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from spatialising._matrix import ColumnStore, Matrix
from spatialising._solver.objective import Problem
from spatialising.model._checks import (
    as_covariates,
    as_graph,
    as_labels,
    as_matrix,
    as_number,
)

from .problems import beta_bounds, gene_weights, ising_problems
from .settings import Settings


def as_problem(
    X: Any,
    y: ArrayLike,
    graph: Any,
    settings: Settings,
    *,
    penalty_weights: ArrayLike | None,
    beta: float | None,
    fit_intercept: bool,
    covariates: Any,
) -> tuple[Problem, np.ndarray, sparse.csr_array]:
    """Check the arguments, and return the problem, its penalty weights and its graph."""
    labels = as_labels(y)
    if fit_intercept and abs(labels.sum()) == len(labels):
        raise ValueError("y holds only one label, so there is nothing to explain.")
    graph, robustness = as_graph(graph, len(labels)), float(settings.robustness)
    bounds = beta_bounds(settings.max_beta)
    if beta is not None:
        bounds = (as_number(beta, "beta", *bounds),) * 2
    covariates = as_covariates(covariates, len(labels))
    matrix = _finite_matrix(X, len(labels))
    weights = gene_weights(matrix, _as_weights(penalty_weights, matrix))
    # Rounding the neighbour sums and covariates to single precision would show at a tight `tol`.
    size = 1 if covariates is None else max(abs(covariates).max(), 1)
    store = ColumnStore(matrix, np.float32 if settings.tol / size > 5e-5 else np.float64)
    problems = ising_problems(store, [labels], graph, robustness, bounds, covariates, fit_intercept)
    return problems[0], weights, graph


def _finite_matrix(X: Any, n: int) -> Matrix:
    matrix = as_matrix(X, n)
    if not matrix.moments.finite.all():
        columns = np.flatnonzero(~matrix.moments.finite)[:5].tolist()
        raise ValueError(f"X has NaN or infinite values, for example in columns {columns}.")
    return matrix


def _as_weights(weights: ArrayLike | None, matrix: Matrix) -> np.ndarray | None:
    if weights is None:
        return None
    weights = np.asarray(weights, np.float64)
    if weights.shape != matrix.shape[1:]:
        raise ValueError(
            f"penalty_weights must have shape {matrix.shape[1:]}, not {weights.shape}."
        )
    if not (weights[matrix.moments.weight > 0] > 0).all():
        raise ValueError("penalty_weights must be positive. Pass unpenalised genes as covariates.")
    return weights
