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

GRID_RATIO = 0.9
_WIDEST_STEP = 0.7  # wider gaps in a given grid are bridged, for warm starts and screening
_BATCH = 4 * LANES
_NEWCOMERS_A_STEP = 6
_SPENT = 0.6  # once this share of the likely have joined, the forecast has run out
_STEPS_PAST_BEST = 3
_NEAR = 2  # times λ: past the best, a feature with less pull cannot pay for itself
_NO_FEATURES = np.empty(0, np.intp)


class Judge(Protocol):
    """Scores the steps of one path."""

    def begin(self, null: Step) -> None:
        """See the model without features, at the smallest λ that gives it."""

    def loss(self, objective: Objective, solution: Solution) -> np.ndarray:
        """The loss by which to judge each lane."""

    def scores(self, steps: Sequence[Step]) -> np.ndarray:
        """Lower is better. A step's score does not depend on later steps."""

    def has_seen_enough(self, steps: Sequence[Step]) -> bool:
        """Whether an open-ended path can stop."""


class _Block(NamedTuple):
    """Up to `LANES` steps that await their check."""

    steps: list[Step]
    solution: Solution

    def slopes(self, rows: slice) -> np.ndarray:
        return self.steps[0].objective.slopes(self.solution.points, self.solution.precision, rows)


