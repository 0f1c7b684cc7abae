"""The columns that the solver is working on, held in memory for all its problems to share."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from spatialising._runtime.lanes import LANES

from . import kernels
from .kernels import TILE
from .matrix import Matrix, Piece


class ColumnStore:
    """A CSC matrix whose columns come and go. Each is known by the number that it got on coming.

    Each has a `mean` and a `scale`. Column 0 is all ones. Change nothing while a product runs.
    """

    def __init__(self, matrix: Matrix, dtype: Any = np.float32) -> None:
        self.matrix = matrix
        self.n_rows = matrix.shape[0]
        self.number = np.full(matrix.shape[1], -1)  # of each column of X, while it is held
        self.mean, self.scale, self.sd = np.empty((3, 0))
        self.n_entries = np.empty(0, np.int64)
        self._edges = np.append(np.arange(0, self.n_rows, TILE), self.n_rows).astype(np.int32)
        self._bounds = np.empty((0, len(self._edges)), np.uint64)
        self._indices = np.empty(0, np.uint16)
        self._values = np.empty(0, np.promote_types(dtype, matrix.dtype))
        self.add(np.ones((self.n_rows, 1)))
        self.mean[0] = 0  # the intercept does the centring

    def fetch(self, columns: np.ndarray) -> None:
        """Bring in any of these columns of X that are missing, in one pass."""
        moments = self.matrix.moments
        missing = np.unique(columns[self.number[columns] < 0])
        if len(missing):
            summary = moments.mean[missing], moments.weight[missing], moments.sd[missing]
            pieces, n_entries = self.matrix.pieces(missing), moments.n_entries[missing]
            self.number[missing] = self._append(pieces, n_entries, *summary)

    @property
    def fetched(self) -> np.ndarray:
        """The columns of X that are held."""
        return np.flatnonzero(self.number >= 0)

    @cached_property
    def is_in_single_range(self) -> bool:
        """Whether X's products and coefficients stay far from the ends of single precision."""
        spread = self.matrix.moments.weight
        return bool((abs(np.log10(spread[spread > 0])) < 15).all())

    def keep_only(self, columns: np.ndarray) -> None:
        """Give back the memory of all other columns of X. Those that stay keep their numbers."""
        if not len(leaving := np.setdiff1d(self.fetched, columns)):
            return
        self._bounds[self.number[leaving]], self.number[leaving] = 0, -1
        starts, stops = self._bounds[:, 0].astype(np.int64), self._bounds[:, -1].astype(np.int64)
        pointers = np.append(0, stops - starts).cumsum()
        moving = np.flatnonzero((stops > starts) & (pointers[:-1] < starts)).tolist()
        for array in self._indices, self._values:
            for j in moving:
                array[pointers[j] : pointers[j + 1]] = array[starts[j] : stops[j]]
            array.resize(pointers[-1], refcheck=False)
        self._bounds -= self._bounds[:, :1].copy()
        self._bounds += pointers[:-1, None].astype(np.uint64)

    def add(self, columns: Any) -> np.ndarray:
        """Store further columns, dense or sparse, and return their numbers."""
        if sparse.issparse(columns):
            stored = sparse.csc_array(columns, dtype=np.float64, copy=True)
            stored.sum_duplicates()
            mean = stored.mean(axis=0)
            sd = np.sqrt(np.maximum(stored.power(2).mean(axis=0) - mean**2, 0))
        else:
            n, count = columns.shape
            index = sparse.get_index_dtype(maxval=n * count)  # as in X, to share its kernel
            rows = np.tile(np.arange(n, dtype=index), count)
            pointers = n * np.arange(count + 1, dtype=index)
            stored = sparse.csc_array((columns.T.ravel(), rows, pointers), shape=(n, count))
            mean, sd = columns.mean(axis=0), columns.std(axis=0)
        return self._append([(0, slice(None), stored)], np.diff(stored.indptr), mean, sd, sd)

    def spans(self, count: int) -> list[slice]:
        """About `count` stretches of whole tiles that cover the rows."""
        size = TILE * -(-(len(self._edges) - 1) // count)
        return [slice(a, min(a + size, self.n_rows)) for a in range(0, self.n_rows, size)]

    def cover(self, rows: slice) -> slice:
        """The whole tiles that hold `rows`."""
        return slice(rows.start // TILE * TILE, min(-(-rows.stop // TILE) * TILE, self.n_rows))

    def dot(self, columns: np.ndarray, span: slice, coef: np.ndarray, out: np.ndarray) -> None:
        """Add ``store[span, columns] @ coef`` to `out`, in lanes."""
        kernels.scatter(LANES)(*self._runs(columns, span), coef, out)

    def transpose_dot(
        self, columns: np.ndarray, span: slice, right: np.ndarray, out: np.ndarray
    ) -> None:
        """Add ``store[span, columns].T @ right`` to `out`, in lanes."""
        kernels.gather(LANES)(*self._runs(columns, span), right, out)

    def dense(
        self, columns: np.ndarray, rows: np.ndarray, mean: np.ndarray, scale: np.ndarray
    ) -> np.ndarray:
        """``((store[rows, columns] − mean) / scale).T`` in single precision, for sorted `rows`."""
        span = self.cover(slice(rows[0], rows[-1] + 1))
        place = np.full(span.stop - span.start, len(rows), np.uint32)
        place[rows - span.start] = np.arange(len(rows))
        out = np.empty((len(columns), len(rows) + 1), np.float32)  # the last takes the unwanted
        kernels.densify(*self._runs(columns, span), place, mean, 1 / scale, out)
        return out[:, :-1]

    def to_csr(self, columns: np.ndarray) -> sparse.csr_array:
        """A copy of some columns, stored by rows."""
        bounds = self._bounds[columns].astype(np.int64)
        places = np.concatenate([np.arange(first, last) for first, last in bounds[:, [0, -1]]])
        tops = np.tile(self._edges[:-1], len(columns)).repeat(np.diff(bounds).ravel())
        pointers = np.append(0, self.n_entries[columns].cumsum())
        entries = self._values[places].astype(np.float64), tops + self._indices[places], pointers
        return sparse.csc_array(entries, shape=(self.n_rows, len(columns))).tocsr()

    def _runs(self, columns: np.ndarray, span: slice) -> tuple[np.ndarray, ...]:
        tiles = slice(span.start // TILE, -(-span.stop // TILE) + 1)
        return self._bounds[columns, tiles], self._indices, self._values

    def _append(
        self,
        pieces: Iterable[Piece],
        n_entries: np.ndarray,
        mean: np.ndarray,
        scale: np.ndarray,
        sd: np.ndarray,
    ) -> np.ndarray:
        """Each piece goes straight to its place, so the new columns are never held twice."""
        pointers = np.append(len(self._values), n_entries).cumsum()
        for array in self._indices, self._values:
            array.resize(pointers[-1], refcheck=False)
        bounds = np.zeros((len(mean), len(self._edges)), np.uint64)
        bounds[:, 0], filled = pointers[:-1], pointers[:-1].copy()
        for top, columns, piece in pieces:
            places = filled[columns].copy()
            filled[columns] += np.diff(piece.indptr)
            if (filled > pointers[1:]).any():
                break
            entries = piece.indptr, piece.indices, piece.data.astype(self._values.dtype, copy=False)
            held = self._indices, self._values
            kernels.deposit(*entries, top, places, bounds[columns, 1:], *held)
        if not np.array_equal(filled, pointers[1:]):
            raise ValueError("The expression changed while it was being fitted.")
        self._bounds = np.vstack([self._bounds, bounds.cumsum(axis=1)])
        self.n_entries = np.append(self.n_entries, n_entries)
        self.mean = np.append(self.mean, mean)
        self.scale = np.append(self.scale, np.where(scale > 0, scale, 1))
        self.sd = np.append(self.sd, np.where(scale > 0, sd, 1))
        return np.arange(len(self.mean) - len(mean), len(self.mean))
