"""The L1 paths of several problems, sharing each pass over X.

Each round fits a batch of λ on a small working set of features, then checks the whole batch
against all of X in one pass: the batch screening of Qian et al. (2020). A step counts only once
it has passed, and the same pass tells which features the next batch will need.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from spatialising._runtime.lanes import LANES
from spatialising._runtime.threads import parallel_map

from .newton import Solution, lasso, refit, uncentre
from .objective import Objective, Problem
from .quadratic import Penalty
from .screening import Screen, affordable
from .steps import Step, extrapolate

_GRID_RATIO = 0.9
_MAX_STEPS = 300  # by then λ is lost in rounding
_WIDEST_STEP = 0.7  # wider gaps in a given grid are bridged, for warm starts and screening
_BATCH = 4 * LANES
_NEWCOMERS_A_STEP = 6
_SPENT = 0.6  # once this share of the likely have joined, the forecast has run out
_STEPS_PAST_BEST = 3
_NEAR = 2  # times λ: past the best, a feature with a smaller gradient cannot pay for itself
_NO_FEATURES = np.empty(0, np.intp)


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


class _Unchecked(NamedTuple):
    """Up to `LANES` steps that await their check."""

    steps: list[Step]
    solution: Solution

    def slopes(self, rows: slice) -> np.ndarray:
        return self.steps[0].objective.slopes(self.solution.points, self.solution.precision, rows)


class LassoPath:
    """One problem's path: its checked `steps`, and the `feature_scores` at the `best` one.

    `weights` multiply λ for each column of X; an infinite one keeps the column out. `lambdas`
    must fall, and `None` asks for a geometric grid that runs until the criterion has seen enough.
    """

    best: Step
    feature_scores: np.ndarray  # the negative gradient in units of λ · weight, even if left out

    def __init__(
        self,
        problem: Problem,
        weights: np.ndarray,
        lambdas: np.ndarray | None,
        criterion: SelectionRule,
        tol: float,
    ) -> None:
        self.problem, self.steps = problem, list[Step]()
        self._weights = np.tile(weights, problem.response.n_outputs)
        self._asked, self.criterion, self._tol = lambdas, criterion, tol
        self._screen = Screen(problem)
        self._upcoming = self._batch = np.empty(0)
        self._accepted: list[Step] = []  # with the steps that only bridge gaps
        self._unchecked: list[_Unchecked] = []
        self._rejected: dict[float, Step] = {}  # failed their check, but make good starts
        self._working = self._violators = _NO_FEATURES
        self._likely = _NO_FEATURES
        self._all_near = True  # no rejected step lacks a feature with a steep gradient
        self._working_from = 0  # how many steps were accepted when the working set was chosen

    @property
    def fraction_done(self) -> float:
        """A guess, for progress bars."""
        return len(self._accepted) / (len(self._accepted) + min(len(self._upcoming), 3 * LANES))

    @property
    def _seen(self) -> list[Step]:
        return [*self._accepted, *self._rejected.values()]

    @property
    def _is_past_best(self) -> bool:
        """A given grid never is: it has to be fitted to its end."""
        seen = self._seen
        return self._asked is None and bool(self.criterion.scores(seen).argmin() < len(seen) - 1)

    def _fit_null(self) -> None:
        objective = Objective(self.problem, _NO_FEATURES)
        nothing = np.zeros((objective.size, LANES))
        start = nothing.copy()
        start[: objective.shared_index] = self.problem.response.intercepts()[:, None]
        solution = refit(objective, start, Penalty(nothing, *objective.bounds()), self._tol)
        self._record(objective, solution, np.array([np.inf]))

    def _choose_features(self) -> tuple[np.ndarray, np.ndarray]:
        """The features that the next batch needs, and those that it may, the likeliest first."""
        kept = [step.features for step in (self._accepted[-1], *self._rejected.values())]
        if self._working_from == len(self._accepted):  # no progress: only grow, so that it ends
            kept.append(self._working)
        self._working = np.unique(np.concatenate([*kept, self._violators]))
        self._working_from = len(self._accepted)
        self._batch = lambdas = self._upcoming[:_BATCH]
        room = len(self._working) * (1 if self._asked is None else 2)  # a given grid cannot stop
        if self._is_past_best:
            # The path ends soon, and further down it would meet only noise.
            lambdas, room = lambdas[: len(self._rejected) + _STEPS_PAST_BEST], 0
            self._batch = self._batch[: -(-len(lambdas) // LANES) * LANES]
        room += _NEWCOMERS_A_STEP * len(lambdas)
        self._likely = self._screen.likely(lambdas, self._working, room)
        return self._working, self._likely

    def _fit_batch(self) -> None:
        number = self.problem.store.number
        likely = self._likely[number[self._likely % len(number)] >= 0]
        kept, steps, batch = self._working, list(self._accepted), self._batch
        for first in range(0, len(batch), LANES):
            lambdas = batch[first : first + LANES]
            self._working = np.union1d(kept, self._screen.expected(likely, lambdas[-1]))
            objective = Objective(self.problem, self._working)
            padded = np.append(lambdas, lambdas[-1:].repeat(LANES - len(lambdas)))
            start = extrapolate(steps, objective, padded)
            for lane, lambda_ in enumerate(padded):
                if lambda_ in self._rejected:
                    start[:, lane] = self._rejected[lambda_].point_for(objective)
            solution = lasso(objective, start, self._weights[self._working], padded, self._tol)
            for step in self._record(objective, solution, lambdas):
                steps.append(step)
                if self._asked is None and self.criterion.has_seen_enough(steps):
                    return
            if np.isin(likely, steps[-1].features).sum() > _SPENT * max(len(likely), 8 * LANES):
                return  # further steps would need features that are not here

    def _record(self, objective: Objective, solution: Solution, lambdas: np.ndarray) -> list[Step]:
        scored = self.criterion.loss(objective, solution)
        facts = (fact.tolist() for fact in (solution.loss, scored, solution.converged))
        lanes = zip(lambdas.tolist(), solution.points.T.copy(), *facts, strict=False)
        steps = [Step(lambda_, objective, *rest) for lambda_, *rest in lanes]
        self._unchecked.append(_Unchecked(steps, solution))
        return steps

    def _check(self, fit: _Unchecked, products: np.ndarray) -> None:
        """Accept steps up to the first that needs a feature from outside its working set."""
        store, n_outputs = self.problem.store, self.problem.response.n_outputs
        mean = store.matrix.moments.mean * self.problem.fit_intercept
        offset = mean / self._weights.reshape(n_outputs, -1)
        drifts = fit.solution.gradient[:n_outputs].T[:, :, None]  # of the intercepts
        for step, product, drift in zip(fit.steps, products, drifts, strict=False):
            gradient = (product / store.n_rows - drift * mean).ravel() / self._weights
            if not self._accepted:
                self._begin(step, gradient)
            elif len(self._upcoming):
                self._screen.observe(step.lambda_, gradient)
                if not self._rejected:
                    both = gradient, uncentre(gradient, offset, drift)
                    steepness = np.maximum(*map(self.problem.steepness, both))
                    limit = step.lambda_ * (1 + 0.95 * self._tol)
                    self._violators = self._screen.violators(
                        steepness - limit, step.objective.features
                    )
                if len(self._violators):
                    self._reject(step, gradient)
                else:
                    self._accept(step, gradient)

    def _reject(self, step: Step, gradient: np.ndarray) -> None:
        """Steps that lack only weak features can show that the path is over without mending."""
        self._rejected[step.lambda_] = step
        self._all_near &= bool(self.problem.steepness(gradient).max() < _NEAR * step.lambda_)
        if self._asked is None and self._all_near:
            is_past_best = self.criterion.scores(self._seen).argmin() < len(self._accepted) - 1
            if is_past_best and self.criterion.has_seen_enough(self._seen):
                self._upcoming = self._upcoming[:0]

    def _begin(self, null: Step, gradient: np.ndarray) -> None:
        top = float(self.problem.steepness(gradient).max(initial=0))
        is_final = top == 0  # no feature can enter at any λ, so any will do as a unit
        top = max(float(abs(gradient).max(initial=0)) if is_final else top, 1e-9)
        # Only now is it known how exact the model without features has to be.
        start = null.point[:, None].repeat(LANES, axis=1)
        exact = lasso(null.objective, start, np.empty(0), np.full(LANES, top), self._tol)
        if exact.converged[0] and not np.array_equal(exact.points[:, 0], null.point):
            self._record(null.objective, exact, np.array([np.inf]))  # to be checked anew
            return
        null = replace(null, converged=bool(exact.converged[0]))
        if self._asked is None:
            self._upcoming = top * _GRID_RATIO ** np.arange(1 if is_final else _MAX_STEPS)
        else:
            self._upcoming = _bridge(self._asked, top)
        self.criterion.begin(replace(null, lambda_=top))
        self._screen.observe(top, gradient)
        while len(self._upcoming) and (is_final or self._upcoming[0] >= top):
            self._accept(replace(null, lambda_=float(self._upcoming[0])), gradient)

    def _accept(self, step: Step, gradient: np.ndarray) -> None:
        self._accepted.append(step)
        self._upcoming = self._upcoming[1:]
        if copies := 1 if self._asked is None else np.count_nonzero(self._asked == step.lambda_):
            self.steps += [step] * copies
            if self.steps[self.criterion.scores(self.steps).argmin()] is step:
                self.best, self.feature_scores = step, -gradient / step.lambda_
        if self._asked is None and self.criterion.has_seen_enough(self.steps):
            self._upcoming = self._upcoming[:0]


def follow(paths: Sequence[LassoPath], progress: Callable[[float], None] | None = None) -> None:
    """Fit `paths`, which share a store, to their ends. It gains their best steps' columns."""
    store = paths[0].problem.store
    found, d = store.fetched, len(store.number)
    parallel_map(LassoPath._fit_null, paths)
    while True:
        while waiting := [path for path in paths if path._unchecked]:
            _check_all(waiting)
        if progress is not None:
            progress(float(np.mean([path.fraction_done for path in paths])))
        lasting = np.concatenate([found, *(path.best.features % d for path in paths if path.steps)])
        if not (running := [path for path in paths if len(path._upcoming)]):
            store.keep_only(lasting)
            return
        needed, likely = zip(*parallel_map(LassoPath._choose_features, running), strict=True)
        ranks = np.concatenate([np.arange(len(features)) for features in likely])
        in_turns = np.concatenate(likely)[ranks.argsort(kind="stable")]
        columns = np.concatenate([lasting, *needed]) % d
        ending = any(path._is_past_best for path in running)
        columns = affordable(store, columns, in_turns % d, ending)
        store.keep_only(columns)
        store.fetch(columns)
        parallel_map(LassoPath._fit_batch, running)


