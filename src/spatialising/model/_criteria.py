"""BIC and EBIC along a path, and when to stop looking."""

from collections.abc import Sequence

import numpy as np

from spatialising._solver.newton import Solution
from spatialising._solver.objective import Objective
from spatialising._solver.path import Step

from ._refit import refit_supports

CRITERIA = ("bic", "ebic")
MARGIN = 8


class Criterion:
    """The judge of one path. Steps with more than `max_genes` genes score infinity."""

    def __init__(self, name: str, n_cells: int, n_genes: int, max_genes: int | None = None) -> None:
        self._name, self._n_cells = name, n_cells
        self._max_genes = np.inf if max_genes is None else max_genes
        self._cost = np.log(n_cells) + (np.log(max(n_genes, 1)) if name == "ebic" else 0)
        self._dispersion: float | None = None

    def deviance(self, loss: np.ndarray | float) -> np.ndarray:
        return 2 * self._n_cells * np.asarray(loss) / self._dispersion

    def score(self, objective: Objective, solution: Solution) -> np.ndarray:
        problem, loss = objective.problem, solution.loss
        if self._dispersion is None:  # fixed without genes: one that moves lets in decoys
            predictors = objective.predictors(solution.points[:, 0])
            self._dispersion = problem.response.dispersion(predictors)
        active = solution.points[problem.n_free :] != 0
        if self._name == "ebic" and active.any():
            loss = refit_supports(objective, solution.points).loss
        outputs = objective.features // problem.store.matrix.shape[1]
        most = [np.bincount(outputs[lane]).max(initial=0) for lane in active.T]
        scores = self.deviance(loss) + active.sum(axis=0) * self._cost
        return np.where(np.array(most) <= self._max_genes, scores, np.inf)

    def has_seen_enough(self, steps: Sequence[Step]) -> bool:
        scores = np.array([step.criterion for step in steps])
        deviance = self.deviance([step.loss for step in steps])
        best = int(scores.argmin())
        turned = len(steps) - best > 4 and scores[-2:].min() > scores[best] + MARGIN * self._cost
        separated = deviance[-1] < max(1e-3 * deviance[0], 1)
        exhausted = len(steps) > 4 and deviance[-5] - deviance[-1] < 0.5
        return bool(turned or separated or exhausted)
