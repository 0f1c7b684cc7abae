"""A piece of X in memory, and what a pass can ask of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from spatialising._runtime.lanes import LANES, aligned_zeros

from . import kernels
from .moments import PowerSums

PASS_WIDTH = 2 * LANES  # a whole cache line for each entry of X
_GROUPS_FOR_BLAS = 4

Indices = np.ndarray | None  # None keeps everything


def as_block(data: Any) -> "Block":
    """Wrap a dense, CSR or CSC matrix without copying it."""
    if not sparse.issparse(data):
        return DenseBlock(np.asarray(data))
    by_rows = data.format == "csr"
    return SparseBlock(*_runs(data), data.shape[by_rows], by_rows)


def float_type(dtype: Any) -> np.dtype:
    """Single precision if that holds every value of `dtype`, else double."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


@dataclass(frozen=True)
class DenseBlock:
    values: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def window(self, rows: slice, columns: slice) -> "DenseBlock":
        return DenseBlock(self.values[rows, columns])

    def take(self, rows: Indices, columns: Indices) -> "DenseBlock":
        values = self.values if rows is None else self.values[rows]
        values = values if columns is None else values.take(columns, axis=1)
        return DenseBlock(values.astype(float_type(values.dtype), copy=False))

    def as_rows(self) -> "SparseBlock":
        """The same as CSR."""
        values = np.ascontiguousarray(self.values)
        pointers, room = np.zeros(len(values) + 1, np.uint64), np.count_nonzero(values != 0) + 1
        indices, kept = np.empty(room, np.uint32), np.empty(room, values.dtype)
        kernels.compress(values, pointers[1:], indices, kept)
        bounds = np.column_stack([pointers[:-1], pointers[1:]])
        return SparseBlock(bounds, indices[:-1], kept[:-1], values.shape[1], True)

    def power_sums(self) -> PowerSums:
        values = np.ascontiguousarray(self.values)
        shift, sums = values[0].astype(np.float64), np.zeros((5, values.shape[1]))
        kernels.dense_power_sums(values, shift, sums)
        n_entries, sums[0] = sums[0].astype(np.int64), len(values)
        return PowerSums(shift, sums, n_entries)

    def products(self, right: np.ndarray) -> Iterator[np.ndarray]:
        """Xᵀ R for each R in `right`, which is (any number, rows, `PASS_WIDTH`)."""
        for first in range(0, len(right), _GROUPS_FOR_BLAS):
            some = right[first : first + _GROUPS_FOR_BLAS]
            yield from np.hsplit(self.values.T @ np.hstack(list(some)), len(some))

    def to_scipy(self) -> sparse.csc_array:
        n_rows, n_columns = self.values.shape
        values = self.values.T.ravel()
        where = np.flatnonzero(values != 0)
        pointers = np.searchsorted(where, np.arange(n_columns + 1) * n_rows)
        rows = where - np.repeat(np.arange(n_columns) * n_rows, np.diff(pointers))
        parts = values[where], rows.astype(np.int32), pointers.astype(np.int32)
        return sparse.csc_array(parts, shape=self.values.shape)


