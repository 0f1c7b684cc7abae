"""The L1 paths of several problems, sharing each pass over X.

Each round fits a batch of λ on a small working set of features, then checks the whole batch
against all of X in one pass: the batch screening of Qian et al. (2020). A step counts only once
it has passed, and the same pass tells which features the next batch will need.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, Protocol

import numpy as np

from spatialising._lanes import LANES
from spatialising._threads import parallel_map

from .newton import Solution, minimise, refit, STATS
from .objective import Objective, Problem
from .quadratic import Penalty

import os
GRID_RATIO = float(os.environ.get("GR",0.9))
_WIDEST_STEP = 0.7  # wider gaps in a given grid are bridged, for warm starts and screening
_MAX_OFFSET = 30
CAP=int(os.environ.get("CAP",64)); THR=float(os.environ.get("THR",.8))


@dataclass(frozen=True)
class Step:
    """The solution at one λ. `point` belongs to `objective`."""

    lambda_: float
    objective: Objective
    point: np.ndarray
    loss: float
    converged: bool
    criterion: float

    @property
    def active(self) -> np.ndarray:
        """Which of the objective's features are not zero."""
        return self.point[self.objective.problem.n_free :] != 0

    def point_for(self, objective: Objective) -> np.ndarray:
        """The same model as a point of another objective, whose features are sorted."""
        n_free, active = objective.problem.n_free, self.active
        point = np.zeros(objective.size)
        point[:n_free] = self.point[:n_free]
        features, values = self.objective.features[active], self.point[n_free:][active]
        point[n_free:][np.isin(objective.features, features)] = values[
            np.isin(features, objective.features)
        ]
        return point


class Judge(Protocol):
    """Scores the steps of one path. It first sees the model without features."""

    def score(self, objective: Objective, solution: Solution) -> np.ndarray:
        """A criterion for each lane; lower is better."""

    def has_seen_enough(self, steps: Sequence[Step]) -> bool:
        """Whether an open-ended path can stop."""


class _Block(NamedTuple):
    """Up to `LANES` steps that await their check."""

    steps: list[Step]
    objective: Objective
    solution: Solution
    precision: type[np.floating]


