"""The L1 path of a problem, a batch of λ at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from spatialising._runtime.lanes import LANES

from .newton import Solution, lasso, refit
from .objective import Objective, Problem
from .steps import Step, extrapolate
from .working_sets import NO_FEATURES, Fitted, Job, gradients_in_x, solve

_GRID_RATIO = 0.9
_LOWEST = 1e-12  # of the largest λ: a smaller penalty is lost in rounding
_WIDEST_STEP = 0.7  # wider gaps in a given grid are bridged, for warm starts and screening
_BATCH = 4 * LANES
_NEWCOMERS_A_STEP = 6
_SPENT = 0.6  # once this share of the likely have joined, the forecast has run out
_STEPS_PAST_BEST = 3
_NEAR = 2  # times λ: past the best, a feature with a smaller gradient cannot pay for itself


class SelectionRule(Protocol):
    """Scores the steps of one path."""

    def begin(self, null: Step) -> None:
        """See the model without features, at the smallest λ that gives it."""

    def loss(self, objective: Objective, solution: Solution) -> np.ndarray:
        """The loss by which to score each lane."""

    def scores(self, steps: Sequence[Step]) -> np.ndarray:
        """Lower is better. A step's score does not depend on later steps."""

    def has_seen_enough(self, steps: Sequence[Step]) -> bool:
        """Whether an open-ended path can stop."""


