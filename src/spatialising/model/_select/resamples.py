"""The lasso on eight resamples at once, one in each of the solver's lanes.

The solver spends its lanes on eight penalties for the same cells and graph. Here they differ in
cells and graph instead, which two stand-ins hide from it: one for the labels, one for the store.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from spatialising._matrix import ColumnStore
from spatialising._runtime.compile import kernel
from spatialising._runtime.lanes import LANES
from spatialising._runtime.threads import parallel_map
from spatialising._solver.losses import Response
from spatialising._solver.newton import lasso
from spatialising._solver.objective import Objective, Problem
from spatialising._solver.path import LassoPath
from spatialising._solver.screening import Screen

# At this margin a cell's loss and slope, about e⁻²⁴, vanish beside single precision's rounding.
_SURE = 12.0
_LIKELY = 0.7  # of the pull that lets a feature in, on all cells


class Resamples:
    """`LANES` halves of the cells: the columns of `inside`, which hold these `shares` of them.

    `whole` is the finished fit to all cells, from which they start. Their `problems` differ from
    its own only in the shared columns. Each half has its own penalty in `lambdas`.
    """

    def __init__(
        self,
        whole: LassoPath,
        problems: Sequence[Problem],
        inside: np.ndarray,
        shares: np.ndarray,
        lambdas: np.ndarray,
        weights: np.ndarray,
        tol: float,
    ) -> None:
        base = problems[0]
        store = _StoreByLane(base.store, np.array([problem.shared for problem in problems]).T)
        response = _ResponseByLane(base.response, inside)
        self._problem = replace(base, store=cast(Any, store), response=cast(Any, response))
        # The solver divides the doubled loss by all cells, which makes it 2 · share of the mean.
        self._lambdas, self._tol = 2 * shares * lambdas, tol
        self._weights = np.tile(weights, base.response.n_outputs)
        self._screen = Screen(base)
        self._screen.observe(1, whole.feature_scores)
        self._held = whole.best.features
        point, n_free = whole.best.point[:, None], base.n_free
        self._points = np.vstack([point[:n_free], point[n_free:][whole.best.active]])
        self._due = self._screen.violators(abs(whole.feature_scores) - _LIKELY, self._held)

    @property
    def converged(self) -> np.ndarray:
        return self._solution.converged

    @property
    def features(self) -> np.ndarray:
        """Those that are not zero in some lane."""
        return self._held[self._points[self._problem.n_free :].any(axis=1)]

    def selected(self, lane: int) -> np.ndarray:
        """The features that are not zero in a lane."""
        return self._held[self._points[self._problem.n_free :, lane] != 0]

    def _fit(self) -> None:
        features, n_free = np.union1d(self._held, self._due), self._problem.n_free
        self._objective = Objective(self._problem, features)
        start = np.zeros((self._objective.size, LANES))
        start[np.r_[:n_free, n_free + features.searchsorted(self._held)]] = self._points
        weights = self._weights[features]
        self._solution = lasso(self._objective, start, weights, self._lambdas, self._tol)
        self._held, self._points = features, self._solution.points

    def _check(self, products: np.ndarray) -> None:
        """Find the features outside the working set that belong in some lane's solution."""
        store = self._problem.store
        drifts = self._solution.gradient[: len(products), :, None]  # of the intercepts
        gradient = products / store.n_rows - drifts * store.matrix.moments.mean
        pull = (abs(gradient) / self._lambdas[:, None]).max(axis=1).ravel() / self._weights
        self._screen.observe(1, pull)
        self._due = self._screen.violators(pull - 1 - self._tol, self._held)


def solve(jobs: Sequence[Resamples]) -> None:
    """Fit `jobs`, which share a store and each pass over X. Working sets only grow, so it ends."""
    while jobs:
        store, n_outputs = jobs[0]._problem.store, jobs[0]._problem.response.n_outputs
        features = np.concatenate([np.append(job._held, job._due) for job in jobs])
        store.fetch(features % store.matrix.shape[1])
        parallel_map(Resamples._fit, jobs)
        size = max(1, store.matrix.lanes_per_pass // (LANES * n_outputs))
        for first in range(0, len(jobs), size):
            batch = jobs[first : first + size]
            dtype = np.result_type(*(job._solution.precision for job in batch))
            n_lanes = len(batch) * n_outputs * LANES
            products = store.matrix.transpose_dot(partial(_slopes, batch), n_lanes, dtype)
            products = products.reshape(len(batch), n_outputs, LANES, -1)
            for job, product in zip(batch, products, strict=True):
                job._check(product)
        jobs = [job for job in jobs if len(job._due)]


def _slopes(jobs: Sequence[Resamples], rows: slice) -> Iterator[np.ndarray]:
    for job in jobs:
        yield from job._objective.slopes(job._points, job._solution.precision, rows)


@dataclass(frozen=True)
class _ResponseByLane:
    """Counts the cells inside a lane twice, so that all cells' curvature serves every half."""

    response: Response
    inside: np.ndarray

    def __getattr__(self, name: str) -> Any:
        return getattr(self.response, name)

    def to_slopes(self, predictors: np.ndarray, rows: slice) -> np.ndarray:
        _leave_out(predictors, self.response.labels[rows].astype(np.int32), self.inside[rows])
        loss = self.response.to_slopes(predictors, rows)
        predictors *= 2
        return 2 * loss


@kernel
def _leave_out(predictors: np.ndarray, labels: np.ndarray, inside: np.ndarray) -> None:
    """Predict the labels of the cells outside a lane so surely that they have no say."""
    for output in range(len(predictors)):
        for i in range(len(labels)):
            sure = _SURE * (labels[i] if len(predictors) == 1 else labels[i] == output)
            for lane in range(LANES):
                value = predictors[output, i, lane]
                predictors[output, i, lane] = value if inside[i, lane] else sure


class _StoreByLane:
    """Stands each lane's own shared column in for that of the first lane."""

    def __init__(self, store: ColumnStore, shared: np.ndarray) -> None:
        self._store, self._stand_ins = store, {}
        for by_lane in shared:
            columns = np.unique(by_lane)
            self._stand_ins[by_lane[0]] = columns, columns[:, None] == by_lane

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def dot(self, columns: np.ndarray, span: slice, coef: np.ndarray, out: np.ndarray) -> None:
        stand_ins, in_lane = self._stand_ins[columns[1]]  # it follows the intercept
        coef = np.concatenate([coef[:1], coef[1] * in_lane, coef[2:]])
        self._store.dot(np.concatenate([columns[:1], stand_ins, columns[2:]]), span, coef, out)

    def transpose_dot(
        self, columns: np.ndarray, span: slice, right: np.ndarray, out: np.ndarray
    ) -> None:
        stand_ins, in_lane = self._stand_ins[columns[1]]
        columns, end = np.concatenate([columns[:1], stand_ins, columns[2:]]), 1 + len(stand_ins)
        products = np.zeros((len(columns), LANES))
        self._store.transpose_dot(columns, span, right, products)
        out[0] += products[0]
        out[1] += (products[1:end] * in_lane).sum(axis=0)
        out[2:] += products[end:]
