"""Columns of `obs` as a full-rank design without an intercept."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from spatialising._adata.frames import read_column
from spatialising._runtime.scanpy_settings import log

from .labels import Labels, factorize

MAX_LEVELS = 1000  # each is a coefficient, and a Newton step costs the cube of their number
# A column is redundant once the others leave less than this share of its variance. It is wide
# enough for float32 columns that sum to a constant, such as proportions.
_REDUNDANT = 1e-9


def covariate_keys(covariates: Any) -> list[str]:
    """The `covariates` option as a list of distinct names."""
    if covariates is None:
        return []
    keys = list(covariates) if pd.api.types.is_list_like(covariates) else [covariates]
    if isinstance(covariates, pd.Series | pd.DataFrame) or any(map(np.ndim, keys)):
        raise TypeError("covariates takes names of columns. Put the values in adata.obs first.")
    return list(dict.fromkeys(keys))


def read_covariates(
    adata: AnnData, covariates: Any, labels: Labels, *, check_labels: bool = True
) -> sparse.csc_array | None:
    """The design for the cells of `labels`, or None if no column varies among them.

    Numbers are standardised; anything else is categorical and gets an indicator for each level but
    one. With a reference, read it for each comparison: what is redundant depends on the cells.
    """
    keys = covariate_keys(covariates)
    if not keys:
        return None
    blocks = [_encode(adata, key, labels, check_labels) for key in keys]
    design = sparse.hstack(blocks, format="csc")
    kept = _independent_columns(design)
    owners = np.repeat(np.arange(len(keys)), [block.shape[1] for block in blocks])
    for unused in np.setdiff1d(np.arange(len(keys)), owners[kept]) if check_labels else ():
        log("info", f"    dropping the covariate {keys[unused]!r}, which is constant or redundant")
    if not len(kept):
        return None
    design = design[:, kept]
    if check_labels:
        _refuse_joint_giveaway(design, keys, labels)
    return design


def _encode(adata: AnnData, key: str, labels: Labels, check_labels: bool) -> sparse.csc_array:
    column = read_column(adata.obs, key, rows=labels.rows).infer_objects()
    is_number = column.dtype.kind in "iuf"
    if is_number:
        values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    if missing := np.count_nonzero(~np.isfinite(values) if is_number else column.isna()):
        raise ValueError(
            f"The covariate {key!r} is missing (NaN) or infinite for {missing} of the cells to "
            "fit. Fill it in, or leave those cells out with mask_obs."
        )
    if is_number:
        if np.ptp(values) <= 1e-12 * np.abs(values).max():
            return sparse.csc_array((len(values), 0))
        if check_labels:
            _refuse_giveaway([key], _split_by_threshold(values, labels), labels)
        return sparse.csc_array(((values - values.mean()) / values.std())[:, None])

    codes, levels = pd.factorize(factorize(column)[0])
    if len(levels) > min(MAX_LEVELS, len(codes) / 2):
        raise ValueError(
            f"The covariate {key!r} has {len(levels)} categories for {len(codes)} cells, too many "
            "to fit. If it holds numbers as text, convert it with pandas.to_numeric."
        )
    n = len(codes)
    indicators = sparse.csr_array((np.ones(n), codes, np.arange(n + 1))).tocsc()
    # The largest level is the baseline, which keeps the design sparse and well conditioned.
    return indicators[:, np.delete(np.arange(len(levels)), np.bincount(codes).argmax())]


def _split_by_threshold(values: np.ndarray, labels: Labels) -> np.ndarray:
    """For each group, whether all its values lie to one side of all the others."""
    count = len(labels.groups)
    low, high = np.full(count, np.inf), np.full(count, -np.inf)
    np.minimum.at(low, labels.codes, values)
    np.maximum.at(high, labels.codes, values)
    above = (low[:, None] > high) | np.eye(count, dtype=bool)
    return (above.all(axis=0) | above.all(axis=1)) & np.isfinite(low)


def _refuse_joint_giveaway(design: sparse.csc_array, keys: list[str], labels: Labels) -> None:
    """Refuse a design that reproduces a group's indicator, as categories nested in groups do."""
    n, count = len(labels.codes), len(labels.groups)
    members = sparse.csr_array((np.ones(n), labels.codes, np.arange(n + 1)), shape=(n, count))
    sizes = np.bincount(labels.codes, minlength=count)
    shared = (design.T @ members).toarray() - np.outer(design.sum(axis=0), sizes / n)
    explained = (shared * np.linalg.solve(_scatter(design), shared)).sum(axis=0)
    _refuse_giveaway(keys, (explained > (1 - 1e-7) * sizes * (1 - sizes / n)) & (sizes > 0), labels)


def _refuse_giveaway(keys: list[str], determined: np.ndarray, labels: Labels) -> None:
    for group in labels.tested:
        if determined[labels.groups.index(group)]:
            raise ValueError(
                f"The covariates {keys} give the label away: they separate {group!r} perfectly "
                "from the other cells, which leaves nothing for genes to explain. "
                "Drop the covariate that stands for the label."
            )


def _scatter(design: sparse.csc_array) -> np.ndarray:
    sums = design.sum(axis=0)
    return (design.T @ design).toarray() - np.outer(sums, sums / design.shape[0])


def _independent_columns(design: sparse.csc_array) -> np.ndarray:
    """The columns that add something to the intercept and to the columns before them."""
    scatter = _scatter(design)
    factor = np.zeros_like(scatter)  # Cholesky's, with a column for each one that is kept
    kept: list[int] = []
    for j in range(len(scatter)):
        left = scatter[j:, j] - factor[j:, : len(kept)] @ factor[j, : len(kept)]
        if left[0] > _REDUNDANT * scatter[j, j]:
            factor[j:, len(kept)] = left / np.sqrt(left[0])
            kept.append(j)
    return np.array(kept, dtype=int)
