"""Estimates for a given set of genes: the fit without an L1 penalty, and its standard errors."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from spatialising._lanes import LANES
from spatialising._solver.hessian import chain, chunks, hessian
from spatialising._solver.newton import Solution, refit
from spatialising._solver.objective import Objective
from spatialising._solver.quadratic import Penalty
from spatialising._threads import parallel_stream

# A normal prior with a standard deviation of 30 on each scaled coefficient. It is felt only where
# the labels separate, and there it keeps the estimates finite.
_PRIOR_PRECISION = 30.0**-2
_NEGLIGIBLE = 3e-4  # of the squared scores, each counted once more for each neighbour
_FEW_ROWS = 2**14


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
    return refit(
        objective, points, Penalty(0 * points, lower, upper, ridge(objective)[:, None]), 0.03
    )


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
    prior, flat = np.diag(n * ridge(objective)), objective.flat_directions().astype(np.float64)
    curvature = n * hessian(objective, objective.predictors(point)).astype(np.float64) + prior
    # Coefficients that only count against each other are taken to sum to zero.
    curvature += curvature.diagonal().max() * flat.T @ flat
    inverse = np.linalg.pinv(curvature[free], 1e-7, hermitian=True)

    points, dtype = point[:, None].repeat(LANES, axis=1), objective.precision()
    spans = objective.problem.store.spans(-(-n // 2**15))
    slopes = np.hstack([objective.slopes(points, dtype, span)[..., 0] for span in spans])
    # Scores sum to zero, so where most pairs are neighbours the edge term only cancels the rest.
    has_edge_term = graph.nnz <= n**1.5
    if has_edge_term:
        middle = (_score_products(objective, slopes, graph) + prior)[free]
        values = np.linalg.eigvalsh(middle)
        has_edge_term = values.min(initial=0) >= -1e-6 * values.max(initial=0)
    if not has_edge_term:
        middle = (_score_products(objective, slopes, sparse.csr_array((n, n))) + prior)[free]

    se = np.full(objective.size, np.nan)
    se[estimated] = np.sqrt(abs(((inverse @ middle) * inverse).sum(axis=1)))
    separated = (prior[free] * inverse).max(initial=0) > 0.01
    return Errors(se / objective.scale, bool(has_edge_term), bool(separated))


def _score_products(
    objective: Objective, slopes: np.ndarray, graph: sparse.csr_array
) -> np.ndarray:
    """SᵀS + SᵀBS, a panel of columns at a time, so that S is never held whole."""
    rows, problem = _influential_rows(slopes, graph.nnz / graph.shape[0]), objective.problem
    edges = (graph[rows][:, rows] != 0).astype(np.float32)
    pieces = chunks(objective, np.arange(len(rows)))

    def scores(objective: Objective, piece: np.ndarray) -> np.ndarray:
        cells = rows[piece]
        return chain(list(objective.design(cells)), slopes[:, cells], objective.size)

    def multiply(panel: np.ndarray, piece: np.ndarray) -> np.ndarray:
        span = slice(piece[0], piece[-1] + 1)
        return scores(objective, piece) @ (panel[span] + edges[span] @ panel)

    products = np.empty((objective.size, objective.size))
    # A panel is small beside the columns themselves, unless that would make it narrow.
    n_panels = -(-objective.size // max(objective.n_entries // (3 * len(rows)), 32))
    for features in np.array_split(np.arange(len(objective.features)), n_panels):
        part = Objective(problem, objective.features[features])
        panel = np.empty((len(rows), part.size), np.float32)
        for piece, block in zip(
            pieces, parallel_stream(partial(scores, part), pieces), strict=True
        ):
            panel[piece[0] : piece[-1] + 1] = block.T
        total = np.zeros((objective.size, part.size))
        for product in parallel_stream(partial(multiply, panel), pieces):
            total += product
        products[:, np.r_[: problem.n_free, problem.n_free + features]] = total
    return (products + products.T) / 2


def _influential_rows(slopes: np.ndarray, degree: float) -> np.ndarray:
    """All but those predicted so well that their scores do not show in any error."""
    sizes = (slopes.astype(np.float64) ** 2).sum(axis=0)
    rising = np.sort(sizes)
    n_negligible = int(rising.cumsum().searchsorted(_NEGLIGIBLE * sizes.sum() / (1 + degree)))
    return np.flatnonzero(sizes >= rising[min(n_negligible, max(len(sizes) - _FEW_ROWS, 0))])
