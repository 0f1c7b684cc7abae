"""Estimates for a given set of genes: the fit without an L1 penalty."""

import numpy as np

from spatialising._runtime.lanes import LANES
from spatialising._solver.newton import Solution, refit
from spatialising._solver.objective import Objective
from spatialising._solver.quadratic import Penalty

# A normal prior with a standard deviation of 30 on each scaled coefficient. It is felt only where
# the labels separate, and there it keeps the estimates finite.
_PRIOR_PRECISION = 30.0**-2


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
