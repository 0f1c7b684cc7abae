"""A piece of X in memory, and the three things that the solver asks of it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from spatialising._lanes import LANES, aligned_zeros

from . import _kernels
from ._moments import PowerSums

PASS_WIDTH = 2 * LANES  # a whole cache line for each entry of X

Indices = np.ndarray | None  # None keeps everything


def as_block(data: Any) -> "Block":
    """Wrap a dense, CSR or CSC matrix without copying it."""
    if not sparse.issparse(data):
        return DenseBlock(np.asarray(data))
    by_rows = data.format == "csr"
    bounds = np.column_stack([data.indptr[:-1], data.indptr[1:]]).astype(np.uint64)
    indices = np.ascontiguousarray(data.indices).view(f"u{data.indices.itemsize}")
    return SparseBlock(bounds, indices, data.data, data.shape[by_rows], by_rows)


def float_type(dtype: Any) -> np.dtype:
    """Single precision if that holds every value of `dtype`, else double."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


@dataclass(frozen=True)
class DenseBlock:
    values: np.ndarray

    def window(self, rows: slice, columns: slice) -> "DenseBlock":
        return DenseBlock(self.values[rows, columns])

    def take(self, rows: Indices, columns: Indices) -> "DenseBlock":
        values = self.values if columns is None else self.values.take(columns, axis=1)
        values = values if rows is None else values[rows]
        return DenseBlock(values.astype(float_type(values.dtype), copy=False))

    def power_sums(self) -> PowerSums:
        values = np.ascontiguousarray(self.values)
        shift, sums = values[0].astype(np.float64), np.zeros((5, values.shape[1]))
        sums[0] = len(values)
        _kernels.dense_power_sums(values, shift, sums)
        return PowerSums(shift, sums, _are_counts(values[:: max(1, len(values) // 8)]))

    def transpose_dot(self, right: np.ndarray) -> np.ndarray:
        """Xᵀ R for each R in `right`, which is (any number, rows, `PASS_WIDTH`)."""
        product = np.hstack(list(right)).T @ self.values
        return product.reshape(len(right), PASS_WIDTH, -1).transpose(0, 2, 1)

    def to_scipy(self) -> sparse.csr_array:
        stored = self.values != 0
        where = np.flatnonzero(stored)
        pointers = np.searchsorted(where, np.arange(len(stored) + 1) * stored.shape[1])
        indices = (where % stored.shape[1]).astype(np.int32)
        parts = self.values.ravel()[where], indices, pointers.astype(np.int32)
        return sparse.csr_array(parts, shape=stored.shape)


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
        held = slice(bounds[0, 0], bounds[-1, 1])
        parts = bounds - bounds[0, 0], self.indices[held], self.values[held]
        return SparseBlock(*parts, self.run_length, self.by_rows)

    def take(self, rows: Indices, columns: Indices) -> "SparseBlock":
        runs, within = (rows, columns) if self.by_rows else (columns, rows)
        block = replace(
            self,
            bounds=self.bounds if runs is None else self.bounds[runs],
            values=np.ascontiguousarray(self.values, float_type(self.values.dtype)),
        )
        return block if within is None else block._packed(within)

    def power_sums(self) -> PowerSums:
        if _kernels.has_repeats(self.bounds, self.indices, np.full(self.run_length, -1)):
            canonical = self.to_scipy().copy()
            canonical.sum_duplicates()
            return as_block(canonical).power_sums()
        table = aligned_zeros((self.shape[1], 8), np.float64)
        _kernels.sparse_power_sums(*self._runs, self.by_rows, table)
        shift, sums = table[:, 5].copy(), table[:, :5].T.copy()
        zeros = self.shape[0] - sums[0]
        for k in range(5):
            sums[k] += zeros
            zeros = zeros * -shift
        return PowerSums(shift, sums, _are_counts(self.values[:: max(1, len(self.values) // 999)]))

    def transpose_dot(self, right: np.ndarray) -> np.ndarray:
        """Xᵀ R for each R in `right`, which is (any number, rows, `PASS_WIDTH`)."""
        product = aligned_zeros((len(right), self.shape[1], PASS_WIDTH), right.dtype)
        multiply = (_kernels.scatter if self.by_rows else _kernels.gather)(PASS_WIDTH)
        for dense, out in zip(right, product, strict=True):
            multiply(*self._runs, 0, dense, out)
        return product

    def to_scipy(self) -> sparse.csr_array | sparse.csc_array:
        tight = np.diff(self.bounds).sum() == len(self.values)
        block = self if tight else self._packed(np.arange(self.run_length))
        index_type = sparse.get_index_dtype(maxval=max(len(block.values), *self.shape))
        pointers = np.append(block.bounds[:, 0], block.bounds[-1, 1]).astype(index_type)
        indices = block.indices.view(f"i{block.indices.itemsize}").astype(index_type, copy=False)
        kind = sparse.csr_array if self.by_rows else sparse.csc_array
        return kind((block.values, indices, pointers), shape=self.shape)

    @property
    def _runs(self) -> tuple[np.ndarray, ...]:
        return self.bounds, self.indices, self.values

    def _packed(self, within: np.ndarray) -> "SparseBlock":
        """A copy that holds only the places `within` each run."""
        new_index = np.full(self.run_length, -1, np.int32)
        new_index[within] = np.arange(len(within))
        pointers, room = np.zeros(len(self.bounds) + 1, np.uint64), np.diff(self.bounds).sum()
        indices = np.empty(int(room) + 1, np.uint32)
        values = np.empty(int(room) + 1, self.values.dtype)
        _kernels.keep_entries(*self._runs, new_index, pointers[1:], indices, values)
        indices.resize(pointers[-1], refcheck=False)
        values.resize(pointers[-1], refcheck=False)
        bounds = np.column_stack([pointers[:-1], pointers[1:]])
        return SparseBlock(bounds, indices, values, len(within), self.by_rows)


Block = DenseBlock | SparseBlock


def join(bands: list[list[Any]]) -> sparse.csc_array:
    """Bands of columns, each in pieces from top to bottom, as one canonical CSC matrix."""
    stacks = [sparse.vstack(band).tocsc() for band in bands]
    result = sparse.hstack(stacks, format="csc") if len(stacks) > 1 else stacks[0]
    result.sum_duplicates()
    return result


def _are_counts(values: np.ndarray) -> bool:
    return bool(np.all((values >= 0) & (values == np.floor(values))))
