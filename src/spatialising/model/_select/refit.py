"""Estimates for a given set of genes: the fit without an L1 penalty."""

import numpy as np

from spatialising._solver.newton import Solution, refit
from spatialising._solver.objective import Objective

# A normal prior with a standard deviation of 30 on each scaled coefficient. It is felt only where
# the labels separate, and there it keeps the estimates finite.
_PRIOR_PRECISION = 30.0**-2


def ridge(objective: Objective) -> np.ndarray:
    """The weak ridge on everything but the intercepts."""
    strength = np.full(objective.size, _PRIOR_PRECISION / objective.problem.store.n_rows)
    strength[: objective.shared_index] = 0
    return strength


def refit_supports(objective: Objective, points: np.ndarray) -> Solution:
    """Refit each column of `points` on the features that it has."""
    absent = points == 0
    absent[: objective.problem.n_free] = False
    return refit(objective, points, np.where(absent, 0, objective.bounds()), ridge(objective), 0.03)


def refit_bounded_and_free(objective: Objective, point: np.ndarray, lift: bool) -> Solution:
    """Two fits, of which the first keeps the bounds on β. With `lift`, the second drops them."""
    bounds, index = objective.bounds(), objective.shared_index
    bounded = free = refit(objective, point[:, None], bounds, ridge(objective))
    if lift and bounded.points[index, 0] in bounds[:, index]:
        bounds[:, index, 0] = -np.inf, np.inf
        free = refit(objective, bounded.points, bounds, ridge(objective))
    pairs = zip(bounded[:-1], free[:-1], strict=True)
    return Solution._make(
        [*(np.stack([a[..., 0], b[..., 0]], -1) for a, b in pairs), free.precision]
    )
