"""A score test for genes that follow a group, which allows for their smoothness in space.

It is generalised least squares in the Haar basis of the tissue. A marker differs with the label at
every level, also at the fine ones where little else varies. A gene that merely overlaps the group
differs at the coarse ones, where it varies anyway. docs/methods.md has the formulas.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from spatialising._matrix import Sums
from spatialising._runtime.compile import kernel
from spatialising._runtime.threads import parallel_map
from spatialising._tissue.tree import bisect

from .contrasts import Contrasts
from .residuals import Residuals, class_weights, residualise

# Finer leaves gain next to nothing, except on a small section, which needs enough of them.
_FEWEST_LEAVES, _MOST_LEAVES, _LEAF_SIZES = 256, 1024, (4, 10)
# A score's variance mixes the model's, which is steady but too small for sharp anatomy, with the
# sandwich's, which is noisy. Together they weigh a tenth more than 1, as a margin. The score is
# then referred to a t distribution, whose degrees of freedom grow with the blocks that carry it.
_MODEL_WEIGHT, _SANDWICH_WEIGHT = 0.6, 0.5
_PRIOR_DF, _DF_A_BLOCK = 20, 2
_MOST_LEVERAGE = 0.95
_VALUES_A_TILE = 2**19  # so that the terms of some genes stay in the cache

AddUp = Callable[[Sequence[np.ndarray], np.ndarray, np.ndarray | None], Sums]


class _Blocking(NamedTuple):
    """One way of forming blocks. Its rows are the (group, block) pairs that hold any contrast."""

    table: np.ndarray  # sums of the genes over classes of cells within the blocks
    of_table: sparse.csr_array  # from those, and from the terms, to each row's score
    of_terms: sparse.csr_array
    squares: np.ndarray  # of the label, by row and level
    starts: np.ndarray  # each group's first row


class _Charges(NamedTuple):
    """A gradient runs on from node to node, so a term is charged the variance of a higher level."""

    charged: np.ndarray  # for each kind of term
    level: np.ndarray
    squares: np.ndarray  # of the label, by group and kind


def spatial_scores(
    add_up: AddUp,
    codes: np.ndarray,
    tested: Sequence[int],
    positions: np.ndarray,
    slides: np.ndarray,
    design: sparse.csc_array | None = None,
) -> tuple[np.ndarray, Sums]:
    """Normal deviates for the `tested` groups against the other cells, as (groups, genes).

    `add_up` makes the one pass over X, as `Matrix.sums` does. Slides are never compared.
    """
    leaf_size = max(np.clip(len(codes) / _FEWEST_LEAVES, *_LEAF_SIZES), len(codes) / _MOST_LEAVES)
    tree = bisect(positions, slides, leaf_size)
    contrasts = Contrasts(tree, positions)
    labels = residualise(contrasts, codes, tested, design)
    # Serial sections share their gradients, so their blocks must also be counted as one.
    blocks = [contrasts.blocks()]
    blocks += [contrasts.pooled_blocks()] if len(tree.depths) > 1 else []

    columns, weights = class_weights(codes, design)
    n_columns = labels.coefficients.shape[1]
    found = [_number(block[tree.leaf, None] * n_columns + columns) for block in blocks]
    weights *= contrasts.weights[tree.leaf, None]
    stacked = np.hstack([np.ones((len(codes), 1)), *[weights] * len(blocks)])
    sums = add_up([tree.leaf, *(classes for _, classes in found)], codes, stacked)
    blockings = [
        _blocking(contrasts, labels, block, *np.divmod(keys, n_columns), table)
        for block, (keys, _), table in zip(blocks, found, sums.by_class[1:], strict=True)
    ]

    width = max(_VALUES_A_TILE // max(len(contrasts.level), len(blockings[0].squares)), 16)
    tiles = [slice(first, first + width) for first in range(0, len(sums.squares), width)]
    score = partial(_score, contrasts, blockings, _charges(contrasts, labels), sums)
    return np.hstack(parallel_map(score, tiles)), sums


def _charges(contrasts: Contrasts, labels: Residuals) -> _Charges:
    n_levels = len(contrasts.levels)
    charged = np.minimum(contrasts.level + contrasts.stretches + 1, n_levels)
    kinds, kind = _number(charged * n_levels + contrasts.level)
    squares = np.array([np.bincount(kind, row) for row in labels.squares * contrasts.weights**2])
    return _Charges(*np.divmod(kinds, n_levels), squares)


def _number(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_used = np.bincount(keys.ravel()) > 0
    return np.flatnonzero(is_used), (is_used.cumsum(dtype=np.int32) - 1)[keys]


def _blocking(
    contrasts: Contrasts,
    labels: Residuals,
    block: np.ndarray,
    class_block: np.ndarray,
    class_column: np.ndarray,
    table: np.ndarray,
) -> _Blocking:
    n_groups, n_blocks, n_levels = len(labels.terms), block.max() + 1, len(contrasts.levels)
    squares = np.array(
        [
            np.bincount(block * n_levels + contrasts.level, row, n_blocks * n_levels)
            for row in labels.squares * contrasts.weights
        ]
    ).reshape(n_groups, n_blocks, n_levels)
    is_kept = squares.any(axis=2)
    row = is_kept.cumsum().reshape(is_kept.shape) - 1

    def by_block(weights: np.ndarray, block: np.ndarray) -> sparse.csr_array:
        group, column = np.nonzero(weights * is_kept[:, block])
        entries = weights[group, column].astype(table.dtype), (row[group, block[column]], column)
        return sparse.csr_array(entries, shape=(is_kept.sum(), len(block)))

    return _Blocking(
        table,
        by_block(labels.coefficients[:, class_column], class_block),
        by_block(labels.terms * contrasts.weights, block),
        squares[is_kept].astype(table.dtype),
        np.append(0, is_kept.sum(axis=1).cumsum()),
    )


def _score(
    contrasts: Contrasts, blockings: list[_Blocking], charges: _Charges, sums: Sums, genes: slice
) -> np.ndarray:
    """The most cautious of the blockings' deviates, for some genes."""
    leaves, squares = sums.by_class[0][:, genes], sums.squares[genes]
    varies, terms = squares > 0, contrasts.of(leaves)
    variances = contrasts.variances(terms, np.where(varies, squares, 1))
    unit = variances[0] ** -0.5  # keeps single precision in range, whatever the unit of X
    weights = variances[0] / variances[:-1]
    modelled = charges.squares @ (weights[charges.level] ** 2 * variances[charges.charged])
    modelled /= variances[0]
    factors = (weights * unit).astype(terms.dtype)
    terms[: contrasts.n_leaves] = leaves
    for rows, factor in zip(contrasts.levels, factors, strict=True):
        terms[rows] *= factor

    deviates = np.full((len(blockings[0].starts) - 1, len(squares)), np.inf)
    for is_pooled, (table, of_table, of_terms, label_squares, starts) in enumerate(blockings):
        scores = of_terms @ terms
        scores += of_table @ (table[:, genes] * factors[0])
        information = label_squares @ weights.astype(terms.dtype)
        _lower(scores, information, modelled, starts, is_pooled, deviates)
    return np.where(varies, deviates, 0)


