"""Estimates for a given set of genes: the fit without an L1 penalty, and its standard errors."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from spatialising._lanes import LANES
from spatialising._solver.hessian import chain, chunks, hessian
from spatialising._solver.newton import Solution, refit
from spatialising._solver.objective import Objective
from spatialising._solver.quadratic import Penalty
from spatialising._threads import parallel_stream

# A normal prior with a standard deviation of 10 on each scaled coefficient. It is felt only where
# the labels separate, and there it keeps the estimates finite.
_PRIOR_PRECISION = 0.01


class Errors(NamedTuple):
    """Standard errors of the parameters, in the units of their columns."""

    se: np.ndarray
    has_edge_term: bool
    separated: bool


def ridge(objective: Objective) -> np.ndarray:
    """The weak ridge on everything but the intercepts."""
    strength = np.full(objective.size, _PRIOR_PRECISION / objective.problem.store.n_rows)
    strength[: objective.shared_index] = 0
    return strength


def refit_supports(objective: Objective, points: np.ndarray) -> Solution:
    """Refit each lane on the features that it has."""
    lower, upper = objective.bounds()
    absent = points == 0
    absent[: objective.problem.n_free] = False
    lower[absent] = upper[absent] = 0
    return refit(objective, points, Penalty(0 * points, lower, upper, ridge(objective)[:, None]), 0.03)


def refit_bounded_and_free(objective: Objective, point: np.ndarray, lift: bool) -> Solution:
    """Lane 0 keeps the bounds on β. With `lift`, the other lanes drop them."""
    lower, upper = objective.bounds()
    if lift:
        lower[objective.shared_index, 1:], upper[objective.shared_index, 1:] = -np.inf, np.inf
    points = point[:, None].repeat(LANES, axis=1)
    return refit(objective, points, Penalty(0 * points, lower, upper, ridge(objective)[:, None]))


def standard_errors(
    objective: Objective, point: np.ndarray, graph: sparse.csr_array, estimated: np.ndarray
) -> Errors:
    """The sandwich H⁻¹ (SᵀS + SᵀBS) H⁻¹ for the `estimated` parameters; the others get NaN.

    S holds each cell's score and B marks the graph's edges: only neighbours' scores correlate.
    """
    n, free = objective.problem.store.n_rows, np.ix_(estimated, estimated)
    predictors = objective.predictors(point)
    points = point[:, None].repeat(LANES, axis=1)
    spans = objective.problem.store.spans(-(-n // 2**15))
    slopes = np.hstack([objective.slopes(points, objective.precision(), s)[..., 0] for s in spans])

    def products(rows: np.ndarray) -> np.ndarray:
        edges = graph[rows[0] : rows[-1] + 1]
        near = np.union1d(rows, edges.indices)
        scores = chain(list(objective.design(near)), slopes[:, near], objective.size).T.copy()
        parts = np.ones(edges.nnz, np.float32), near.searchsorted(edges.indices), edges.indptr
        neighbours = sparse.csr_array(parts, shape=(len(rows), len(near))) @ scores
        own = scores[near.searchsorted(rows)]
        return np.array([own.T @ own, own.T @ neighbours], np.float64)

    alone, between = sum(parallel_stream(products, chunks(objective, np.arange(n))))
    prior = n * ridge(objective)[estimated]
    curvature = n * hessian(objective, predictors)[free].astype(np.float64) + np.diag(prior)
    inverse = np.linalg.pinv(curvature, 1e-7, hermitian=True)
    independent = inverse @ (alone[free] + np.diag(prior)) @ inverse
    covariance = independent + inverse @ between[free] @ inverse
    values = np.linalg.eigvalsh((alone + (between + between.T) / 2)[free] + np.diag(prior))
    has_edge_term = bool(values.min(initial=0) >= -1e-6 * values.max(initial=0))
    se = np.full(objective.size, np.nan)
    se[estimated] = np.sqrt(abs((covariance if has_edge_term else independent).diagonal()))
    separated = (prior * inverse.diagonal()).max(initial=0) > 0.02
    return Errors(se / objective.scale, has_edge_term, bool(separated))
