"""What panels need beyond a selection's input: lists of genes, and an even sample of cells."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from spatialising._adata.frames import axis_names, in_memory, listing, not_found, read_mask
from spatialising._adata.results.schema import is_result
from spatialising._adata.results.stored import read_result
from spatialising._runtime.scanpy_settings import log

from .cells import Cells
from .expression import Expression, expression_source, read_expression
from .labels import group_name

# Genes, or a function that chooses them from a mask of the training cells.
GeneSource = list[str] | Callable[[np.ndarray], Any]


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


def read_panels(adata: AnnData, panels: Any, has_test: bool) -> dict[str, GeneSource]:
    """The `panels` option of `score_panel`, by name."""
    if not isinstance(panels, Mapping):
        panels = {panels if isinstance(panels, str) else "panel": panels}
    if not panels:
        raise ValueError("panels is empty. Pass at least one list of genes.")
    sources: dict[str, GeneSource] = {}
    for name, source in panels.items():
        if isinstance(source, str):
            source = _stored_genes(adata, source, has_test)
        sources[str(name)] = source if callable(source) else panel_genes(source, str(name))
    return sources


def panel_genes(genes: Any, name: str) -> list[str]:
    if not (names := gene_list(genes, f"The panel {name!r}")):
        raise ValueError(f"The panel {name!r} has no genes.")
    return names


def _stored_genes(adata: AnnData, key: str, has_test: bool) -> Any:
    entry: Any = adata.uns.get(key)
    function = in_memory(entry["params"]).get("function") if is_result(entry) else None
    result = read_result(adata, key, function if function == "ising_select" else "ising_panel")
    if "selected_genes" not in result:
        raise ValueError(f"adata.uns[{key!r}] has lost its genes. Choose them again.")
    if result["params"].get("mask_obs") is None or not has_test:
        log(
            "warning",
            f"The genes of {key!r} were chosen with held-out cells in view, which flatters "
            "their score. Choose them with mask_obs, and pass the other cells as test.",
        )
    return result["selected_genes"]


def read_test_cells(adata: AnnData, cells: Cells, test: Any) -> np.ndarray:
    """The `test` option, which is slides or a mask, as a mask over `cells`."""
    listed = list(test) if pd.api.types.is_list_like(test) else [test]
    is_column = (
        isinstance(test, str) and test in adata.obs.columns and test not in cells.slide_names
    )
    if is_column or len(listed) == adata.n_obs or (listed and np.asarray(listed).dtype == bool):
        try:
            held_out = read_mask(adata.obs, test, "obs")[cells.rows]
        except (ValueError, TypeError) as error:
            raise type(error)(str(error).replace("mask_obs", "test")) from None
    else:
        names = [group_name(slide) for slide in listed]
        for name in names:
            if name not in cells.slide_names:
                remedy = "test takes slides of library_key, a boolean column of obs, or a mask."
                raise not_found(name, "the slides", filter(None, cells.slide_names), remedy)
        held_out = np.isin(cells.slide_names, names)[cells.slides]
    if held_out.all() or not held_out.any():
        raise ValueError(
            f"test holds {'all' if held_out.any() else 'none'} of the labelled cells. It must "
            "leave some to train on and some to test on; mask_obs must keep both."
        )
    return held_out


def tissue_order(cells: Cells) -> np.ndarray:
    """The cells by slide, then position, then name: an order that ignores the order of rows."""
    names = pd.util.hash_array(cells.obs_names[cells.rows].to_numpy(object), categorize=False)
    axes = () if cells.positions is None else cells.positions.T
    return np.lexsort((names, *axes, slide_ranks(cells)))


def slide_ranks(cells: Cells) -> np.ndarray:
    """Each cell's slide, numbered by name and not by the order of the categories."""
    return np.argsort(np.argsort(cells.slide_names))[cells.slides]
