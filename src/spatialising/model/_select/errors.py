"""Standard errors of a refit, which allow for the dependence between neighbours."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from spatialising._matrix import lane_multiplier
from spatialising._runtime.lanes import LANES, aligned_zeros
from spatialising._solver.hessian import hessian
from spatialising._solver.objective import Objective

from .refit import ridge


class Errors(NamedTuple):
    """Standard errors of the parameters, in the units of their columns."""

    se: np.ndarray
    has_edge_term: bool
    separated: bool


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
    slopes = np.empty((objective.problem.response.n_outputs, n), dtype)
    for span in objective.spans:
        slopes[:, span] = objective.slopes(points, dtype, span)[..., 0]
    # Scores sum to zero, so where most pairs are neighbours the edge term only cancels the rest.
    has_edge_term = graph.nnz <= n**1.5
    if has_edge_term:
        ones = (graph.data != 0).astype(np.float32)
        edges = sparse.csr_array((ones, graph.indices, graph.indptr), shape=(n, n))
        middle = (_score_products(objective, slopes, edges) + prior)[free]
        values = np.linalg.eigvalsh(middle)
        has_edge_term = values.min(initial=0) >= -1e-6 * values.max(initial=0)
    if not has_edge_term:
        edges = sparse.csr_array((n, n), dtype=np.float32)
        middle = (_score_products(objective, slopes, edges) + prior)[free]

    se = np.full(objective.size, np.nan)
    se[estimated] = np.sqrt(abs(((inverse @ middle) * inverse).sum(axis=1)))
    separated = (prior[free] * inverse).max(initial=0) > 0.01
    return Errors(se / objective.scale, bool(has_edge_term), bool(separated))


def _score_products(
    objective: Objective, slopes: np.ndarray, edges: sparse.csr_array
) -> np.ndarray:
    """SᵀS + SᵀBS, eight columns at a time. S stays as sparse as the genes, and is never formed."""
    problem, size = objective.problem, objective.size
    add_neighbours, products = lane_multiplier(edges), np.zeros((size, size + LANES))
    with_neighbours = aligned_zeros((slopes.shape[1], LANES), slopes.dtype)
    for first in range(0, size, LANES):
        scores = objective.scores_dot(slopes, np.eye(size, LANES, -first))
        with_neighbours[:] = scores
        add_neighbours(scores, with_neighbours)
        del scores  # or two panels would be held at once
        # Symmetry gives the products with the features before these.
        later = np.arange(max(first - problem.n_free, 0), len(objective.features))
        part = Objective(problem, objective.features[later])
        rows = np.r_[: problem.n_free, problem.n_free + later]
        products[rows, first : first + LANES] = part.scores_transpose_dot(slopes, with_neighbours)
    lower = np.tril(products[:, :size])
    return lower + np.tril(lower, -1).T
