"""Lasso fits on small working sets of features, which share each pass over X.

Each round fits on the working sets, then checks the fits against all other features: the batch
screening of Qian et al. (2020). A fit counts only once it has passed, and the same check tells
which features the next round will need.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from spatialising._runtime.lanes import LANES
from spatialising._runtime.threads import parallel_map

from .newton import Solution, uncentre
from .objective import Objective, Problem
from .screening import Screen, affordable, are_few
from .steps import Step

NO_FEATURES = np.empty(0, np.intp)


class Fitted(NamedTuple):
    """Some `steps`, which were fitted together in the lanes of `solution` from `first` on."""

    steps: list[Step]
    solution: Solution
    first: int = 0

    def slopes(self, rows: slice, width: int) -> np.ndarray:
        points, precision = self.solution.points, self.solution.precision
        slopes = self.steps[0].objective.slopes(points, precision, rows)
        return slopes[..., self.first : self.first + width]

    @property
    def drifts(self) -> np.ndarray:
        """The gradient of the intercepts, as (steps, outputs)."""
        intercepts = self.solution.gradient[: self.steps[0].objective.shared_index]
        return intercepts.T[self.first : self.first + len(self.steps)]


class Job(ABC):
    """The fits of one problem. `weights` multiply λ for each column of X; infinity keeps it out.

    Gradients are per unit of weight, and have an entry for each of the `candidates`.
    """

    def __init__(self, problem: Problem, weights: np.ndarray, tol: float) -> None:
        self.problem, self.tol = problem, tol
        self.weights = np.tile(weights, problem.response.n_outputs)
        is_allowed = True if problem.sides is None else problem.sides != 0
        self.candidates = np.flatnonzero(np.isfinite(self.weights) & is_allowed)
        self._screen = Screen(problem, self.candidates)
        self._unchecked: list[Fitted] = []

    @property
    @abstractmethod
    def work_left(self) -> float:
        """A guess at the share, for progress bars. It is 0 only once the job has ended."""

    @property
    @abstractmethod
    def selected(self) -> np.ndarray:
        """The features whose columns have to outlast the job."""

    @property
    def is_ending(self) -> bool:
        """Whether further columns would probably be fetched in vain."""
        return False

    @abstractmethod
    def choose_features(self) -> tuple[np.ndarray, np.ndarray]:
        """The features that the next round needs, and those that it may, the likeliest first."""

    @abstractmethod
    def fit(self) -> None:
        """Fit one round, and `_record` the solutions."""

    @abstractmethod
    def check(self, fitted: Fitted, gradients: np.ndarray) -> None:
        """Learn the gradient at each recorded step."""

    def _record(
        self, objective: Objective, solution: Solution, lambdas: np.ndarray, scored: np.ndarray
    ) -> list[Step]:
        facts = (fact.tolist() for fact in (solution.loss, scored, solution.converged))
        lanes = zip(lambdas.tolist(), solution.points.T.copy(), *facts, strict=False)
        steps = [Step(lambda_, objective, *rest) for lambda_, *rest in lanes]
        self._unchecked.append(Fitted(steps, solution))
        return steps

    def _excess(self, fitted: Fitted, gradients: np.ndarray) -> np.ndarray:
        """By how much each candidate would violate optimality at 0, whether centred or not."""
        outputs, offsets = self._offsets
        uncentred = uncentre(gradients, offsets, fitted.drifts[:, outputs])
        steepness = np.maximum(*map(self._screen.steepness, (gradients, uncentred)))
        return steepness - [[step.lambda_ * (1 + 0.95 * self.tol)] for step in fitted.steps]

    @cached_property
    def _offsets(self) -> tuple[np.ndarray, np.ndarray]:
        """Each candidate's output, and its mean per unit of weight."""
        mean = self.problem.store.matrix.moments.mean * self.problem.fit_intercept
        outputs, columns = np.divmod(self.candidates, len(mean))
        return outputs, mean[columns] / self.weights[self.candidates]

    @cached_property
    def _whole(self) -> Objective:
        return Objective(self.problem, self.candidates)

    def _take_unchecked(self) -> list[Fitted]:
        waiting, self._unchecked = self._unchecked, []
        return waiting

    def _check_in_store(self) -> None:
        """Where all candidates are fetched, X is not needed."""
        whole, n_free = self._whole, self.problem.n_free
        units = whole.scale[n_free:] / self.weights[self.candidates]
        while waiting := self._take_unchecked():
            for fitted in waiting:
                points = np.zeros((whole.size, LANES))
                places = n_free + self.candidates.searchsorted(fitted.steps[0].objective.features)
                points[np.append(np.arange(n_free), places)] = fitted.solution.points
                gradient = whole.evaluate(points, fitted.solution.precision)[1]
                self.check(fitted, gradient[n_free:, : len(fitted.steps)].T * units)


