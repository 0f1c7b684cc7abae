"""What is left of each group's indicator, level by level, once covariates are regressed out.

Each level has a regression of its own. The residuals are then orthogonal to the covariates under
any weighting of the levels, so no gene's dependence on them reaches its score.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from .contrasts import Contrasts

_NOTHING_LEFT = 1e-9  # a sum of squares below this, for each cell, is rounding


class Residuals(NamedTuple):
    """Each has a row for each tested group.

    Within the leaves, a cell's residual is its row of `class_weights` times `coefficients`, plus
    its leaf's entry in `terms`. For a split, `terms` holds the residual contrast.
    """

    coefficients: np.ndarray  # for the indicators of all groups, then for the covariates
    terms: np.ndarray
    squares: np.ndarray  # of the residuals, for each term


def class_weights(
    codes: np.ndarray, design: sparse.csc_array | None
) -> tuple[np.ndarray, np.ndarray]:
    """The columns and values of each cell's entries: its group's indicator, then its covariates."""
    if design is None:
        return codes[:, None], np.ones((len(codes), 1))
    by_rows = design.tocsr()
    lengths = np.diff(by_rows.indptr)
    is_filled = np.arange(lengths.max()) < lengths[:, None]
    columns, values = np.zeros(is_filled.shape, codes.dtype), np.zeros(is_filled.shape)
    columns[is_filled], values[is_filled] = by_rows.indices + codes.max() + 1, by_rows.data
    return np.c_[codes, columns], np.c_[np.ones(len(codes)), values]


def residualise(
    contrasts: Contrasts, codes: np.ndarray, tested: Sequence[int], design: sparse.csc_array | None
) -> Residuals:
    """The residuals of the `tested` groups."""
    leaf, sizes = contrasts.tree.leaf, np.maximum(contrasts.tree.sizes, 1)[:, None]
    n, n_leaves, n_groups = len(codes), contrasts.n_leaves, codes.max() + 1
    counts = np.bincount(leaf * n_groups + codes, minlength=n_leaves * n_groups)
    counts = counts.reshape(n_leaves, -1)[:, tested].astype(float)
    coefficients, terms = np.eye(n_groups)[tested], contrasts.of(counts)
    sums, squares = counts, counts  # of the residuals in each leaf, before its mean is taken off

    if design is not None:
        to_leaves = _indicators(leaf, n_leaves)
        totals = (to_leaves @ design).toarray()
        covariates = contrasts.of(totals)
        for level in contrasts.levels[1:]:
            own, weighted = covariates[level], covariates[level].T * contrasts.weights[level]
            terms[level] -= own @ _solve(weighted @ own, weighted @ terms[level], n)
        weighted = design.T.multiply(contrasts.weights[leaf]).tocsr()
        means = totals.T * contrasts.weights[:n_leaves] / sizes.T
        slopes = _solve(
            (weighted @ design).toarray() - means @ totals,
            (weighted @ _indicators(codes, n_groups).T).toarray()[:, tested] - means @ counts,
            n,
        )
        coefficients, sums = np.c_[coefficients, -slopes.T], counts - totals @ slopes
        squares = np.column_stack(
            [
                to_leaves @ ((codes == group) - design @ slope) ** 2
                for group, slope in zip(tested, slopes.T, strict=True)
            ]
        )
    terms[:n_leaves] = -sums / sizes
    squares = np.vstack([squares - sums**2 / sizes, terms[n_leaves:] ** 2])
    return Residuals(coefficients, terms.T, np.where(squares > _NOTHING_LEFT, squares, 0).T)


def _indicators(codes: np.ndarray, count: int) -> sparse.csc_array:
    parts = np.ones(len(codes)), codes, np.arange(len(codes) + 1)
    return sparse.csc_array(parts, shape=(count, len(codes)))


def _solve(gram: np.ndarray, products: np.ndarray, n_cells: int) -> np.ndarray:
    return linalg.pinvh(gram, atol=_NOTHING_LEFT * n_cells) @ products
