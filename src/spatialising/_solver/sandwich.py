"""The variance of estimates from the scores of the rows, where neighbours' scores correlate."""

import numpy as np
from scipy import sparse

from spatialising._matrix import lane_multiplier
from spatialising._runtime.lanes import LANES, aligned_zeros, fill_lanes

from .objective import Objective


def score_variances(
    objective: Objective, point: np.ndarray, directions: np.ndarray, edges: sparse.csr_array
) -> np.ndarray:
    """The diagonals of AᵀSᵀSA and AᵀSᵀBSA, for A = `directions` and B = `edges`.

    S holds each row's gradient at `point`, and is never formed. With columns of the inverse
    Hessian for A, the two add up to the sandwich estimate of those parameters' variances.
    """
    problem, dtype, count = objective.problem, objective.precision(), directions.shape[1]
    slopes = np.empty((problem.response.n_outputs, problem.store.n_rows), dtype)
    for span in objective.spans:
        slopes[:, span] = objective.slopes(fill_lanes(point[:, None]), dtype, span)[..., 0]
    add_neighbours, sums = lane_multiplier(edges), np.zeros((2, count + LANES))
    for first in range(0, count, LANES):
        lanes = slice(first, first + LANES)
        scores = objective.scores_dot(slopes, fill_lanes(directions[:, lanes]))
        neighbours = aligned_zeros(scores.shape, dtype)
        add_neighbours(scores, neighbours)
        sums[:, lanes] = (scores.T @ scores).diagonal(), (scores.T @ neighbours).diagonal()
    return sums[:, :count]
