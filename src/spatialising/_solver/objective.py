"""The mean loss of one problem as a function of a few parameters, eight points at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from spatialising._matrix import ColumnStore
from spatialising._runtime.compile import kernel
from spatialising._runtime.lanes import LANES, aligned_zeros, fill_lanes, load, store
from spatialising._runtime.threads import parallel_map

from .losses import Response

_MANY_CATEGORIES = 32  # quasi-Newton updates can make up for a rough Hessian of fewer
_SPAN_ENTRIES = 2**20  # enough work to be worth a task
_SPAN_ROWS = 2**15  # few enough for their predictors to stay in the cache


@dataclass(frozen=True)
class Problem:
    """Labels, and the unpenalised columns of `store` that explain them.

    Each output has an intercept and a coefficient for each of `covariates`. Output c also has the
    column ``shared[c]``, and all of those take one coefficient. A *feature* is column j of X in
    output c, numbered ``c * d + j``. `sides` has an entry for each: +1 or −1 keeps its coefficient
    to that side of 0, and 0 leaves it out. Without `sides` all features are free.
    """

    store: ColumnStore
    response: Response
    shared: np.ndarray
    shared_bounds: tuple[float, float] = (-np.inf, np.inf)
    covariates: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))
    fit_intercept: bool = True
    sides: np.ndarray | None = None

    @property
    def n_free(self) -> int:
        return self.response.n_outputs * (1 + len(self.covariates)) + 1

    @property
    def has_many_categories(self) -> bool:
        """Whether the covariates are many and sparse, as the indicators of fields of view are."""
        count, entries = len(self.covariates), self.store.n_entries[self.covariates].sum()
        return count >= _MANY_CATEGORIES and entries <= count * self.store.n_rows / 4


class Objective:
    """A problem on some fetched features.

    A *point* lists the intercepts, the shared coefficient, the covariates' coefficients (output by
    output) and the features', all for centred and scaled columns. Arrays of points are
    (parameters, `LANES`). Each product of a parameter and a stored column is a *term*.
    """

    def __init__(self, problem: Problem, features: np.ndarray) -> None:
        store, n_outputs = problem.store, problem.response.n_outputs
        self.problem, self.features = problem, features
        self.size = problem.n_free + len(features)
        self.shared_index = n_outputs

        each = np.arange(n_outputs)
        feature_outputs, genes = np.divmod(features, store.matrix.shape[1])
        column = np.concatenate(
            [0 * each, problem.shared, *[problem.covariates] * n_outputs, store.number[genes]]
        )
        output = np.concatenate([each, each, each.repeat(len(problem.covariates)), feature_outputs])
        parameter = np.concatenate(
            [each, 0 * each + n_outputs, np.arange(n_outputs + 1, self.size)]
        )
        order = np.argsort(output, kind="stable")
        self._column, self._output, self._parameter = column[order], output[order], parameter[order]
        self._first = np.searchsorted(self._output, each)  # each output's intercept
        self._terms = list(map(slice, self._first, [*self._first[1:], len(order)]))

        self._n_terms = np.bincount(parameter)
        self.scale = self._by_parameter(store.scale[self._column])
        self.variance = (self._by_parameter(store.sd[self._column]) / self.scale) ** 2
        self._mean = store.mean[self._column] * problem.fit_intercept
        self._term_scale = self.scale[self._parameter]
        self.offset = self._by_parameter(self._mean) / self.scale  # each mean, in scaled units
        self.intercept_of = self._by_parameter(self._output).astype(np.intp)
        self.n_entries = int(store.n_entries[self._column].sum())
        n_spans = max(self.n_entries // _SPAN_ENTRIES, -(-store.n_rows // _SPAN_ROWS))
        self.spans = store.spans(n_spans)

    def bounds(self) -> np.ndarray:
        """The problem's lower and upper bounds, as (2, parameters, 1)."""
        problem, index = self.problem, self.shared_index
        lower, upper = bounds = np.full((2, self.size), np.inf) * [[-1], [1]]
        bounds[:, index] = np.multiply(problem.shared_bounds, self.scale[index])
        if not problem.fit_intercept:
            bounds[:, :index] = 0
        if problem.sides is not None:
            sides = problem.sides[self.features]
            lower[problem.n_free :][sides >= 0] = upper[problem.n_free :][sides <= 0] = 0
        return bounds[:, :, None]

    def coefficients(self, point: np.ndarray) -> np.ndarray:
        """One point, in the units of the columns as they are stored."""
        coefficients = point / self.scale
        coefficients[: self.shared_index] = self._expand(point[:, None])[self._first, 0]
        return coefficients

    def adjusters(self) -> np.ndarray:
        """For each output, the parameters of its intercept and its covariates."""
        index, n_free = self.shared_index, self.problem.n_free
        return np.column_stack([np.arange(index), np.arange(index + 1, n_free).reshape(index, -1)])

    def flat_directions(self) -> np.ndarray:
        """Moving one column's coefficient in every output changes no probability: 0/1 rows."""
        own = self._parameter != self.shared_index
        columns, counts = np.unique(self._column[own], return_counts=True)
        column_of = np.full(self.size, -1)
        column_of[self._parameter[own]] = self._column[own]
        return columns[counts == max(len(self._terms), 2), None] == column_of

    def evaluate(self, points: np.ndarray, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
        """The mean loss and its gradient, in one sweep over the columns."""
        parts = parallel_map(partial(self._sweep, self._expand(points).astype(dtype)), self.spans)
        loss, raw = (reduce(np.add, part) for part in zip(*parts, strict=True))
        n = self.problem.store.n_rows
        return loss / n, self._contract(raw) / n

    def gradient(self, point: np.ndarray) -> np.ndarray:
        """That of the mean loss, at one point."""
        return self.evaluate(fill_lanes(point[:, None]), self.precision())[1][:, 0]

    def scores_dot(self, slopes: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """S @ `directions`, where S holds each row's gradient. `slopes` are (outputs, rows)."""
        coef = self._expand(directions).astype(slopes.dtype)
        out = aligned_zeros((slopes.shape[1], LANES), slopes.dtype)

        def fill(span: slice) -> None:
            for slope, change in zip(slopes[:, span], self._predict(coef, span), strict=True):
                _add_scaled(slope, change, out[span])

        parallel_map(fill, self.spans)
        return out

    def slopes(self, points: np.ndarray, dtype: Any, rows: slice) -> np.ndarray:
        """The derivative of each row's loss in its predictors, as (outputs, rows, `LANES`)."""
        span = self.problem.store.cover(rows)
        slopes = self._predict(self._expand(points).astype(dtype), span)
        self.problem.response.to_slopes(slopes, span)
        return slopes[:, rows.start - span.start : rows.stop - span.start]

    def predictors(self, point: np.ndarray) -> np.ndarray:
        """η at one point, as (outputs, rows)."""
        coef = self._expand(fill_lanes(point[:, None])).astype(self.precision())
        parts = parallel_map(lambda span: self._predict(coef, span)[:, :, 0].copy(), self.spans)
        return np.concatenate(parts, axis=1)

    def precision(self, accuracy: float = 1e-3) -> type[np.floating]:
        """The precision that gets the gradient right to `accuracy`, relative to the loss."""
        return np.float32 if accuracy > self._single_rounding else np.float64

    def design(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each output, its parameters and their scaled columns, as (parameters, rows)."""
        for terms in self._terms:
            standard = self._mean[terms], self._term_scale[terms]
            columns = self.problem.store.dense(self._column[terms], rows, *standard)
            yield self._parameter[terms], columns

    def _sweep(self, coef: np.ndarray, span: slice) -> tuple[np.ndarray, np.ndarray]:
        slopes = self._predict(coef, span)
        loss = self.problem.response.to_slopes(slopes, span)
        return loss, self._transpose_dot(slopes, span)

    def _transpose_dot(self, by_output: np.ndarray, span: slice) -> np.ndarray:
        products = np.zeros((len(self._column), LANES))
        for terms, right in zip(self._terms, by_output, strict=True):
            self.problem.store.transpose_dot(self._column[terms], span, right, products[terms])
        return products

    def _predict(self, coef: np.ndarray, span: slice) -> np.ndarray:
        predictors = aligned_zeros((len(self._terms), span.stop - span.start, LANES), coef.dtype)
        for terms, out in zip(self._terms, predictors, strict=True):
            self.problem.store.dot(self._column[terms], span, coef[terms], out)
        return predictors

    def _expand(self, points: np.ndarray) -> np.ndarray:
        """Each term's coefficient for its column as stored."""
        coef = points[self._parameter] / self._term_scale[:, None]
        coef[self._first] -= np.add.reduceat(self._mean[:, None] * coef, self._first)
        return coef

    def _contract(self, products: np.ndarray) -> np.ndarray:
        """The transpose of `_expand`: from products with the stored columns to the parameters'."""
        centred = products - self._mean[:, None] * products[self._first][self._output]
        summed = np.empty((self.size, LANES))
        summed[self._parameter] = centred
        summed[self.shared_index] = centred[self._first + 1].sum(axis=0)  # its term in each output
        return summed / self.scale[:, None]

    def _by_parameter(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._parameter, values) / self._n_terms

    @cached_property
    def _single_rounding(self) -> float:
        store = self.problem.store
        # Centring cancels digits: in each column used, and less harmfully in the check of the rest.
        offset = max(abs(self.offset).max(), store.matrix.moments.largest_offset / 30)
        noise = 4e-7 + 2e-5 / store.n_rows**0.5  # the latter averages out over rows
        return noise * max(1, offset / 8) if offset < 30 and store.is_in_single_range else np.inf


@kernel
def _add_scaled(factors: np.ndarray, lanes: np.ndarray, out: np.ndarray) -> None:
    """``out += factors[:, None] * lanes``, which NumPy is slow at for so short a row."""
    for i in range(len(factors)):
        store(out, i, load(out, i, LANES) + factors[i] * load(lanes, i, LANES))
