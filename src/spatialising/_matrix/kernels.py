"""Loops over compressed storage.

A *run* is a row of a CSR matrix or a column of a CSC one. Run r holds the entries from
``bounds[r, 0]`` to ``bounds[r, -1]``. Any further bounds cut it into tiles of `TILE` places, and
indices count from the start of their tile. They are unsigned, which spares a test for wrap-around.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba.extending import register_jitable

from spatialising._runtime.compile import kernel
from spatialising._runtime.lanes import LANES, largest, load, prefetch, store, zeros

TILE = 2048  # rows whose lanes stay close to the processor

_ONE, _TWO, _THREE, _FOUR = np.arange(1, 5, dtype=np.uint64)
_A_LINE, _AHEAD = np.uint64(16), np.uint64(128)  # entries


@register_jitable(inline="always")
def prefetch_ahead(entries: np.ndarray, bounds: np.ndarray, run: int) -> None:
    """Ask for the start of a later run: the processor cannot foresee runs that are out of order."""
    ahead = min(run + 3, len(bounds) - 1)
    for k in range(bounds[ahead, 0], min(bounds[ahead, -1], bounds[ahead, 0] + _AHEAD), _A_LINE):
        prefetch(entries, k)


@cache
def scatter(width: int) -> Callable[..., None]:
    """The kernel for ``out[index] += value · dense[run]``, on rows of `width` lanes."""

    def scatter_runs(
        bounds: np.ndarray,
        indices: np.ndarray,
        values: np.ndarray,
        dense: np.ndarray,
        out: np.ndarray,
    ) -> None:
        for tile in range(bounds.shape[1] - 1):
            first = np.uint64(tile * TILE)
            for i in range(len(bounds)):
                factor = load(dense, i, width)
                if not largest(abs(factor)) > 0:
                    continue
                k, stop = bounds[i, tile], bounds[i, tile + 1]
                # Runs are too short and scattered for the processor to foresee the next.
                ahead = bounds[min(i + 2, len(bounds) - 1), tile] - k
                while k + _THREE < stop:
                    prefetch(indices, k + ahead)
                    prefetch(values, k + ahead)
                    for _ in range(4):
                        row = first + indices[k]
                        store(out, row, load(out, row, width) + values[k] * factor)
                        k += _ONE
                while k < stop:
                    row = first + indices[k]
                    store(out, row, load(out, row, width) + values[k] * factor)
                    k += _ONE

    return kernel(scatter_runs)


@cache
def gather(width: int) -> Callable[..., None]:
    """The kernel for ``out[run] += value · dense[index]``, on rows of `width` lanes."""

    def gather_runs(
        bounds: np.ndarray,
        indices: np.ndarray,
        values: np.ndarray,
        dense: np.ndarray,
        out: np.ndarray,
    ) -> None:
        for tile in range(bounds.shape[1] - 1):
            first = np.uint64(tile * TILE)
            for i in range(len(bounds)):
                k, stop = bounds[i, tile], bounds[i, tile + 1]
                ahead = bounds[min(i + 2, len(bounds) - 1), tile] - k
                a = b = c = d = zeros(dense, width)  # four sums hide the latency of one
                while k + _THREE < stop:
                    prefetch(indices, k + ahead)
                    prefetch(values, k + ahead)
                    a = a + values[k] * load(dense, first + indices[k], width)
                    b = b + values[k + _ONE] * load(dense, first + indices[k + _ONE], width)
                    c = c + values[k + _TWO] * load(dense, first + indices[k + _TWO], width)
                    d = d + values[k + _THREE] * load(dense, first + indices[k + _THREE], width)
                    k += _FOUR
                while k < stop:
                    a = a + values[k] * load(dense, first + indices[k], width)
                    k += _ONE
                store(out, i, load(out, i, width) + ((a + b) + (c + d)))

    return kernel(gather_runs)


@kernel
def multiply_entries(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, dense: np.ndarray, out: np.ndarray
) -> None:
    """``out[row] += value · dense[column]``. With no loop over a run, no branch is mispredicted."""
    for k in range(len(rows)):
        term = values[k] * load(dense, columns[k], LANES)
        store(out, rows[k], load(out, rows[k], LANES) + term)


@kernel
def densify(
    bounds: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    place: np.ndarray,
    mean: np.ndarray,
    factor: np.ndarray,
    out: np.ndarray,
) -> None:
    """``out[run, place[index]] = (value − mean[run]) · factor[run]``, for zeros too."""
    for j in range(len(bounds)):
        centre, times = mean[j], factor[j]
        for i in range(out.shape[1]):
            out[j, i] = -centre * times
        for tile in range(bounds.shape[1] - 1):
            first = np.uint64(tile * TILE)
            for k in range(bounds[j, tile], bounds[j, tile + 1]):
                out[j, place[first + indices[k]]] = (values[k] - centre) * times


@kernel
def deposit(
    pointers: np.ndarray,
    rows: np.ndarray,
    data: np.ndarray,
    top: int,
    places: np.ndarray,
    counts: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
) -> None:
    """Copy each column of a CSC piece, whose first row is `top`, to its place. Count by tile."""
    for j in range(len(places)):
        place = np.uint64(places[j])
        for k in range(np.uint64(pointers[j]), np.uint64(pointers[j + 1])):
            row = np.uint64(top + rows[k])
            indices[place], values[place] = row % np.uint64(TILE), data[k]
            counts[j, row // np.uint64(TILE)] += 1
            place += _ONE


@kernel
def keep_entries(
    bounds: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    new_index: np.ndarray,
    found: np.ndarray,
    out_ends: np.ndarray,
    out_indices: np.ndarray,
    out_values: np.ndarray,
) -> None:
    """Copy the entries whose `new_index` is not negative. `found` is longer than any run."""
    n = np.uint64(0)
    for i in range(len(bounds)):
        prefetch_ahead(indices, bounds, i)
        prefetch_ahead(values, bounds, i)
        count = np.uint64(0)
        for k in range(bounds[i, 0], bounds[i, -1]):
            found[count] = k
            count += np.uint64(new_index[indices[k]] >= 0)  # a branch would be mispredicted
        for k in found[:count]:
            out_indices[n], out_values[n] = new_index[indices[k]], values[k]
            n += _ONE
        out_ends[i] = n


@kernel
def compress(dense: np.ndarray, ends: np.ndarray, indices: np.ndarray, values: np.ndarray) -> None:
    """Copy the entries that are not zero, row by row. There must be room for one more."""
    n = np.uint64(0)
    for i in range(dense.shape[0]):
        for j in range(dense.shape[1]):
            indices[n], values[n] = j, dense[i, j]
            n += np.uint64(dense[i, j] != 0)
        ends[i] = n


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
    """Σ (x − shift)ᵏ down each column, in rows k = 1 … 4 of `out`. Row 0 counts non-zeros."""
    count, first, second, third, fourth = out[0], out[1], out[2], out[3], out[4]
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            x = values[i, j] - shift[j]
            count[j] += values[i, j] != 0
            first[j] += x
            second[j] += x * x
            third[j] += x * x * x
            fourth[j] += (x * x) * (x * x)


@kernel
def has_repeats(bounds: np.ndarray, indices: np.ndarray, last_run: np.ndarray) -> bool:
    """Whether any run holds an index twice. `last_run` starts at −1, one for each index."""
    for i in range(len(bounds)):
        prefetch_ahead(indices, bounds, i)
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
