"""What panels need beyond a selection's input: lists of genes, and the cells that chose them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from spatialising._adata.frames import axis_names, in_memory, listing, not_found, read_column
from spatialising._adata.results.schema import is_result
from spatialising._adata.results.stored import read_result
from spatialising._runtime.scanpy_settings import log
from spatialising.model._checks import as_count

from .cells import Cells
from .expression import Expression, expression_source, read_expression

# Scored by default: about evenly spaced on a logarithmic axis.
_SIZES = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200, 300, 500, 700, 1000)


def gene_list(genes: Any, option: str) -> list[str]:
    """Distinct names, in the order given. A set has no order, so it is sorted."""
    if isinstance(genes, str):
        return [genes]
    if not pd.api.types.is_list_like(genes) or isinstance(genes, Mapping | pd.DataFrame):
        raise TypeError(f"{option} must be a list of gene names, not a {type(genes).__name__}.")
    names = list(genes)
    if strangers := [name for name in names if not isinstance(name, str)]:
        raise TypeError(
            f"{option} must hold gene names, but it holds {strangers[0]!r}. "
            "For a mask or positions, pass adata.var_names[mask]."
        )
    return list(dict.fromkeys(map(str, sorted(names) if isinstance(genes, set) else names)))


def read_genes(
    adata: AnnData,
    rows: np.ndarray,
    genes: list[str],
    candidates: pd.Index | None = None,
    *,
    layer: str | None,
    use_raw: bool,
) -> Expression:
    """The expression of `genes`, which must exist, and of any `candidates`."""
    _, var, where = expression_source(adata, layer, use_raw)
    names = axis_names(var)
    if missing := pd.Index(genes, dtype=object).difference(names, sort=False).tolist():
        others = f"Also missing: {listing(missing[1:])}." if missing[1:] else ""
        raise not_found(missing[0], f"the genes of {where}", names, others)
    wanted = names.isin(genes) | names.isin([] if candidates is None else candidates)
    return read_expression(adata, rows, layer=layer, use_raw=use_raw, mask_var=wanted)


def read_sizes(sizes: Any) -> list[int] | None:
    """The `sizes` option of `score_panel`."""
    if sizes is None:
        return None
    listed = list(sizes) if pd.api.types.is_list_like(sizes) else [sizes]
    if not listed:
        raise ValueError("sizes is empty. Pass at least one, or leave it out.")
    return [as_count(size, "Each of sizes") for size in listed]


def read_panels(
    adata: AnnData, panels: Any, sizes: list[int] | None, cells: Cells, folds: Iterable[np.ndarray]
) -> dict[tuple[str, int], list[list[str]]]:
    """The genes to score in each fold, by the name and size of their panel."""
    if not isinstance(panels, Mapping):
        panels = {panels if isinstance(panels, str) else "panel": panels}
    if not panels:
        raise ValueError("panels is empty. Pass at least one list of genes.")
    found = {}
    for name, source in panels.items():
        by_fold = _genes_by_fold(adata, str(name), source, cells, folds)
        length = min(map(len, by_fold))
        for size in sorted({min(size, length) for size in sizes or (*_SIZES, length)}):
            found[str(name), size] = [genes[:size] for genes in by_fold]
    return found


def _genes_by_fold(
    adata: AnnData, name: str, source: Any, cells: Cells, folds: Iterable[np.ndarray]
) -> list[list[str]]:
    """One panel's genes for each fold, with a warning if its held-out cells helped choose them."""
    key, by_fold, leak = None, [], ""
    if isinstance(source, str):
        key, source = source, _stored_genes(adata, source)
    if not callable(source):
        source = _panel_genes(source, name)
    for held_out in folds:
        training = np.zeros(adata.n_obs, dtype=bool)
        training[cells.rows[~held_out]] = True
        by_fold.append(_panel_genes(source(training), name) if callable(source) else source)
        # Asked at once: a function may overwrite its stored result in the next fold.
        origins = _results_that_begin_with(adata, by_fold[-1]) if key is None else [key]
        leaks = [_leak(adata, origin, cells.rows[held_out]) for origin in origins]
        leak = leak or min(leaks, default="")  # one clean origin clears them
    if leak:
        log(
            "warning",
            f"{leak}, which flatters the score of the panel {name!r}. Choose them with a mask_obs "
            "that leaves out the cells of test, or pass a function that chooses them from the "
            "training cells that it is given.",
        )
    return by_fold


def _panel_genes(genes: Any, name: str) -> list[str]:
    if not (names := gene_list(genes, f"The panel {name!r}")):
        raise ValueError(f"The panel {name!r} has no genes.")
    return names


def _function(entry: Any) -> str | None:
    return in_memory(entry["params"]).get("function") if is_result(entry) else None


def _stored_genes(adata: AnnData, key: str) -> Any:
    is_selection = _function(adata.uns.get(key)) == "ising_select"
    result = read_result(adata, key, "ising_select" if is_selection else "ising_panel")
    if "selected_genes" not in result:
        raise ValueError(f"adata.uns[{key!r}] has lost its genes. Choose them again.")
    return result["selected_genes"]


def _results_that_begin_with(adata: AnnData, genes: list[str]) -> list[str]:
    """The keys of the stored results that a bare list may have been copied from."""
    return [
        key
        for key, entry in adata.uns.items()
        if _function(entry) in ("ising_panel", "ising_select")
        and list(in_memory(entry.get("selected_genes", ()))[: len(genes)]) == genes
        and len(entry["params"].get("keep_genes", ())) < len(genes)  # those were not chosen
    ]


def _leak(adata: AnnData, key: str, rows: np.ndarray) -> str:
    """What to say of a stored result if it has seen any of these rows; otherwise nothing."""
    is_selection = _function(adata.uns[key]) == "ising_select"
    name = f"{key}_prob" if is_selection else f"{key}_fitted"
    if name not in adata.obs.columns:
        return f"With obs[{name!r}] missing, genes were perhaps chosen with held-out cells in view"
    column = read_column(adata.obs, name).iloc[rows]
    seen = column.notna() if is_selection else column.isin([True])
    return f"The genes of {key!r} were chosen with held-out cells in view" if seen.any() else ""