class Path:
    """One problem's path: its checked `steps`, and the `pull` of each feature at the `best` one.

    `weights` multiply λ for each column of X; an infinite one keeps the column out. `lambdas`
    must fall, and `None` asks for a geometric grid that runs until the judge has seen enough.
    """

    def __init__(
        self,
        problem: Problem,
        weights: np.ndarray,
        lambdas: np.ndarray | None,
        judge: Judge,
        tol: float,
    ) -> None:
        self.problem, self.steps = problem, list[Step]()
        self.best: Step | None = None
        self.pull = np.empty(0)  # the negative gradient, in units of λ · weight
        self._weights = np.tile(weights, problem.response.n_outputs)
        self._asked, self._judge, self._tol = lambdas, judge, tol
        self._upcoming = np.empty(0)
        self._trail: list[Step] = []  # with the steps that only bridge gaps
        self._blocks: list[_Block] = []
        self._drafts: dict[float, Step] = {}  # failed their check, but make good starts
        self._working = np.empty(0, np.intp)
        self._seen: list[tuple[float, np.ndarray]] = []  # recent λ, and the gradient there
        self._violators = np.empty(0, np.intp)

    @property
    def fraction_done(self) -> float:
        """A guess, for progress bars."""
        left = len(self._upcoming)
        return len(self._trail) / (len(self._trail) + min(left, 3 * LANES))

    def _start(self) -> None:
        objective = Objective(self.problem, np.empty(0, np.intp))
        nothing = np.zeros((objective.size, LANES))
        start = nothing.copy()
        start[: objective.shared_index] = self.problem.response.intercepts()[:, None]
        solution = refit(objective, start, Penalty(nothing, *objective.bounds()), self._tol)
        self._record(objective, solution, np.array([np.inf]), np.array([1e-3 * self._tol**0]))

    def _choose_features(self) -> np.ndarray:
        """Set the working set for the next batch, and return its columns of X."""
        store = self.problem.store
        end = self._batch()[-1]
        (before, old), (latest, new) = self._seen[0], self._seen[-1]
        # Between changes of the active set, gradients are nearly linear in λ.
        slope = (new - old) / (latest - before) if latest < before else 0
        outlook = np.maximum(abs(new + slope * min(end - latest, 0)) / end, abs(new) / latest)
        last = self._trail[-1]
        kept = [step.objective.features[step.active] for step in (last, *self._drafts.values())]
        kept = np.unique(np.concatenate([*kept, self._violators]))
        outlook[kept] = 0
        likely = np.flatnonzero(outlook > THR)
        room = len(self._batch()) // 16 * CAP + CAP//2 + 2 * len(kept)
        likely = likely[np.argsort(-outlook[likely], kind="stable")[:room]]
        self._working = np.sort(_without_twins(kept, likely, new, store))
        return self._working % store.matrix.shape[1]

    def _batch(self) -> np.ndarray:
        return self._upcoming[: 2 * LANES if self.problem.store.matrix.in_memory else 4 * LANES]

    def _fit_batch(self) -> None:
        objective = Objective(self.problem, self._working)
        weights = np.zeros(objective.size)
        weights[self.problem.n_free :] = self._weights[self._working]
        trail, batch = list(self._trail), self._batch()
        for first in range(0, len(batch), LANES):
            lambdas = batch[first : first + LANES]
            padded = np.pad(lambdas, (0, LANES - len(lambdas)), "edge")
            start = _extrapolate(trail, objective, padded)
            for lane, lambda_ in enumerate(padded):
                if lambda_ in self._drafts:
                    start[:, lane] = self._drafts[lambda_].point_for(objective)
            penalty = Penalty(np.outer(weights / objective.scale, padded), *objective.bounds())
            tolerance = self._tol * padded
            measure = _in_given_units(objective, weights)
            solution = minimise(objective, start, penalty, lambda _: tolerance, measure)  # noqa: B023
            trail += self._record(objective, solution, lambdas, tolerance)
            if self._asked is None and self._ends_within(trail, len(lambdas)):
                break

    def _ends_within(self, trail: list[Step], count: int) -> bool:
        lengths = range(len(trail) - count + 1, len(trail) + 1)
        return any(self._judge.has_seen_enough(trail[:length]) for length in lengths)

    def _record(
        self, objective: Objective, solution: Solution, lambdas: np.ndarray, tolerance: np.ndarray
    ) -> list[Step]:
        scores = self._judge.score(objective, solution)
        facts = solution.loss.tolist(), solution.converged.tolist(), scores.tolist()
        lanes = zip(lambdas.tolist(), solution.points.T.copy(), *facts, strict=False)
        steps = [Step(lambda_, objective, *rest) for lambda_, *rest in lanes]
        precision = objective.precision((tolerance / np.maximum(solution.loss, 1e-30)).min())
        self._blocks.append(_Block(steps, objective, solution, precision))
        return steps

    def _check(self, block: _Block, products: np.ndarray) -> None:
        """Accept a block's steps up to the first that a feature outside the working set refutes."""
        store, n_outputs = self.problem.store, self.problem.response.n_outputs
        mean = store.matrix.moments.mean * self.problem.fit_intercept
        drift = block.solution.gradient[:n_outputs].T * self.problem.fit_intercept
        for step, product, intercepts in zip(block.steps, products, drift, strict=False):
            if self._trail and not len(self._upcoming):
                return
            gradient = (product / store.n_rows - intercepts[:, None] * mean).ravel() / self._weights
            if not self._trail:
                self._begin(step, gradient)
                continue
            outside = abs(gradient) > step.lambda_ * (1 + self._tol)
            outside[self._working] = False
            self._seen = [*self._seen[-4:], (step.lambda_, gradient)]
            if self._drafts or outside.any():
                if not self._drafts:
                    self._violators = np.flatnonzero(outside)
                    worst = np.argsort(-abs(gradient[self._violators]), kind="stable")
                    self._violators = self._violators[worst[: CAP + len(self._working)]]
                    STATS["fail"] = STATS.get("fail",0)+1
                self._drafts[step.lambda_] = step
            else:
                self._accept(step, gradient)

    def _begin(self, null: Step, gradient: np.ndarray) -> None:
        top = max(float(abs(gradient).max(initial=0)), 1e-12)
        if self._asked is None:
            self._upcoming = top * GRID_RATIO ** np.arange(300)
        else:
            self._upcoming = _bridge(self._asked, top)
        self._seen = [(top, gradient)]
        while len(self._upcoming) and self._upcoming[0] >= top:
            self._accept(Step(**vars(null) | {"lambda_": float(self._upcoming[0])}), gradient)

    def _accept(self, step: Step, gradient: np.ndarray) -> None:
        self._trail.append(step)
        self._upcoming = self._upcoming[1:]
        if self._asked is None or step.lambda_ in self._asked:
            self.steps.append(step)
            if self.best is None or step.criterion < self.best.criterion:
                self.best, self.pull = step, -gradient / step.lambda_
        if self._asked is None and self._judge.has_seen_enough(self.steps):
            self._upcoming = self._upcoming[:0]


