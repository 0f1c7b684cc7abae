"""The criterion that chooses λ: the deviance plus a price for each gene. And when to stop."""

from collections.abc import Sequence

import numpy as np

from spatialising._solver.newton import Solution
from spatialising._solver.objective import Objective
from spatialising._solver.steps import Step

from .refit import refit_supports
from .settings import Settings

_CLEAR_TURN = 40  # genes' worth above the best, times the steps since
# If the deviance falls in proportion to λ, the rest of the path brings twice the last four steps'.
_RECENT_STEPS, _FALLS_TO_COME = 4, 2
_LAST_RESORT = 1e15  # above any deviance


class Criterion:
    """Scores the steps of one path. Steps with more than `max_genes` genes score infinity."""

    def __init__(self, settings: Settings, n_cells: int, n_genes: int) -> None:
        self._settings, self._n_cells = settings, n_cells
        self._least_price = np.log(n_cells * (max(n_genes, 1) if self._refits else 1))

    def begin(self, null: Step) -> None:
        # The dispersion is fixed without genes: one that moves along the path lets in decoys.
        response, self._scores = null.objective.problem.response, dict[Step, float]()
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
        return np.array([self._value(step) for step in steps])

    def scores(self, steps: Sequence[Step]) -> np.ndarray:
        """The same, but where a test has said that the genes differ, the empty model comes last."""
        for step in steps:
            if step not in self._scores:
                is_last = self._settings.drop_smooth and not len(step.features)
                self._scores[step] = self._value(step) + _LAST_RESORT * is_last
        return np.array([self._scores[step] for step in steps])

    def has_seen_enough(self, steps: Sequence[Step]) -> bool:
        scores = self.scores(steps)
        best, recent = int(scores.argmin()), steps[-1 - _RECENT_STEPS :]
        first, before, now = self.deviance([steps[0].loss, recent[0].loss, recent[-1].loss])
        fall = before - now if len(recent) > _RECENT_STEPS else np.inf
        rise, since = scores[-2:].min() - scores[best], len(steps) - 1 - best
        # What the deviance can still lose is too little to catch up, or to pay for a gene.
        is_settled = _FALLS_TO_COME * fall < (scores[-1] - scores[best] if since else self._price)
        if is_settled and self._settings.min_gain and not self._refits:
            return True
        has_turned = rise > max(_CLEAR_TURN / max(since, 1), _CLEAR_TURN / 5) * self._price
        is_separated = now < max(1e-3 * first, 1)
        return bool(has_turned or is_separated or fall < 0.5)

    def _value(self, step: Step) -> float:
        if self._settings.max_genes and _most_genes(step) > self._settings.max_genes:
            return np.inf
        return float(self.deviance(step.criterion_loss) + len(step.features) * self._price)

    @property
    def _refits(self) -> bool:
        return self._settings.criterion == "ebic"


def _most_genes(step: Step) -> int:
    """In any one output."""
    outputs = step.features // step.objective.problem.store.matrix.shape[1]
    return int(np.bincount(outputs).max(initial=0))