class LassoPath(Job):
    """One problem's path: its checked `steps`, of which `criterion` finds the `best`.

    `lambdas` must fall, and `None` asks for a geometric grid that runs until the criterion has
    seen enough.
    """

    max_lambda: float  # the smallest that selects nothing
    best: Step
    best_gradient: np.ndarray
    feature_scores: np.ndarray  # see `follow`

    def __init__(
        self,
        problem: Problem,
        weights: np.ndarray,
        lambdas: np.ndarray | None,
        criterion: SelectionRule,
        tol: float,
    ) -> None:
        super().__init__(problem, weights, tol)
        self.steps, self.criterion, self._asked = list[Step](), criterion, lambdas
        self._upcoming = self._batch = np.array([np.inf])
        self._accepted: list[Step] = []  # with the steps that only bridge gaps
        self._rejected: dict[float, Step] = {}  # failed their check, but make good starts
        self._working = self._violators = self._likely = NO_FEATURES
        self._all_near = True  # no rejected step lacks a feature with a steep gradient
        self._working_from = 0  # how many steps were accepted when the working set was chosen

    @property
    def work_left(self) -> float:
        ahead = min(len(self._upcoming), 3 * LANES)
        return ahead / (len(self._accepted) + ahead)

    @property
    def selected(self) -> np.ndarray:
        return self.best.features if self.steps else NO_FEATURES

    @property
    def is_ending(self) -> bool:
        """Whether the best step is behind. A given grid has to be fitted to its end."""
        seen = self._seen
        if self._asked is not None or not seen:
            return False
        return bool(self.criterion.scores(seen).argmin() < len(seen) - 1)

    def choose_features(self) -> tuple[np.ndarray, np.ndarray]:
        if not self._accepted:
            return NO_FEATURES, NO_FEATURES
        kept = [step.features for step in (self._accepted[-1], *self._rejected.values())]
        if self._working_from == len(self._accepted):  # no progress: only grow, so that it ends
            kept.append(self._working)
        self._working = np.unique(np.concatenate([*kept, self._violators]))
        self._working_from = len(self._accepted)
        self._batch = lambdas = self._upcoming[:_BATCH]
        room = len(self._working) * (1 if self._asked is None else 2)  # a given grid cannot stop
        if self.is_ending:
            # Further down, the path would meet only noise.
            lambdas, room = lambdas[: len(self._rejected) + _STEPS_PAST_BEST], 0
            self._batch = self._batch[: -(-len(lambdas) // LANES) * LANES]
        room += _NEWCOMERS_A_STEP * len(lambdas)
        self._likely = self._screen.likely(lambdas, self._working, room)
        return self._working, self._likely

    def fit(self) -> None:
        if self._accepted:
            self._fit_batch()
        else:
            self._fit_null()
        self._rejected, self._violators, self._all_near = {}, NO_FEATURES, True

    def check(self, fitted: Fitted, gradients: np.ndarray) -> None:
        """Accept steps up to the first that needs a feature from outside its working set."""
        if not self._accepted:
            self._begin(fitted, gradients[0])
            return
        excess = self._excess(fitted, gradients)
        for lane, (step, gradient) in enumerate(zip(fitted.steps, gradients, strict=True)):
            if not len(self._upcoming):
                return
            self._screen.observe(step.lambda_, gradient)
            if not self._rejected:
                self._violators = self._screen.violators(excess[lane], step.objective.features)
            if len(self._violators):
                self._reject(step, gradient)
            else:
                self._accept(Fitted([step], fitted.solution, lane), gradient)

    @property
    def _seen(self) -> list[Step]:
        return [*self._accepted, *self._rejected.values()]

    def _fit_null(self) -> None:
        objective = Objective(self.problem, NO_FEATURES)
        start = np.zeros((objective.size, 1))
        start[: objective.shared_index, 0] = self.problem.response.intercepts()
        solution = refit(objective, start, objective.bounds(), tol=self.tol)
        self._record(objective, solution, self._upcoming, solution.loss)

    def _fit_batch(self) -> None:
        number = self.problem.store.number
        likely = self._likely[number[self._likely % len(number)] >= 0]
        kept, steps = self._working, list(self._accepted)
        for first in range(0, len(self._batch), LANES):
            lambdas = self._batch[first : first + LANES]
            self._working = np.union1d(kept, self._screen.expected(likely, lambdas[-1]))
            objective = Objective(self.problem, self._working)
            start = extrapolate(steps, objective, lambdas)
            for lane, lambda_ in enumerate(lambdas):
                if lambda_ in self._rejected:
                    start[:, lane] = self._rejected[lambda_].point_for(objective)
            solution = lasso(objective, start, self.weights[self._working], lambdas, self.tol)
            scored = self.criterion.loss(objective, solution)
            for step in self._record(objective, solution, lambdas, scored):
                steps.append(step)
                if self._asked is None and self.criterion.has_seen_enough(steps):
                    return
            if np.isin(likely, steps[-1].features).sum() > _SPENT * max(len(likely), 8 * LANES):
                return  # further steps would need features that are not here

    def _begin(self, fitted: Fitted, gradient: np.ndarray) -> None:
        null, top = fitted.steps[0], float(self._screen.steepness(gradient).max(initial=0))
        if is_final := top == 0:  # no feature can enter, so any λ will do
            top = 1.0 if self._asked is None else self._asked[-1]
        self.max_lambda = top = max(top, 1e-9)
        # Only now is it known how exact the model without features has to be.
        exact = lasso(null.objective, null.point[:, None], np.empty(0), np.array([top]), self.tol)
        if exact.converged[0] and not np.array_equal(exact.points[:, 0], null.point):
            self._record(null.objective, exact, self._upcoming, exact.loss)  # to be checked anew
            return
        null = replace(null, converged=bool(exact.converged[0]))
        if self._asked is None:
            count = 1 if is_final else np.log(_LOWEST) // np.log(_GRID_RATIO)
            self._upcoming = top * _GRID_RATIO ** np.arange(count)
        else:
            self._upcoming = _bridge(np.maximum(self._asked, _LOWEST * top), top)
        self.criterion.begin(replace(null, lambda_=top))
        self._screen.observe(top, gradient)
        while len(self._upcoming) and (is_final or self._upcoming[0] >= top):
            step = replace(null, lambda_=float(self._upcoming[0]))
            self._accept(Fitted([step], fitted.solution), gradient)

    def _accept(self, fitted: Fitted, gradient: np.ndarray) -> None:
        (step,), n_before = fitted.steps, len(self.steps)
        self._accepted.append(step)
        self._upcoming = self._upcoming[1:]
        if self._asked is None:
            self.steps.append(step)
        else:
            served = np.maximum(self._asked, _LOWEST * self.max_lambda) == step.lambda_
            self.steps += [
                step if lambda_ == step.lambda_ else replace(step, lambda_=lambda_, converged=False)
                for lambda_ in self._asked[served].tolist()
            ]
        if len(self.steps) > n_before:
            best = self.criterion.scores(self.steps).argmin()
            if best >= n_before:
                self.best, self.best_gradient, self._best = self.steps[best], gradient, fitted
        if self._asked is None and self.criterion.has_seen_enough(self.steps):
            self._upcoming = self._upcoming[:0]

    def _reject(self, step: Step, gradient: np.ndarray) -> None:
        """Steps that lack only weak features can show that the path is over without mending."""
        self._rejected[step.lambda_] = step
        self._all_near &= bool(self._screen.steepness(gradient).max() < _NEAR * step.lambda_)
        if self._asked is None and self._all_near:
            is_past_best = self.criterion.scores(self._seen).argmin() < len(self._accepted) - 1
            if is_past_best and self.criterion.has_seen_enough(self._seen):
                self._upcoming = self._upcoming[:0]


def follow(paths: Sequence[LassoPath], progress: Callable[[float], None] | None = None) -> None:
    """Solve `paths`, and set their `feature_scores`, for features that were left out too.

    A score is the negative gradient at the best step in units of λ · weight: ±1 if selected.
    """
    solve(paths, progress)
    gradients = gradients_in_x([(path, path._best) for path in paths])
    for path, (gradient,) in zip(paths, gradients, strict=True):
        path.feature_scores = -gradient / path._best.steps[0].lambda_


def _bridge(lambdas: np.ndarray, top: float) -> np.ndarray:
    """`lambdas` and `top`, with enough between them that no step below `top` is a wide one."""
    grid = np.unique([top, *lambdas])[::-1]
    below = grid[grid <= top]
    counts = np.ceil(np.log(below[1:] / below[:-1]) / np.log(_WIDEST_STEP)).astype(int)
    gaps = zip(below[:-1], below[1:], counts + 1, strict=True)
    bridges = [np.geomspace(high, low, count) for high, low, count in gaps if count > 2]
    return np.unique(np.concatenate([grid, *bridges]))[::-1]