class Path:
    """One problem's path: its checked `steps`, and the `pull` of each feature at the `best` one.

    `weights` multiply λ for each column of X; an infinite one keeps the column out. `lambdas`
    must fall, and `None` asks for a geometric grid that runs until the judge has seen enough.
    """

    best: Step
    pull: np.ndarray  # the negative gradient, in units of λ · weight

    def __init__(
        self,
        problem: Problem,
        weights: np.ndarray,
        lambdas: np.ndarray | None,
        judge: Judge,
        tol: float,
    ) -> None:
        self.problem, self.steps = problem, list[Step]()
        self._weights = np.tile(weights, problem.response.n_outputs)
        self._asked, self.judge, self._tol = lambdas, judge, tol
        self._screen = Screen(problem.store.matrix.moments)
        self._upcoming = self._batch = np.empty(0)
        self._trail: list[Step] = []  # with the steps that only bridge gaps
        self._blocks: list[_Block] = []
        self._drafts: dict[float, Step] = {}  # failed their check, but make good starts
        self._working = self._due = _NO_FEATURES  # those due have refuted a step
        self._likely = _NO_FEATURES
        self._all_near = True  # no draft lacks a feature with a strong pull
        self._working_from = 0  # the length of the trail when the working set was chosen

    @property
    def fraction_done(self) -> float:
        """A guess, for progress bars."""
        return len(self._trail) / (len(self._trail) + min(len(self._upcoming), 3 * LANES))

    @property
    def _seen(self) -> list[Step]:
        return [*self._trail, *self._drafts.values()]

    @property
    def _is_past_best(self) -> bool:
        """A given grid never is: it has to be fitted to its end."""
        seen = self._seen
        return self._asked is None and bool(self.judge.scores(seen).argmin() < len(seen) - 1)

    def _fit_null(self) -> None:
        objective = Objective(self.problem, _NO_FEATURES)
        nothing = np.zeros((objective.size, LANES))
        start = nothing.copy()
        start[: objective.shared_index] = self.problem.response.intercepts()[:, None]
        solution = refit(objective, start, Penalty(nothing, *objective.bounds()), self._tol)
        self._record(objective, solution, np.array([np.inf]))

    def _choose_features(self) -> tuple[np.ndarray, np.ndarray]:
        """The features that the next batch needs, and those that it may, the likeliest first."""
        kept = [step.features for step in (self._trail[-1], *self._drafts.values())]
        if self._working_from == len(self._trail):  # no progress: only grow, so that it ends
            kept.append(self._working)
        self._working = np.unique(np.concatenate([*kept, self._due]))
        self._working_from = len(self._trail)
        self._batch = lambdas = self._upcoming[:_BATCH]
        room = len(self._working) * (1 if self._asked is None else 2)  # a given grid cannot stop
        if self._is_past_best:
            # The path ends soon, and further down it would meet only noise.
            lambdas, room = lambdas[: len(self._drafts) + _STEPS_PAST_BEST], 0
            self._batch = self._batch[: -(-len(lambdas) // LANES) * LANES]
        room += _NEWCOMERS_A_STEP * len(lambdas)
        self._likely = self._screen.likely(lambdas, self._working, room)
        return self._working, self._likely

    def _fit_batch(self) -> None:
        number = self.problem.store.number
        likely = self._likely[number[self._likely % len(number)] >= 0]
        kept, trail, batch = self._working, list(self._trail), self._batch
        for first in range(0, len(batch), LANES):
            lambdas = batch[first : first + LANES]
            self._working = np.union1d(kept, self._screen.expected(likely, lambdas[-1]))
            objective = Objective(self.problem, self._working)
            padded = np.append(lambdas, lambdas[-1:].repeat(LANES - len(lambdas)))
            start = extrapolate(trail, objective, padded)
            for lane, lambda_ in enumerate(padded):
                if lambda_ in self._drafts:
                    start[:, lane] = self._drafts[lambda_].point_for(objective)
            solution = lasso(objective, start, self._weights[self._working], padded, self._tol)
            for step in self._record(objective, solution, lambdas):
                trail.append(step)
                if self._asked is None and self.judge.has_seen_enough(trail):
                    return
            if np.isin(likely, trail[-1].features).sum() > _SPENT * max(len(likely), 8 * LANES):
                return  # further steps would need features that are not here

    def _record(self, objective: Objective, solution: Solution, lambdas: np.ndarray) -> list[Step]:
        judged, is_held = self.judge.loss(objective, solution), _is_held(objective, solution)
        facts = (fact.tolist() for fact in (solution.loss, judged, is_held, solution.converged))
        lanes = zip(lambdas.tolist(), solution.points.T.copy(), *facts, strict=False)
        steps = [Step(lambda_, objective, *rest) for lambda_, *rest in lanes]
        self._blocks.append(_Block(steps, solution))
        return steps

    def _check(self, block: _Block, products: np.ndarray) -> None:
        """Accept a block's steps up to the first that a feature outside the working set refutes."""
        store, n_outputs = self.problem.store, self.problem.response.n_outputs
        mean = store.matrix.moments.mean * self.problem.fit_intercept
        offset = mean / self._weights.reshape(n_outputs, -1)
        drifts = block.solution.gradient[:n_outputs].T[:, :, None]  # of the intercepts
        for step, product, drift in zip(block.steps, products, drifts, strict=False):
            gradient = (product / store.n_rows - drift * mean).ravel() / self._weights
            if not self._trail:
                self._begin(step, gradient)
            elif len(self._upcoming):
                self._screen.observe(step.lambda_, gradient)
                if not self._drafts:
                    pull = np.maximum(abs(gradient), abs(uncentre(gradient, offset, drift)))
                    limit = step.lambda_ * (1 + 0.95 * self._tol)
                    self._due = self._screen.refuting(pull - limit, step.objective.features)
                if len(self._due):
                    self._keep_draft(step, gradient)
                else:
                    self._accept(step, gradient)

    def _keep_draft(self, step: Step, gradient: np.ndarray) -> None:
        """Drafts that lack only weak features can show that the path is over without mending."""
        self._drafts[step.lambda_] = step
        self._all_near &= bool(abs(gradient).max() < _NEAR * step.lambda_)
        if self._asked is None and self._all_near:
            is_past_best = self.judge.scores(self._seen).argmin() < len(self._trail) - 1
            if is_past_best and self.judge.has_seen_enough(self._seen):
                self._upcoming = self._upcoming[:0]

    def _begin(self, null: Step, gradient: np.ndarray) -> None:
        top = max(float(abs(gradient).max(initial=0)), 1e-9)
        # Only now is it known how exact the model without features has to be.
        start = null.point[:, None].repeat(LANES, axis=1)
        exact = lasso(null.objective, start, np.empty(0), np.full(LANES, top), self._tol)
        if exact.converged[0] and not np.array_equal(exact.points[:, 0], null.point):
            self._record(null.objective, exact, np.array([np.inf]))  # to be checked anew
            return
        null = replace(null, converged=bool(exact.converged[0]))
        given = self._asked
        self._upcoming = (
            top * GRID_RATIO ** np.arange(300) if given is None else _bridge(given, top)
        )
        self.judge.begin(replace(null, lambda_=top))
        self._screen.observe(top, gradient)
        while len(self._upcoming) and self._upcoming[0] >= top:
            self._accept(replace(null, lambda_=float(self._upcoming[0])), gradient)

    def _accept(self, step: Step, gradient: np.ndarray) -> None:
        self._trail.append(step)
        self._upcoming = self._upcoming[1:]
        if copies := 1 if self._asked is None else np.count_nonzero(self._asked == step.lambda_):
            self.steps += [step] * copies
            if self.steps[self.judge.scores(self.steps).argmin()] is step:
                self.best, self.pull = step, -gradient / step.lambda_
        if self._asked is None and self.judge.has_seen_enough(self.steps):
            self._upcoming = self._upcoming[:0]


def follow(paths: Sequence[Path], progress: Callable[[float], None] | None = None) -> None:
    """Fit `paths`, which share a store, to their ends. It gains their best steps' columns."""
    store = paths[0].problem.store
    found, d = store.fetched, len(store.number)
    parallel_map(Path._fit_null, paths)
    while True:
        while waiting := [path for path in paths if path._blocks]:
            _check_all(waiting)
        if progress is not None:
            progress(float(np.mean([path.fraction_done for path in paths])))
        lasting = np.concatenate([found, *(path.best.features % d for path in paths if path.steps)])
        if not (running := [path for path in paths if len(path._upcoming)]):
            store.keep_only(lasting)
            return
        needed, likely = zip(*parallel_map(Path._choose_features, running), strict=True)
        ranks = np.concatenate([np.arange(len(features)) for features in likely])
        in_turns = np.concatenate(likely)[ranks.argsort(kind="stable")]
        columns = np.concatenate([lasting, *needed]) % d
        ending = any(path._is_past_best for path in running)
        held = affordable(store, columns, in_turns % d, ending)
        store.keep_only(held)
        store.fetch(held)
        parallel_map(Path._fit_batch, running)


def _check_all(paths: Sequence[Path]) -> None:
    """Check every waiting block, in as few passes as memory allows."""
    problem = paths[0].problem
    waiting = [(path, block) for path in paths for block in path._blocks]
    for path in paths:
        path._blocks, path._drafts, path._due, path._all_near = [], {}, _NO_FEATURES, True
    width = LANES if any(len(block.steps) > 1 for _, block in waiting) else 1
    size = max(1, problem.store.matrix.lanes_per_pass // (width * problem.response.n_outputs))
    for first in range(0, len(waiting), size):
        _check_in_one_pass(waiting[first : first + size], width)


def _check_in_one_pass(waiting: Sequence[tuple[Path, _Block]], width: int) -> None:
    owners, blocks = zip(*waiting, strict=True)
    matrix, n_outputs = owners[0].problem.store.matrix, owners[0].problem.response.n_outputs
    dtype = np.result_type(*(block.solution.precision for block in blocks))
    n_lanes = len(blocks) * n_outputs * width
    products = matrix.transpose_dot(partial(_slopes, blocks, width), n_lanes, dtype)
    products = products.reshape(len(blocks), n_outputs, width, -1).swapaxes(1, 2)
    for path, block, product in zip(owners, blocks, products, strict=True):
        path._check(block, product)


def _slopes(blocks: Sequence[_Block], width: int, rows: slice) -> Iterator[np.ndarray]:
    for block in blocks:
        yield from block.slopes(rows)[..., :width]


def _is_held(objective: Objective, solution: Solution) -> np.ndarray:
    index = objective.shared_index
    low, high = (bound[index] for bound in objective.bounds())
    shared = solution.points[index]
    is_at_bound = (low < high) & ((shared <= low) | (shared >= high))
    return is_at_bound & (shared * solution.gradient[index] < 0)


def _bridge(lambdas: np.ndarray, top: float) -> np.ndarray:
    """`lambdas` and `top`, with enough between them that no step below `top` is a wide one."""
    grid = np.unique([top, *lambdas])[::-1]
    below = grid[grid <= top]
    counts = np.ceil(np.log(below[1:] / below[:-1]) / np.log(_WIDEST_STEP)).astype(int)
    gaps = zip(below[:-1], below[1:], counts + 1, strict=True)
    bridges = [np.geomspace(high, low, count) for high, low, count in gaps if count > 2]
    return np.unique(np.concatenate([grid, *bridges]))[::-1]