@kernel
def _lower(
    scores: np.ndarray,
    information: np.ndarray,
    modelled: np.ndarray,
    starts: np.ndarray,
    is_pooled: int,
    deviates: np.ndarray,
) -> None:
    """Lower each group's `deviates` to those of its rows, if they are nearer to 0."""
    n_genes, real = scores.shape[1], scores.dtype.type
    for group in range(len(deviates)):
        sums = np.zeros((4, n_genes), scores.dtype)
        score, total, sandwich, concentration = sums[0], sums[1], sums[2], sums[3]
        for row in range(starts[group], starts[group + 1]):
            for j in range(n_genes):
                score[j] += scores[row, j]
                total[j] += information[row, j]
        for row in range(starts[group], starts[group + 1]):
            for j in range(n_genes):
                leverage = information[row, j] / total[j]
                residual = scores[row, j] - leverage * score[j]
                sandwich[j] += residual * residual / (real(1) - min(leverage, real(_MOST_LEVERAGE)))
                concentration[j] += leverage * leverage
        for j in range(n_genes):
            deviate = 0.0
            if total[j] > 0:
                variance = _MODEL_WEIGHT * modelled[group, j] + _SANDWICH_WEIGHT * sandwich[j]
                if is_pooled:  # the model knows nothing of what slides share
                    variance = max(variance, sandwich[j])
                df = _PRIOR_DF + _DF_A_BLOCK / concentration[j]
                # Wallace's (1959) normal deviate for a t statistic
                deviate = np.sqrt((df - 0.5) * np.log1p(score[j] ** 2 / variance / df))
            deviates[group, j] = np.copysign(min(deviate, abs(deviates[group, j])), score[j])