def solve(jobs: Sequence[Job], progress: Callable[[float], None] | None = None) -> None:
    """Run `jobs`, which share a store, to their ends. It gains the columns that they select."""
    store = jobs[0].problem.store
    found, d = store.fetched, len(store.number)
    candidates = np.unique(np.concatenate([job.candidates for job in jobs]) % d)
    is_narrowed = all(job.problem.sides is not None for job in jobs)
    if in_store := is_narrowed and are_few(store, candidates):
        store.fetch(found := np.union1d(found, candidates))

    def lasting() -> np.ndarray:
        return np.concatenate([found, *(job.selected % d for job in jobs)])

    while running := [job for job in jobs if job.work_left]:
        if in_store:
            parallel_map(_round_in_store, running)
        else:
            _fetch_for(running, lasting())
            parallel_map(lambda job: job.fit(), running)
            while waiting := [(job, fitted) for job in jobs for fitted in job._take_unchecked()]:
                for (job, fitted), full in zip(waiting, gradients_in_x(waiting), strict=True):
                    job.check(fitted, full[:, job.candidates])
        if progress is not None:
            progress(1 - float(np.mean([job.work_left for job in jobs])))
    store.keep_only(lasting())


def gradients_in_x(fits: Sequence[tuple[Job, Fitted]]) -> Iterator[np.ndarray]:
    """For each fit, (steps, all features), in as few passes over X as memory allows."""
    problem = fits[0][0].problem
    matrix, n_outputs = problem.store.matrix, problem.response.n_outputs
    width = LANES if any(len(fitted.steps) > 1 for _, fitted in fits) else 1
    size = max(1, matrix.lanes_per_pass // (width * n_outputs))
    for first in range(0, len(fits), size):
        jobs, batch = zip(*fits[first : first + size], strict=True)
        dtype = np.result_type(*(fitted.solution.precision for fitted in batch))
        right, n_lanes = partial(_slopes, batch, width), len(batch) * n_outputs * width
        products = matrix.transpose_dot(right, n_lanes, dtype)
        products = products.reshape(len(batch), n_outputs, width, -1).swapaxes(1, 2)
        for job, fitted, product in zip(jobs, batch, products, strict=True):
            count, mean = len(fitted.steps), matrix.moments.mean * job.problem.fit_intercept
            centred = product[:count] / matrix.shape[0] - fitted.drifts[:, :, None] * mean
            yield centred.reshape(count, -1) / job.weights
        del products, product  # or two passes' would be held at once


def _slopes(batch: Sequence[Fitted], width: int, rows: slice) -> Iterator[np.ndarray]:
    for fitted in batch:
        yield from fitted.slopes(rows, width)


def _round_in_store(job: Job) -> None:
    job.choose_features()
    job.fit()
    job._check_in_store()


def _fetch_for(jobs: Sequence[Job], lasting: np.ndarray) -> None:
    store, d = jobs[0].problem.store, len(jobs[0].problem.store.number)
    needed, likely = zip(*parallel_map(lambda job: job.choose_features(), jobs), strict=True)
    ranks = np.concatenate([np.arange(len(features)) for features in likely])
    in_turns = np.concatenate(likely)[ranks.argsort(kind="stable")]
    ending = any(job.is_ending for job in jobs)
    columns = affordable(store, np.concatenate([lasting, *needed]) % d, in_turns % d, ending)
    store.keep_only(columns)
    store.fetch(columns)
