"""Loops over compressed storage.

A *run* is a row of a CSR matrix or a column of a CSC one. Run r holds the entries from
``bounds[r, 0]`` to ``bounds[r, -1]``, and any further bounds cut it into tiles that fit the cache.
Indices are unsigned, which spares a test for wrap-around.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from spatialising._compile import kernel
from spatialising._lanes import largest, load, store, zeros


@cache
def scatter(width: int) -> Callable[..., None]:
    """The kernel for ``out[index − offset] += value · dense[run]``, on rows of `width` lanes."""

    def scatter_runs(
        bounds: np.ndarray,
        indices: np.ndarray,
        values: np.ndarray,
        offset: int,
        dense: np.ndarray,
        out: np.ndarray,
    ) -> None:
        for tile in range(bounds.shape[1] - 1):
            for i in range(len(bounds)):
                factor = load(dense, i, width)
                if largest(abs(factor)) > 0:
                    for k in range(bounds[i, tile], bounds[i, tile + 1]):
                        row = indices[k] - np.uint64(offset)
                        store(out, row, load(out, row, width) + values[k] * factor)

    return kernel(scatter_runs)


@cache
def gather(width: int) -> Callable[..., None]:
    """The kernel for ``out[run] += value · dense[index − offset]``, on rows of `width` lanes."""

    def gather_runs(
        bounds: np.ndarray,
        indices: np.ndarray,
        values: np.ndarray,
        offset: int,
        dense: np.ndarray,
        out: np.ndarray,
    ) -> None:
        first, one, two = np.uint64(offset), np.uint64(1), np.uint64(2)
        for tile in range(bounds.shape[1] - 1):
            for i in range(len(bounds)):
                k, stop = bounds[i, tile], bounds[i, tile + 1]
                even = odd = zeros(dense, width)  # two sums hide the latency of one
                while k + one < stop:
                    even = even + values[k] * load(dense, indices[k] - first, width)
                    odd = odd + values[k + one] * load(dense, indices[k + one] - first, width)
                    k += two
                if k < stop:
                    even = even + values[k] * load(dense, indices[k] - first, width)
                store(out, i, load(out, i, width) + (even + odd))

    return kernel(gather_runs)


@kernel
def keep_entries(
    bounds: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    new_index: np.ndarray,
    out_ends: np.ndarray,
    out_indices: np.ndarray,
    out_values: np.ndarray,
) -> None:
    """Copy the entries whose `new_index` is not negative. The outputs need one spare place."""
    n = np.uint64(0)
    for i in range(len(bounds)):
        for k in range(bounds[i, 0], bounds[i, -1]):
            index = new_index[indices[k]]
            out_indices[n], out_values[n] = index, values[k]
            n += np.uint64(index >= 0)  # a branch here would be mispredicted
        out_ends[i] = n


@kernel
def sparse_power_sums(
    bounds: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    by_rows: bool,
    out: np.ndarray,
) -> None:
    """For each column: Σ (x − c)ᵏ over stored entries for k = 0 … 4, then c, its first entry."""
    for i in range(len(bounds)):
        for k in range(bounds[i, 0], bounds[i, -1]):
            j = np.uint64(indices[k] if by_rows else np.uint64(i))
            if out[j, 0] == 0:
                out[j, 5] = values[k]
            x = values[k] - out[j, 5]
            out[j, 0] += 1
            out[j, 1] += x
            out[j, 2] += x * x
            out[j, 3] += x * x * x
            out[j, 4] += (x * x) * (x * x)


@kernel
def dense_power_sums(values: np.ndarray, shift: np.ndarray, out: np.ndarray) -> None:
    """Σ (x − shift)ᵏ down each column, in rows k = 1 … 4 of `out`."""
    first, second, third, fourth = out[1], out[2], out[3], out[4]
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            x = values[i, j] - shift[j]
            first[j] += x
            second[j] += x * x
            third[j] += x * x * x
            fourth[j] += (x * x) * (x * x)


@kernel
def has_repeats(bounds: np.ndarray, indices: np.ndarray, last_run: np.ndarray) -> bool:
    """Whether any run holds an index twice. `last_run` starts at −1, one for each index."""
    for i in range(len(bounds)):
        start, stop, one = bounds[i, 0], bounds[i, -1], np.uint64(1)
        descents = 0
        for k in range(start + one, stop):
            descents += indices[k] <= indices[k - one]
        if descents:
            for k in range(start, stop):
                if last_run[indices[k]] == i:
                    return True
                last_run[indices[k]] = i
    return False
