"""Fold changes and fractions expressing, for reading a selection's coefficients."""

import numpy as np
import pandas as pd
from scipy import sparse

from spatialising._adata.frames import in_memory
from spatialising._adata.target import Target
from spatialising._runtime.scanpy_settings import scanpy_threads

from .stored import StaleResultError, gene_names, reopen

_COLUMNS = ("logfoldchanges", "pct_nz_group", "pct_nz_reference")
# No logarithm of an expression value is larger, in any usual base.
_LARGEST_LOGARITHM = 25
_CELLS_TIMES_GENES_A_PASS = 2**28


def summarise_expression(
    target: Target, key: str, groups: pd.Series, genes: pd.Series
) -> dict[str, np.ndarray]:
    """scanpy's three descriptive columns for each (group, gene); NaN where they cannot be known."""
    columns = {name: np.full(len(genes), np.nan) for name in _COLUMNS}
    try:
        selection = reopen(target, key, to_write=False)
    except StaleResultError:  # the reader has warned of it
        return columns
    present = gene_names(target.adata, selection.result)
    known = genes.isin(present).to_numpy()
    if not known.any() or not selection.has_expression:
        return columns

    # All selected genes tell whether the values are logarithms, whichever group is asked for.
    telling = present.intersection(selection.result["selected_genes"])
    labels, wanted = selection.labels, telling.union(genes[known].unique())
    with scanpy_threads(None):
        expression = selection.expression(wanted, check_values=False)
        n, d = expression.matrix.shape
        members = sparse.csc_array((np.ones(n), labels.codes, np.arange(n + 1)))
        batches = np.array_split(np.arange(d), min(d, 1 + n * d // _CELLS_TIMES_GENES_A_PASS))
        parts = [_totals(expression.matrix.read(batch), members) for batch in batches]
    sums, detected, lowest, highest, is_whole = map(np.hstack, zip(*parts, strict=True))

    group = pd.Index(labels.groups).get_indexer(groups[known])
    gene, sizes = expression.find(genes[known]), np.bincount(labels.codes)

    def averages(totals: np.ndarray) -> np.ndarray:
        """In the group and in what it is compared with. Centred values have no zero to go by."""
        inside = totals[group, gene]
        if labels.reference is None:
            outside = (totals.sum(axis=0)[gene] - inside) / (n - sizes[group])
        else:
            reference = labels.groups.index(labels.reference)
            outside = totals[reference, gene] / sizes[reference]
        return np.where(lowest[gene] >= 0, [inside / sizes[group], outside], np.nan)

    means = averages(sums)
    judged = expression.find(telling if len(telling) else wanted)
    if highest[judged].max() <= _LARGEST_LOGARITHM and not is_whole[judged].all():
        base = in_memory(target.adata.uns.get("log1p", {})).get("base")
        np.expm1(means * np.log(base or np.e), means, where=highest[gene] <= _LARGEST_LOGARITHM)
    inside, outside = np.maximum(means, 0) + 1e-9
    columns["logfoldchanges"][known] = np.log2(inside / outside)
    columns["pct_nz_group"][known], columns["pct_nz_reference"][known] = averages(detected)
    return columns


def _totals(values: sparse.csc_array, members: sparse.csc_array) -> tuple[np.ndarray, ...]:
    return (
        (members @ values).toarray(),
        (members @ (values != 0)).toarray(),
        values.min(axis=0).toarray().ravel(),
        values.max(axis=0).toarray().ravel(),
        (values - values.floor()).sum(axis=0) == 0,
    )