@dataclass(frozen=True)
class SparseBlock:
    """Some runs of a CSR or CSC matrix. scipy's own classes would copy such a view."""

    bounds: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    run_length: int
    by_rows: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.bounds), self.run_length)[:: 1 if self.by_rows else -1]

    def window(self, rows: slice, columns: slice) -> "SparseBlock":
        """Consecutive whole runs."""
        bounds = self.bounds[rows if self.by_rows else columns]
        if len(bounds) == len(self.bounds) and bounds[-1, 1] == len(self.values):
            return self
        held = slice(bounds[0, 0], bounds[-1, 1])
        parts = bounds - bounds[0, 0], self.indices[held], self.values[held]
        return SparseBlock(*parts, self.run_length, self.by_rows)

    def take(self, rows: Indices, columns: Indices) -> "SparseBlock":
        runs, within = (rows, columns) if self.by_rows else (columns, rows)
        block = self if runs is None else replace(self, bounds=self.bounds[runs])
        dtype = float_type(self.values.dtype)
        if not np.can_cast(self.values.dtype, dtype):  # numba has no long double
            block = replace(block, values=block.values.astype(dtype))
        if within is not None or (runs is not None and dtype != block.values.dtype):
            block = block._packed(np.arange(self.run_length) if within is None else within)
        return replace(block, values=np.ascontiguousarray(block.values, dtype))

    def as_rows(self) -> "SparseBlock":
        """The same as CSR, without repeated entries."""
        if self.by_rows and not self._has_repeats():
            return self
        return SparseBlock(*_runs(self.to_scipy().tocsr()), self.shape[1], by_rows=True)

    def power_sums(self) -> PowerSums:
        runs = self.as_rows() if self._has_repeats() else self
        table = aligned_zeros((self.shape[1], 8), np.float64)
        kernels.sparse_power_sums(*runs.parts, runs.by_rows, table)
        shift, sums = table[:, 5].copy(), table[:, :5].T.copy()
        n_entries, zeros = sums[0].astype(np.int64), self.shape[0] - sums[0]
        for k in range(5):
            sums[k] += zeros
            zeros = zeros * -shift
        return PowerSums(shift, sums, n_entries)

    def products(self, right: np.ndarray) -> Iterator[np.ndarray]:
        """Xᵀ R for each R in `right`. Each product overwrites the one before."""
        product = aligned_zeros((self.shape[1], PASS_WIDTH), right.dtype)
        multiply = (kernels.scatter if self.by_rows else kernels.gather)(PASS_WIDTH)
        for dense in right:
            product.fill(0)
            multiply(*self.parts, dense, product)
            yield product

    def to_scipy(self) -> sparse.csc_array:
        """A copy with sorted rows and no repeated entries."""
        tight = np.array_equal(
            np.r_[0, self.bounds[:, 1]], np.r_[self.bounds[:, 0], len(self.values)]
        )
        block = self if tight else self._packed(np.arange(self.run_length))
        index_type = sparse.get_index_dtype(maxval=max(len(block.values), *self.shape))
        pointers = np.append(block.bounds[:, 0], block.bounds[-1, 1]).astype(index_type)
        indices = block.indices.view(f"i{block.indices.itemsize}").astype(index_type, copy=False)
        kind = sparse.csr_array if self.by_rows else sparse.csc_array
        result = kind((block.values, indices, pointers), shape=self.shape).tocsc(copy=True)
        result.sum_duplicates()
        return result

    @property
    def parts(self) -> tuple[np.ndarray, ...]:
        return self.bounds, self.indices, self.values

    def _has_repeats(self) -> bool:
        return kernels.has_repeats(self.bounds, self.indices, np.full(self.run_length, -1))

    def _packed(self, within: np.ndarray) -> "SparseBlock":
        """A copy that holds only the places `within` each run."""
        new_index, lengths = np.full(self.run_length, -1, np.int32), np.diff(self.bounds)
        new_index[within] = np.arange(len(within))
        found = np.empty(int(lengths.max(initial=0)) + 1, np.uint64)
        pointers = np.zeros(len(self.bounds) + 1, np.uint64)
        indices, values = (np.empty(lengths.sum(), kind) for kind in (np.uint32, self.values.dtype))
        kernels.keep_entries(*self.parts, new_index, found, pointers[1:], indices, values)
        indices.resize(pointers[-1], refcheck=False)
        values.resize(pointers[-1], refcheck=False)
        bounds = np.column_stack([pointers[:-1], pointers[1:]])
        return SparseBlock(bounds, indices, values, len(within), self.by_rows)


Block = DenseBlock | SparseBlock


def lane_multiplier(matrix: sparse.csr_array) -> Callable[[np.ndarray, np.ndarray], None]:
    """The function of (lanes, out) that adds ``matrix @ lanes`` to out, for rows of few entries."""
    rows = np.repeat(np.arange(matrix.shape[0], dtype=np.uint32), np.diff(matrix.indptr))
    return partial(kernels.multiply_entries, rows, unsigned(matrix.indices), matrix.data)


def _runs(data: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    bounds = np.column_stack([data.indptr[:-1], data.indptr[1:]]).astype(np.uint64)
    return bounds, unsigned(data.indices), data.data


def unsigned(indices: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(indices).view(f"u{indices.itemsize}")
