"""Fold changes and fractions expressing, for reading a selection's coefficients."""

import numpy as np
import pandas as pd

from spatialising._adata.target import Target
from spatialising._runtime.scanpy_settings import scanpy_threads
from spatialising.model._markers.pooled import describe

from .stored import StaleResultError, gene_names, reopen

# scanpy's names, and the fields of `MarkerTest` behind them
_COLUMNS = {
    "logfoldchanges": "logfoldchanges",
    "pct_nz_group": "pts",
    "pct_nz_reference": "pts_rest",
}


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

    labels = selection.labels
    with scanpy_threads(None):
        # A few genes can misjudge the scale, so all are read unless they bear out the record.
        for to_read in (genes[known], present.intersection(selection.result["tested_genes"])):
            expression = selection.expression(to_read)
            matrix = expression.matrix
            sums = matrix.sums([labels.codes], labels.codes, log_base=expression.log_base)
            if sums.scale.kind == selection.params.get("scale"):
                break
    if matrix.survey.has_negatives or not np.isfinite(matrix.survey.totals).all():
        return columns  # centred values have no zero to go by

    for subset, names in labels.comparisons():
        codes = [labels.groups.index(name) for name in names]
        found = describe(np.empty(0), sums, labels.codes[subset], codes)
        wanted = known & groups.isin(names).to_numpy()
        entries = pd.Index(names).get_indexer(groups[wanted]), expression.find(genes[wanted])
        for column, field in _COLUMNS.items():
            columns[column][wanted] = getattr(found, field)[entries]
    return columns
