"""The solution at one λ, and how to guess the next from those before."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .objective import Objective


@dataclass(frozen=True, eq=False)
class Step:
    """The solution at one λ. `point` belongs to `objective`."""

    lambda_: float
    objective: Objective
    point: np.ndarray
    loss: float
    criterion_loss: float  # what the path's criterion counts in place of `loss`
    converged: bool

    @cached_property
    def active(self) -> np.ndarray:
        """Which of the objective's features are not zero."""
        return self.point[self.objective.problem.n_free :] != 0

    @cached_property
    def features(self) -> np.ndarray:
        """The features that are not zero."""
        return self.objective.features[self.active]

    def point_for(self, objective: Objective) -> np.ndarray:
        """The same model as a point of another objective, whose features are sorted."""
        if objective is self.objective:
            return self.point
        n_free = objective.problem.n_free
        point = np.zeros(objective.size)
        point[:n_free] = self.point[:n_free]
        place = objective.features.searchsorted(self.features)
        shared = np.append(objective.features, -1)[place] == self.features
        point[n_free + place[shared]] = self.point[n_free:][self.active][shared]
        return point


def extrapolate(steps: Sequence[Step], objective: Objective, lambdas: np.ndarray) -> np.ndarray:
    """Starting points, one a lane: coefficients are nearly linear in log λ."""
    last, earlier = steps[-1], steps[max(len(steps) - 3, 0)]
    point = last.point_for(objective)
    if earlier is last:
        return point[:, None].repeat(len(lambdas), axis=1)
    ahead = np.log(lambdas / last.lambda_) / np.log(last.lambda_ / earlier.lambda_)
    start = point[:, None] + np.outer(point - earlier.point_for(objective), np.minimum(ahead, 8))
    n_free = objective.problem.n_free
    start[n_free:] *= start[n_free:] * point[n_free:, None] > 0  # stop at zero
    return start
