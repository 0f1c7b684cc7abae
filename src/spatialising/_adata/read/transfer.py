"""The two sides of a prediction: the cells that teach, and the cells to label."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from spatialising._adata.elements import annotation
from spatialising._adata.frames import listing, read_mask
from spatialising._adata.target import Target
from spatialising._runtime.scanpy_settings import log
from spatialising.model._labels.embedding import LogExpression, embed
from spatialising.model._labels.predict import Tissue

from .cells import Cells, locate
from .expression import Expression, read_expression
from .labels import Labels, read_labels

_FEWEST_CELLS = 30  # to standardise genes on
# Unrelated lists, such as the mouse's and the human's, share a few names by chance.
_FEWEST_GENES, _LEAST_SHARE = 10, 0.02
_N_BLOCKS = 64  # from which folds are made


@dataclass(frozen=True)
class Side:
    """Some cells of one object. A cell without a label has the code −1."""

    cells: Cells
    expression: Expression

    def by_region(self) -> np.ndarray:
        """The cells slide by slide, and block by block within a slide."""
        return self.cells.order(_N_BLOCKS)


def read_sides(
    target: Target,
    source: Target | None,
    labels_key: str,
    mask_obs: Any,
    mask_var: Any,
    **options: Any,
) -> tuple[Side, Side]:
    """The source and the target, which are one if there is no `source`."""
    target.check_writable()
    rows = np.flatnonzero(read_mask(target.adata.obs, mask_obs, "obs"))
    codes = np.full(len(rows), -1, np.int32)
    if source is None:
        labels = read_labels(target.adata, labels_key, mask_obs=mask_obs)
        codes[rows.searchsorted(labels.rows)] = labels.codes
        side = _read_side(target, replace(labels, rows=rows, codes=codes), mask_var, **options)
        return side, side

    if len(rows) < _FEWEST_CELLS:
        raise ValueError(
            f"Genes are standardised within each object, which takes {_FEWEST_CELLS} cells, and "
            f"there are {len(rows)} to label. Label the whole section, and subset it afterwards."
        )
    try:
        labels = read_labels(source.adata, labels_key)
        own = _applicable(source.adata, target.adata, options)
        teacher = _read_side(source, labels, is_dissociated=_lacks_places(source, options), **own)
        teacher.expression.scale  # noqa: B018 (checks the values)
    except (KeyError, TypeError, ValueError) as error:
        error.args = (f"In source: {error.args[0]}", *error.args[1:])
        raise
    unlabelled = replace(labels, rows=rows, codes=codes)
    return teacher, _read_side(
        target, unlabelled, mask_var, **_applicable(target.adata, source.adata, options)
    )


def read_tissues(source: Side, target: Side, genes: Any, k: int) -> tuple[Tissue, Tissue, pd.Index]:
    """Both sides on their shared components, and the genes behind those."""
    sides = [source] if source is target else [source, target]
    names = _shared_genes(source.expression.names, target.expression.names, genes)
    embeddings, used = embed(
        [
            LogExpression.of(e.matrix, e.names.get_indexer(names), e.scale, side.cells.order())
            for side in sides
            for e in [side.expression]
        ]
    )
    tissues = []
    for cells, embedding in zip([side.cells for side in sides], embeddings, strict=True):
        graph = cells.graph(k).astype(np.float32) if cells.has_space else None
        tissues.append(Tissue(embedding, cells.codes, cells.slides, graph))
    return tissues[0], tissues[-1], names[np.sort(used)]


def _read_side(
    target: Target,
    labels: Labels,
    mask_var: Any = None,
    *,
    layer: str | None,
    use_raw: bool | None,
    library_key: str | bool | None,
    spatial_key: str,
    connectivity_key: str | None,
    is_dissociated: bool = False,
) -> Side:
    if is_dissociated:
        log("info", "    the source has no coordinates, so only its expression is learned from")
        connectivity_key = None
    cells = locate(target, labels, library_key, spatial_key, connectivity_key, not is_dissociated)
    expression = read_expression(
        target.adata, cells.rows, layer=layer, use_raw=use_raw, mask_var=mask_var
    )
    return Side(cells, expression)


def _lacks_places(source: Target, options: dict[str, Any]) -> bool:
    adata, key = source.adata, options["connectivity_key"]
    has_elements = source.sdata is not None and annotation(adata)
    return not (options["spatial_key"] in adata.obsm or has_elements or _has_graph(adata, key))


def _has_graph(adata: AnnData, key: Any) -> bool:
    return key in adata.obsp or f"{key}_connectivities" in adata.obsp


def _applicable(adata: AnnData, other: AnnData, options: dict[str, Any]) -> dict[str, Any]:
    """Leave out an option that only the other object can follow, as for one section of twenty."""
    follows = {
        "library_key": lambda data, key: not isinstance(key, str) or key in data.obs.columns,
        "layer": lambda data, key: not isinstance(key, str) or key in data.layers,
        "use_raw": lambda data, key: data.raw is not None,
        "connectivity_key": lambda data, key: not isinstance(key, str) or _has_graph(data, key),
    }
    return options | {
        name: None
        for name, can in follows.items()
        if not can(adata, options[name]) and can(other, options[name])
    }


def _shared_genes(ours: pd.Index, theirs: pd.Index, genes: Any) -> pd.Index:
    """In alphabetical order, so that the order of neither object's columns matters."""
    shared = ours.intersection(theirs).sort_values()
    if genes is None:
        smaller = min(len(ours), len(theirs))
        if len(shared) < max(min(_FEWEST_GENES, smaller), _LEAST_SHARE * smaller):
            raise ValueError(
                f"source and adata share only {len(shared)} gene names: source has "
                f"{listing(ours, 2)}, and adata {listing(theirs, 2)}. Give both the same kind of "
                "var_names, or pass the shared ones as genes if so few are meant."
            )
        return shared
    wanted = pd.Index([genes] if isinstance(genes, str) else list(genes)).unique()
    missing = wanted[~wanted.isin(shared)]
    if 2 * len(missing) > len(wanted) or len(wanted) == 0:
        raise ValueError(
            f"Only {len(wanted) - len(missing)} of the {len(wanted)} genes are shared; missing are "
            f"{listing(missing)}. Pass genes as a list of names that all objects have in var_names."
        )
    if len(missing):
        log("warning", f"Leaving out genes that an object lacks: {listing(missing)}.")
    return shared[shared.isin(wanted)]
