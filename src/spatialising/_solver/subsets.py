"""The lasso on many subsets of the rows, one in each lane."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from spatialising._runtime.lanes import LANES, fill_lanes

from .newton import lasso
from .objective import Objective
from .path import LassoPath
from .steps import Step
from .working_sets import NO_FEATURES, Fitted, Job, solve

_LIKELY = 0.7  # of the gradient that lets a feature in, on all rows


def fit_subsets(
    paths: Sequence[LassoPath],
    subsets: Sequence[np.ndarray],
    lambdas: np.ndarray,
    progress: Callable[[float], None],
) -> Iterator[tuple[int, int, Step]]:
    """Fit each finished path's problem again on `subsets`, which are masks over the rows.

    `lambdas` is paths × subsets, and NaN skips a pair. Each fit comes with its place in that table.
    """
    wanted = [np.flatnonzero(~np.isnan(row)) for row in lambdas]
    most = max(map(len, wanted))

    def row_weights(*chosen: int) -> np.ndarray:
        masks = fill_lanes(np.column_stack([subsets[i] for i in chosen]))
        return masks / masks.mean(axis=0).astype(np.float32)

    for first in range(0, most, LANES):
        shared = cache(row_weights)  # most paths want the same subsets
        turns = {i: row[first : first + LANES] for i, row in enumerate(wanted) if len(row) > first}
        jobs = [_Subsets(paths[i], shared(*turn), lambdas[i, turn]) for i, turn in turns.items()]
        solve(jobs)
        for (index, turn), job in zip(turns.items(), jobs, strict=True):
            for subset, step in zip(turn.tolist(), job.steps, strict=True):
                yield index, subset, step
        progress(min((first + LANES) / most, 1))


class _Subsets(Job):
    """One fit a lane, from the best step of `whole`. The working set only grows, so it ends."""

    def __init__(self, whole: LassoPath, row_weights: np.ndarray, lambdas: np.ndarray) -> None:
        problem, best = whole.problem, whole.best
        response = replace(problem.response, lane_weights=row_weights)
        weights = whole.weights[: len(problem.store.number)]
        super().__init__(replace(problem, response=response), weights, whole.tol)
        self.steps, self._lambdas, self._working = [best], lambdas, best.features
        self._screen.observe(best.lambda_, whole.best_gradient)
        excess = self._screen.steepness(whole.best_gradient) - _LIKELY * best.lambda_
        self._violators, self._is_optimal = self._screen.violators(excess, self._working), False

    @property
    def work_left(self) -> float:
        return float(not self._is_optimal)

    @property
    def selected(self) -> np.ndarray:
        return NO_FEATURES

    def choose_features(self) -> tuple[np.ndarray, np.ndarray]:
        self._working = np.union1d(self._working, self._violators)
        return self._working, NO_FEATURES

    def fit(self) -> None:
        objective = Objective(self.problem, self._working)
        start = np.column_stack([step.point_for(objective) for step in self.steps])
        solution = lasso(objective, start, self.weights[self._working], self._lambdas, self.tol)
        self.steps = self._record(objective, solution, self._lambdas, solution.loss)

    def check(self, fitted: Fitted, gradients: np.ndarray) -> None:
        excess = self._excess(fitted, gradients)
        worst = excess.argmax(axis=0), np.arange(excess.shape[1])
        self._screen.observe(1, gradients[worst])
        self._violators = self._screen.violators(excess[worst], self._working)
        self._is_optimal = not len(self._violators)
