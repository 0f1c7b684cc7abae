"""BIC and EBIC along a path, and when to stop looking."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spatialising._solver.newton import Solution
from spatialising._solver.objective import Objective
from spatialising._solver.steps import Step

from .refit import refit_supports
from .smoothness import Sieve

CRITERIA = ("bic", "ebic")
_CLEAR_TURN = 40  # genes' worth above the best, times the steps since


class Criterion:
    """Scores the steps of one path. Steps with more than `max_genes` genes score infinity.

    Genes that the `sieve` drops do not count towards that limit.
    """

    def __init__(
        self,
        name: str,
        n_cells: int,
        n_genes: int,
        max_genes: int | None = None,
        sieve: Sieve | None = None,
    ) -> None:
        self._name, self._n_cells, self._max_genes = name, n_cells, max_genes
        self._sieve, log_genes = sieve, np.log(max(n_genes, 1))
        self._price = np.log(n_cells) + (log_genes if name == "ebic" else 0)

    def begin(self, null: Step) -> None:
        # The dispersion is fixed without genes: one that moves along the path lets in decoys.
        self._null, response = null, null.objective.problem.response
        self._scores = dict[Step, Any]()
        self._dispersion = response.dispersion(null.objective.predictors(null.point))

    def deviance(self, loss: Sequence[float] | np.ndarray | float) -> np.ndarray:
        return 2 * self._n_cells * np.asarray(loss) / self._dispersion

    def loss(self, objective: Objective, solution: Solution) -> np.ndarray:
        if self._name == "ebic" and solution.points[objective.problem.n_free :].any():
            return refit_supports(objective, solution.points).loss
        return solution.loss

    def scores(self, steps: Sequence[Step]) -> np.ndarray:
        for step in steps:
            if step not in self._scores:
                paid = len(step.features) * self._price
                self._scores[step] = (
                    self.deviance(step.criterion_loss) + paid if self._is_allowed(step) else np.inf
                )
        return np.array([self._scores[step] for step in steps])

    def has_seen_enough(self, steps: Sequence[Step]) -> bool:
        scores, deviance = self.scores(steps), self.deviance([step.loss for step in steps])
        best = int(scores.argmin())
        rise, since = scores[-2:].min() - scores[best], len(steps) - 1 - best
        turned = rise > max(_CLEAR_TURN / max(since, 1), _CLEAR_TURN / 5) * self._price
        separated = deviance[-1] < max(1e-3 * deviance[0], 1)
        exhausted = len(steps) > 4 and deviance[-5] - deviance[-1] < 0.5
        return bool(turned or separated or exhausted)

    def _is_allowed(self, step: Step) -> bool:
        if self._max_genes is None or _most_genes(step) <= self._max_genes:
            return True
        return self._sieve is not None and _most_genes(self._sieve.sift(step)[0]) <= self._max_genes


def _most_genes(step: Step) -> int:
    """In any one output."""
    outputs = step.features // step.objective.problem.store.matrix.shape[1]
    return int(np.bincount(outputs).max(initial=0))