def _check_all(paths: Sequence[LassoPath]) -> None:
    """Check every waiting step, in as few passes as memory allows."""
    problem = paths[0].problem
    waiting = [(path, fit) for path in paths for fit in path._unchecked]
    for path in paths:
        path._unchecked, path._rejected, path._violators, path._all_near = (
            [],
            {},
            _NO_FEATURES,
            True,
        )
    width = LANES if any(len(fit.steps) > 1 for _, fit in waiting) else 1
    size = max(1, problem.store.matrix.lanes_per_pass // (width * problem.response.n_outputs))
    for first in range(0, len(waiting), size):
        _check_in_one_pass(waiting[first : first + size], width)


def _check_in_one_pass(waiting: Sequence[tuple[LassoPath, _Unchecked]], width: int) -> None:
    owners, fits = zip(*waiting, strict=True)
    matrix, n_outputs = owners[0].problem.store.matrix, owners[0].problem.response.n_outputs
    dtype = np.result_type(*(fit.solution.precision for fit in fits))
    n_lanes = len(fits) * n_outputs * width
    products = matrix.transpose_dot(partial(_slopes, fits, width), n_lanes, dtype)
    products = products.reshape(len(fits), n_outputs, width, -1).swapaxes(1, 2)
    for path, fit, product in zip(owners, fits, products, strict=True):
        path._check(fit, product)


def _slopes(fits: Sequence[_Unchecked], width: int, rows: slice) -> Iterator[np.ndarray]:
    for fit in fits:
        yield from fit.slopes(rows)[..., :width]


def _bridge(lambdas: np.ndarray, top: float) -> np.ndarray:
    """`lambdas` and `top`, with enough between them that no step below `top` is a wide one."""
    grid = np.unique([top, *lambdas])[::-1]
    below = grid[grid <= top]
    counts = np.ceil(np.log(below[1:] / below[:-1]) / np.log(_WIDEST_STEP)).astype(int)
    gaps = zip(below[:-1], below[1:], counts + 1, strict=True)
    bridges = [np.geomspace(high, low, count) for high, low, count in gaps if count > 2]
    return np.unique(np.concatenate([grid, *bridges]))[::-1]