def follow(paths: Sequence[Path], progress: Callable[[float], None] | None = None) -> None:
    """Fit `paths`, whose problems share one store, to their ends."""
    store, running = paths[0].problem.store, list(paths)
    parallel_map(Path._start, running)
    while True:
        _check_all(running)
        if progress is not None:
            progress(float(np.mean([path.fraction_done for path in paths])))
        if not (running := [path for path in running if len(path._upcoming)]):
            return
        store.fetch(np.concatenate(parallel_map(Path._choose_features, running)))
        parallel_map(Path._fit_batch, running)


def _check_all(paths: Sequence[Path]) -> None:
    matrix = paths[0].problem.store.matrix
    waiting = [(path, block) for path in paths for block in path._blocks]
    for path in paths:
        path._blocks, path._drafts, path._violators = [], {}, np.empty(0, np.intp)
    n_outputs = paths[0].problem.response.n_outputs
    width = max(len(block.steps) for _, block in waiting)
    width = LANES if width > 1 else 1
    size = max(1, matrix.lanes_per_pass // (width * n_outputs))
    for first in range(0, len(waiting), size):
        group = waiting[first : first + size]

        def slopes(rows: slice) -> Iterator[np.ndarray]:
            for _, block in group:  # noqa: B023
                yield from block.objective.slopes(block.solution.points, block.precision, rows)[..., :width]

        STATS["lanes"] = STATS.get("lanes",0)+len(group) * n_outputs * width; STATS["passes"] = STATS.get("passes",0)+1
        dtype = np.result_type(*(block.precision for _, block in group))
        products = matrix.transpose_dot(slopes, len(group) * n_outputs * width, dtype)
        products = products.reshape(len(group), n_outputs, width, -1).swapaxes(1, 2)
        for (path, block), product in zip(group, products, strict=True):
            path._check(block, product)


def _bridge(lambdas: np.ndarray, top: float) -> np.ndarray:
    """`lambdas` and `top`, with enough between them that no step below `top` is a wide one."""
    grid = np.unique([top, *lambdas])[::-1]
    below = grid[grid <= top]
    counts = np.ceil(np.log(below[1:] / below[:-1]) / np.log(_WIDEST_STEP)).astype(int)
    gaps = zip(below[:-1], below[1:], counts + 1, strict=True)
    return np.unique(np.concatenate([grid, *(np.geomspace(*gap) for gap in gaps if gap[2] > 2)]))[::-1]


def _extrapolate(trail: Sequence[Step], objective: Objective, lambdas: np.ndarray) -> np.ndarray:
    """Starting points: coefficients are nearly linear in log λ."""
    last, earlier = trail[-1], trail[max(len(trail) - 3, 0)]
    point = last.point_for(objective)
    if earlier is last:
        return point[:, None].repeat(LANES, axis=1)
    before = earlier.point_for(objective)
    ahead = np.log(lambdas / last.lambda_) / np.log(last.lambda_ / earlier.lambda_)
    start = point[:, None] + np.outer(point - before, np.minimum(ahead, 8))
    n_free = objective.problem.n_free
    start[n_free:] *= start[n_free:] * point[n_free:, None] > 0
    return start


def _in_given_units(objective: Objective, weights: np.ndarray):
    """The worst violation for uncentred columns, per unit of weight."""
    units = (objective.scale / np.where(weights > 0, weights, 1))[:, None]
    offset = np.clip(objective.offset, -_MAX_OFFSET, _MAX_OFFSET)[:, None]

    def worst(penalty: Penalty, points: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return (penalty.violation(points, gradient + offset * gradient[objective.intercept_of]) * units).max(axis=0)

    return worst


def _without_twins(kept, likely, gradient, store) -> np.ndarray:
    """`kept` and `likely`, less copies of one column, which would split its coefficient."""
    features = np.concatenate([kept, likely])
    moments, genes = store.matrix.moments, features % store.matrix.shape[1]
    shape = moments.sd[genes] / moments.weight[genes] + features // store.matrix.shape[1]
    size = np.log(abs(gradient[features]) + 1e-30)
    first = np.unique(shape.round(5) + 1j * size.round(4), return_index=True)[1]
    return np.union1d(kept, features[first])
