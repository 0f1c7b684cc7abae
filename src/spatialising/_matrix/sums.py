"""Sums of shares over classes of rows: all that the marker tests need of X."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spatialising._runtime.compile import kernel
from spatialising._runtime.lanes import LANES, load, store

from .blocks import Block, SparseBlock
from .kernels import prefetch_ahead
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
    return _survey_rows(block.as_rows())


def sum_block(
    classes: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray,
    scale: Scale,
    totals: np.ndarray | None,
    block: Block,
) -> Part:
    """`classes` and `weights` are (rows, ways). Without `totals`, the block's own serve."""
    runs = block.as_rows()
    survey, (n, d) = _survey_rows(runs), runs.shape
    factors = np.ones(n)
    if scale.kind == "counts":
        factors /= np.maximum(survey.totals if totals is None else totals, 1)
    (classes, class_of), (groups, group_of) = _present(classes), _present(groups)
    by_class = np.zeros((len(classes), d), precision(scale, runs.values.dtype))
    by_group, powers = np.zeros((len(groups), d, 4), by_class.dtype), np.zeros((d, 4))
    shares = np.zeros(int(np.diff(runs.bounds).max(initial=0)) + LANES, runs.values.dtype)
    exponent = runs.values.dtype.type(np.log(scale.log_base) * (scale.kind == "logarithms"))
    rows = factors, class_of, np.ascontiguousarray(weights, by_class.dtype), group_of
    _add(*runs.parts, exponent, shares, *rows, by_class, by_group, powers)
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


def empty_survey(n: int) -> Survey:
    return Survey(np.zeros(n), np.zeros(n), has_negatives=False, has_fractions=False)


def join_surveys(whole: Survey, rows: slice | np.ndarray, part: Survey) -> Survey:
    """Add the survey of a block, which holds these `rows`, to the arrays of `whole`."""
    with np.errstate(invalid="ignore"):
        whole.totals[rows] += part.totals
    whole.peaks[rows] = np.maximum(whole.peaks[rows], part.peaks)
    return whole._replace(
        has_negatives=whole.has_negatives or part.has_negatives,
        has_fractions=whole.has_fractions or part.has_fractions,
    )


def _survey_rows(runs: SparseBlock) -> Survey:
    # Floats without their sign are ordered as their bits are, and only integers' maxima vectorise.
    bits = runs.values.view(f"u{runs.values.itemsize}")
    totals, peaks = np.zeros(runs.shape[0]), np.zeros(runs.shape[0], bits.dtype)
    unsigned = bits.dtype.type(np.iinfo(bits.dtype).max >> 1)
    flags = _survey(runs.bounds, runs.values, bits, unsigned, totals, peaks)
    return Survey(totals, peaks.view(runs.values.dtype), *flags)


def _present(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_used = np.bincount(codes.ravel()) > 0
    return np.flatnonzero(is_used), (is_used.cumsum() - 1).astype(np.uint32)[codes]


@kernel
def _survey(
    bounds: np.ndarray,
    values: np.ndarray,
    bits: np.ndarray,
    unsigned: int,
    totals: np.ndarray,
    peaks: np.ndarray,
) -> tuple[bool, bool]:
    has_negatives = has_fractions = False
    for row in range(len(bounds)):
        prefetch_ahead(values, bounds, row)
        total, peak = 0.0, bits.dtype.type(0)
        for k in range(bounds[row, 0], bounds[row, 1]):
            has_negatives |= values[k] < 0
            has_fractions |= values[k] != np.floor(values[k])
            total += values[k]
            peak = max(peak, bits.dtype.type(bits[k] & unsigned))
        totals[row], peaks[row] = total, peak
    return has_negatives, has_fractions


@kernel
def _add(
    bounds: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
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
    """`shares` is room for one row. An `exponent` of 0 says that values are no logarithms."""
    basis = np.eye(4)
    first, second = load(basis, 0, 4), load(basis, 1, 4)
    third, fourth = load(basis, 2, 4), load(basis, 3, 4)
    for row in range(len(bounds)):
        prefetch_ahead(indices, bounds, row)
        prefetch_ahead(values, bounds, row)
        start, length = bounds[row, 0], bounds[row, 1] - bounds[row, 0]
        for k in range(length):
            shares[k] = values[start + k]
        for part in range((np.int64(length) + LANES - 1) // LANES if exponent else 0):
            store(shares, part, np.expm1(np.minimum(load(shares, part, LANES) * exponent, 80)))
        factor = factors[row]
        for way in range(class_of.shape[1]):
            into, weight = class_of[row, way], by_class.dtype.type(weights[row, way] * factor)
            for k in range(length):
                by_class[into, indices[start + k]] += weight * shares[k]
        offset = np.uint64(group_of[row]) * np.uint64(len(powers))
        for k in range(length):
            j, value, share = indices[start + k], np.float64(values[start + k]), factor * shares[k]
            terms = share * (first + share * second) + value * third
            store(powers, j, load(powers, j, 4) + terms + value * value * fourth)
            terms = terms + np.float64(value != 0) * fourth
            store(by_group, offset + j, load(by_group, offset + j, 4) + terms)


@kernel
def add_rows(part: np.ndarray, rows: np.ndarray, total: np.ndarray, left: int) -> None:
    """``total[rows, left:][:, : part.shape[1]] += part``, without NumPy's two copies."""
    for i in range(len(rows)):
        source, target = part[i], total[rows[i], left:]
        for j in range(len(source)):
            target[j] += source[j]
