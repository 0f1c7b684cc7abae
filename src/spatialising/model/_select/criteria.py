"""The criterion that chooses λ: the deviance plus a price for each gene. And when to stop."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spatialising._solver.newton import Solution
from spatialising._solver.objective import Objective
from spatialising._solver.steps import Step

from .refit import refit_supports
from .settings import Settings

_CLEAR_TURN = 40  # times log N above the best, times the steps since
_LAST_RESORT = 1e15  # above any deviance


class Criterion:
    """Scores the steps of one path. Steps with more than `max_genes` genes score infinity."""

    def __init__(self, settings: Settings, n_cells: int, n_genes: int) -> None:
        self._settings, self._n_cells = settings, n_cells
        self._least_price = np.log(n_cells * (max(n_genes, 1) if self._refits else 1))

    def begin(self, null: Step) -> None:
        # The dispersion is fixed without genes: one that moves along the path lets in decoys.
        response, self._values = null.objective.problem.response, dict[Step, Any]()
        self._dispersion = response.dispersion(null.objective.predictors(null.point))
        # A share of the deviance keeps lists from growing with N. Potts has that of K / 2 pairs.
        deviance = self.deviance(null.loss) * 2 / max(response.n_outputs, 2)
        self._price = max(self._least_price, self._settings.min_gain * deviance)

    def deviance(self, loss: Sequence[float] | np.ndarray | float) -> np.ndarray:
        return 2 * self._n_cells * np.asarray(loss) / self._dispersion

    def loss(self, objective: Objective, solution: Solution) -> np.ndarray:
        if self._refits and solution.points[objective.problem.n_free :].any():
            return refit_supports(objective, solution.points).loss
        return solution.loss

    def values(self, steps: Sequence[Step]) -> np.ndarray:
        """The criterion of each step."""
        for step in steps:
            if step not in self._values:
                value = self.deviance(step.criterion_loss) + len(step.features) * self._price
                is_allowed = _most_genes(step) <= (self._settings.max_genes or np.inf)
                self._values[step] = value if is_allowed else np.inf
        return np.array([self._values[step] for step in steps])

    def scores(self, steps: Sequence[Step]) -> np.ndarray:
        """The same, but where a test has said that the genes differ, the empty model comes last."""
        is_empty = np.array([not len(step.features) for step in steps])
        return self.values(steps) + _LAST_RESORT * (is_empty & self._settings.drop_smooth)

    def has_seen_enough(self, steps: Sequence[Step]) -> bool:
        scores, deviance = self.scores(steps), self.deviance([step.loss for step in steps])
        best = int(scores.argmin())
        rise, since = scores[-2:].min() - scores[best], len(steps) - 1 - best
        turned = rise > max(_CLEAR_TURN / max(since, 1), _CLEAR_TURN / 5) * self._price
        separated = deviance[-1] < max(1e-3 * deviance[0], 1)
        exhausted = len(steps) > 4 and deviance[-5] - deviance[-1] < 0.5
        return bool(turned or separated or exhausted)

    @property
    def _refits(self) -> bool:
        return self._settings.criterion == "ebic"


def _most_genes(step: Step) -> int:
    """In any one output."""
    outputs = step.features // step.objective.problem.store.matrix.shape[1]
    return int(np.bincount(outputs).max(initial=0))
