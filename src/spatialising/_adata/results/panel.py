"""What `ising_panel` and `score_panel` store."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from spatialising._adata.read.expression import Expression
from spatialising._adata.read.labels import Labels
from spatialising._adata.target import Target
from spatialising.model._panel.choose import Panel
from spatialising.model._panel.score import f1_scores, recalls

from .schema import params, table, text_array


def write_panel(
    target: Target,
    key: str,
    panel: Panel,
    expression: Expression,
    labels: Labels,
    n_kept: int,
    settings: Mapping[str, Any],
) -> Any:
    genes, names = text_array(expression.names[panel.columns]), text_array(labels.tested)
    final = dict(zip(labels.tested, panel.scores[-1], strict=True))
    rows, served = panel.serves.nonzero()
    order = np.lexsort((-panel.gains[rows, served], rows))
    rows, served = rows[order], served[order]
    result = {
        "selected_genes": genes,
        "genes": table(
            gene=genes,
            group=names[served[np.searchsorted(rows, np.arange(len(genes)))]],
            gain=panel.gains.mean(axis=1),
            score=panel.scores[1:].mean(axis=1),
            kept=np.arange(len(genes)) < n_kept,
        ),
        "served": table(
            gene=genes[rows],
            group=names[served],
            gain=panel.gains[rows, served],
            effect=panel.effects[rows, served],
        ),
        "groups": table(
            group=text_array(labels.sizes),
            n_obs=np.array(list(labels.sizes.values())),
            score=np.array([final.get(group, np.nan) for group in labels.sizes]),
            note=text_array(labels.skipped.get(group, "") for group in labels.sizes),
        ),
        "params": params("ising_panel", **settings),
    }
    fitted = np.zeros(target.adata.n_obs, dtype=bool)
    fitted[labels.rows] = True
    selected = expression.var_names.isin(genes)
    return target.write(
        obs={f"{key}_fitted": fitted}, var={f"{key}_selected": selected}, uns={key: result}
    )


def write_panel_scores(
    target: Target,
    key: str,
    counts: Mapping[tuple[str, int], np.ndarray],
    folds: list[str],
    groups: list[str],
    settings: Mapping[str, Any],
) -> Any:
    """`counts` holds each fold's confusion matrix, for each panel and size."""
    panels, sizes = text_array(name for name, _ in counts), np.array([size for _, size in counts])
    by_fold = np.array(list(counts.values()))
    pooled = by_fold.sum(axis=1)
    f1 = f1_scores(pooled)

    def long(**columns: np.ndarray) -> Any:
        """One row for each panel and size, and for each entry along the columns' last axis."""
        arrays = np.broadcast_arrays(panels[:, None], sizes[:, None], *columns.values())
        names = "panel", "n_genes", *columns
        return table(**{name: array.ravel() for name, array in zip(names, arrays, strict=True)})

    result = {
        "scores": table(
            panel=panels,
            n_genes=sizes,
            macro_f1=np.nanmean(f1, axis=1),
            balanced_accuracy=np.nanmean(recalls(pooled), axis=1),
        ),
        "folds": long(fold=text_array(folds), macro_f1=np.nanmean(f1_scores(by_fold), axis=2)),
        "groups": long(group=text_array(groups), n_obs=pooled.sum(axis=2), f1=f1),
        "params": params("score_panel", **settings),
    }
    return target.write(uns={key: result})
