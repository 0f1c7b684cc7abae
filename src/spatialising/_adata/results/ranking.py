"""What `sp.tl.rank_genes_groups` stores: scanpy's own layout."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from spatialising._adata.frames import listing
from spatialising._adata.read.cells import Cells
from spatialising._adata.read.expression import Expression
from spatialising._adata.read.labels import group_name
from spatialising._adata.target import Target
from spatialising._runtime.scanpy_settings import log
from spatialising.model._markers.result import MarkerTest

from .schema import params, table


def write_ranking(
    target: Target,
    key: str,
    cells: Cells,
    expression: Expression,
    tests: Sequence[MarkerTest],
    notes: dict[str, str],
    settings: dict[str, Any],
    *,
    asked: Any,
    n_genes: int | None,
    rankby_abs: bool,
    pts: bool,
    corr_method: str,
) -> Any:
    """Replace the table under `key`. The groups come in the order `asked` for, as in scanpy."""
    tested = [cells.groups[code] for test in tests for code in test.groups]
    listed = map(group_name, asked) if pd.api.types.is_list_like(asked, allow_sets=False) else ()
    groups = [group for group in dict.fromkeys([*listed, *tested]) if group in tested]
    names = expression.names.to_numpy(object)

    def stacked(field: str) -> np.ndarray:
        return np.vstack([getattr(test, field) for test in tests])[list(map(tested.index, groups))]

    scores, pvals = stacked("scores").astype(np.float32), stacked("pvals")
    order = _falling(abs(scores) if rankby_abs else scores)[:, :n_genes]
    is_bonferroni = corr_method == "bonferroni"
    columns = {
        "names": np.broadcast_to(names, scores.shape),
        "scores": scores,
        "logfoldchanges": stacked("logfoldchanges").astype(np.float32),
        "pvals": pvals,
        "pvals_adj": np.minimum(pvals * len(names), 1) if is_bonferroni else stacked("pvals_adj"),
    }
    result: dict[str, Any] = {
        field: np.rec.fromarrays(
            [row.take(ranks) for row, ranks in zip(values, order, strict=True)],
            [(group, values.dtype) for group in groups],
        )
        for field, values in columns.items()
    }
    if pts:
        result["pts"] = pd.DataFrame(stacked("pts").T, names, groups)
        if cells.reference is None:
            result["pts_rest"] = pd.DataFrame(stacked("pts_rest").T, names, groups)
        else:
            result["pts"][cells.reference] = tests[0].pts_rest[0]
        if slashed := [group for group in result["pts"] if "/" in group]:
            log(
                "warning",
                f"pts=True names a column after each group, and anndata may refuse to save the '/' "
                f"of {listing(slashed)}. Before saving, rename them or run again without pts.",
            )
    if notes:
        result["notes"] = table(group=notes, note=notes.values())
    settings = cells.settings | expression.settings | settings
    result["params"] = params(
        "rank_genes_groups",
        groupby=settings.pop("labels_key"),
        method="spatialising",
        corr_method=corr_method,
        scale=tests[0].scale,
        **settings,
    )
    return target.write(uns={key: result})


def _falling(scores: np.ndarray) -> np.ndarray:
    """Ties go by position, in digits that float32 lacks, as a stable sort is slow."""
    return np.argsort(1e-13 * np.arange(scores.shape[1]) * (abs(scores) + 1e-30) - scores)
