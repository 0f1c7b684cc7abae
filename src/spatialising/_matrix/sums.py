"""Sums of shares over classes of rows: all that the marker tests need of X."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spatialising._runtime.compile import kernel
from spatialising._runtime.lanes import LANES, load, store

from .blocks import Block, SparseBlock
from .scale import Scale, Survey


@dataclass(frozen=True)
class Sums:
    """Every table has a column for each column of X."""

    scale: Scale
    by_class: list[np.ndarray]  # the shares, for each way of classing the rows
    squares: np.ndarray  # of the shares, about their mean; 0 for a constant column
    shares: np.ndarray  # this and the following have a row for each group
    squared_shares: np.ndarray
    values: np.ndarray  # as they are stored
    detected: np.ndarray  # how many of them are not zero


class Part(NamedTuple):
    """One block's sums, for only the classes and groups that it holds."""

    survey: Survey
    classes: np.ndarray
    by_class: np.ndarray
    groups: np.ndarray
    by_group: np.ndarray  # four numbers a column, in the order of `Sums`
    powers: np.ndarray  # (columns, 4): the shares, their squares, the values and their squares


def survey_block(block: Block) -> Survey:
    runs = block.as_runs()
    totals, peaks = np.zeros((2, runs.shape[0]))
    return Survey(totals, peaks, *_survey(*runs.parts, runs.by_rows, totals, peaks))


def sum_block(
    classes: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray,
    scale: Scale,
    totals: np.ndarray | None,
    block: Block,
) -> Part:
    """`classes` and `weights` are (rows, ways). Without `totals`, the block's own serve."""
    runs: SparseBlock = block.as_runs()
    survey, (n, d) = survey_block(runs), runs.shape
    factors = np.ones(n)
    if scale.kind == "counts":
        factors /= np.maximum(survey.totals if totals is None else totals, 1)
    (classes, class_of), (groups, group_of) = _present(classes), _present(groups)
    by_class = np.zeros((len(classes), d), precision(scale, runs.values.dtype))
    by_group, powers = np.zeros((len(groups), d, 4), by_class.dtype), np.zeros((d, 4))
    shares = np.zeros(int(np.diff(runs.bounds).max(initial=0)) + LANES, runs.values.dtype)
    exponent = runs.values.dtype.type(np.log(scale.log_base) * (scale.kind == "logarithms"))
    rows = factors, class_of, np.ascontiguousarray(weights, by_class.dtype), group_of
    _add(*runs.parts, runs.by_rows, exponent, shares, *rows, by_class, by_group, powers)
    return Part(survey, classes, by_class, groups, by_group.reshape(len(groups), -1), powers)


def precision(scale: Scale, dtype: np.dtype) -> np.dtype:
    """Values as given may have a large offset, which would cancel in single precision."""
    return np.dtype(np.float64) if scale.kind == "as given" else dtype


def squares_about_mean(powers: np.ndarray, n: int, dtype: np.dtype) -> np.ndarray:
    """From a column's `powers`. Differences in the last digits are rounding, not expression."""
    with np.errstate(invalid="ignore", over="ignore"):
        spreads = powers[:, 1::2] - powers[:, ::2] ** 2 / n
        rounding = (2 * np.finfo(dtype).eps) ** 2 + 1e-13
        return np.where((spreads > rounding * powers[:, 1::2]).all(axis=1), spreads[:, 0], 0)


def join_surveys(n: int, parts: Sequence[tuple[slice | np.ndarray, Survey]]) -> Survey:
    """The survey of `n` rows, from those of blocks that hold some rows each."""
    totals, peaks = np.zeros((2, n))
    with np.errstate(invalid="ignore"):
        for rows, part in parts:
            totals[rows] += part.totals
            peaks[rows] = np.maximum(peaks[rows], part.peaks)
    flags = [any(part[field] for _, part in parts) for field in (2, 3)]
    return Survey(totals, peaks, *flags)


def _present(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_used = np.bincount(codes.ravel()) > 0
    return np.flatnonzero(is_used), (is_used.cumsum() - 1).astype(np.uint32)[codes]


@kernel
def _survey(
    bounds: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    by_rows: bool,
    totals: np.ndarray,
    peaks: np.ndarray,
) -> tuple[bool, bool]:
    n_negative = n_fractions = 0
    for run in range(len(bounds)):
        start, stop, total = bounds[run, 0], bounds[run, 1], 0.0
        for k in range(start, stop):
            n_negative += values[k] < 0
            n_fractions += values[k] != np.floor(values[k])
            total += values[k]
        if by_rows:
            peak = values.dtype.type(0)
            for k in range(start, stop):
                peak = max(peak, abs(values[k]))
            totals[run], peaks[run] = total, peak
        else:
            for k in range(start, stop):
                totals[indices[k]] += values[k]
                peaks[indices[k]] = max(peaks[indices[k]], abs(values[k]))
    return n_negative > 0, n_fractions > 0


@kernel
def _add(
    bounds: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    by_rows: bool,
    exponent: float,
    shares: np.ndarray,
    factors: np.ndarray,
    class_of: np.ndarray,
    weights: np.ndarray,
    group_of: np.ndarray,
    by_class: np.ndarray,
    by_group: np.ndarray,
    powers: np.ndarray,
) -> None:
    """`shares` is room for one run. An `exponent` of 0 says that values are no logarithms."""
    for run in range(np.uint64(len(bounds))):
        start, length = bounds[run, 0], bounds[run, 1] - bounds[run, 0]
        for k in range(length):
            shares[k] = values[start + k]
        for first in range((np.int64(length) + LANES - 1) // LANES if exponent else 0):
            store(shares, first, np.expm1(np.minimum(load(shares, first, LANES) * exponent, 80)))
        for k in range(length):
            other = np.uint64(indices[start + k])
            i, j = (run, other) if by_rows else (other, run)
            value, share = np.float64(values[start + k]), shares[k] * factors[i]
            for way in range(class_of.shape[1]):
                by_class[class_of[i, way], j] += weights[i, way] * share
            group = group_of[i]
            by_group[group, j, 0] += share
            by_group[group, j, 1] += share * share
            by_group[group, j, 2] += value
            by_group[group, j, 3] += value != 0
            powers[j, 0] += share
            powers[j, 1] += share * share
            powers[j, 2] += value
            powers[j, 3] += value * value


@kernel
def add_rows(part: np.ndarray, rows: np.ndarray, total: np.ndarray, left: int) -> None:
    """``total[rows, left:][:, : part.shape[1]] += part``, without NumPy's two copies."""
    for i in range(len(rows)):
        source, target = part[i], total[rows[i], left:]
        for j in range(len(source)):
            target[j] += source[j]
