"""Standard errors of a refit, which allow for the dependence between neighbours."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from spatialising._solver.hessian import hessian
from spatialising._solver.objective import Objective
from spatialising._solver.sandwich import score_variances

from .refit import ridge

_ROUNDING = 1e-6  # of the Hessian, which is summed in single precision
_FELT = 0.01  # the share of an estimate's precision from which the ridge is said to carry it


class Errors(NamedTuple):
    """Standard errors of β and the genes, in the units of their columns; NaN for the rest."""

    se: np.ndarray
    has_edge_term: bool
    separated: bool  # whether one of those estimates rests on the ridge


def standard_errors(
    objective: Objective, point: np.ndarray, graph: sparse.csr_array, estimated: np.ndarray
) -> Errors:
    """The sandwich H⁻¹ (SᵀS + SᵀBS) H⁻¹, where only the `estimated` parameters vary.

    S holds each cell's score and B marks the graph's edges: only neighbours' scores correlate,
    whatever the weight of their edge.
    """
    n, se = objective.problem.store.n_rows, np.full(objective.size, np.nan)
    is_wanted = np.arange(objective.size) >= objective.problem.n_free
    is_wanted[objective.shared_index] = True
    if not len(wanted := np.flatnonzero(is_wanted & estimated)):
        return Errors(se, has_edge_term=True, separated=False)

    prior, flat = n * ridge(objective), objective.flat_directions().astype(np.float64)
    curvature = n * hessian(objective, objective.predictors(point)).astype(np.float64)
    curvature += np.diag(prior + _ROUNDING * curvature.diagonal() + 1e-12)
    # Coefficients that only count against each other are taken to sum to zero.
    curvature += curvature.diagonal().max() * flat.T @ flat
    inverse = (np.arange(objective.size)[:, None] == wanted).astype(np.float64)  # its columns
    inverse[estimated] = np.linalg.solve(
        curvature[np.ix_(estimated, estimated)], inverse[estimated]
    )

    # Scores sum to zero, so where most pairs are neighbours the edge term only cancels the rest.
    is_sparse = graph.nnz <= n**1.5
    edges = graph if is_sparse else sparse.csr_array((n, n))
    marks = (edges.data != 0).astype(np.float32), edges.indices, edges.indptr
    own, between = score_variances(objective, point, inverse, sparse.csr_array(marks, (n, n)))
    own += prior @ inverse**2
    has_edge_term = is_sparse and (own + between > 0).all()
    se[wanted] = np.sqrt(own + between * has_edge_term)
    separated = (prior[wanted] * inverse[wanted].diagonal()).max() > _FELT
    return Errors(se / objective.scale, bool(has_edge_term), bool(separated))
