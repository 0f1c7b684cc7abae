"""The expression of the fitted cells, as a view that never copies X."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData

from spatialising._adata.frames import (
    axis_names,
    check_name,
    in_memory,
    listing,
    not_found,
    read_column,
    read_mask,
)
from spatialising._matrix import Matrix, Scale, Sums, refuse_bad_values
from spatialising._runtime.scanpy_settings import log

from .controls import is_control


@dataclass(frozen=True)
class Expression:
    """The fitted cells by the candidate genes, in the order of `var` (or of `raw.var`)."""

    matrix: Matrix
    names: pd.Index  # one for each column of `matrix`
    var_names: pd.Index  # of adata itself, which may lack some genes of .raw
    settings: dict[str, Any]  # how it was read, for `params`
    where: str  # its name, for messages
    log_base: float | None  # that `sc.pp.log1p` recorded

    @property
    def scale(self) -> Scale:
        """What the values are. It takes a pass, unless `sums` has made one."""
        refuse_bad_values(self.matrix, self.log_base, self.where, self.names)
        return Scale.of(self.matrix.survey, self.log_base)

    def sums(
        self, classes: Sequence[np.ndarray], groups: np.ndarray, weights: np.ndarray | None = None
    ) -> Sums:
        """`Matrix.sums`, whose one pass also checks the values."""
        sums = self.matrix.sums(classes, groups, weights, log_base=self.log_base)
        refuse_bad_values(self.matrix, self.log_base, self.where, self.names)
        return sums

    def checked(self) -> Self:
        """Refuse values that no fit survives, from the moments that a fit needs anyway."""
        if len(bad := self.names[~self.matrix.moments.finite]):
            raise ValueError(
                f"{self.where} has NaN or infinite values in {len(bad)} of its genes: "
                f"{listing(bad)}. Fill them in, or leave those genes out with mask_var."
            )
        return self

    def warn_of_counts(self, kind: str) -> None:
        """For a model that takes the values as they are, once their `Scale.kind` is known."""
        if kind == "counts":
            log(
                "warning",
                f"{self.where} seems to hold raw counts, which vary with each cell's depth. "
                "Normalise and logarithmise it first, with sc.pp.normalize_total and sc.pp.log1p.",
            )

    def take(self, subset: np.ndarray) -> Self:
        """Some of the cells, by ascending index."""
        is_whole = len(subset) == self.matrix.shape[0]
        return self if is_whole else replace(self, matrix=self.matrix.take_rows(subset))

    def find(self, genes: Any) -> np.ndarray:
        """The columns of these genes, in the order given."""
        genes = [genes] if isinstance(genes, str) else list(genes)
        columns = self.names.get_indexer(genes)
        if (columns < 0).any():
            raise not_found(genes[columns.argmin()], "the candidate genes", self.names)
        return columns

    def to_var(self, values: Any, fill: Any = None) -> Any:
        """Spread one value a candidate over `adata.var`, with `fill` (or missing) elsewhere."""
        source = self.names.get_indexer(self.var_names)
        return pd.api.extensions.take(values, source, allow_fill=True, fill_value=fill)


def read_expression(
    adata: AnnData,
    rows: np.ndarray,
    *,
    layer: str | None = None,
    use_raw: bool | None = False,
    mask_var: Any = None,
) -> Expression:
    """Find the expression and check its names. No value is read until a statistic asks."""
    values, var, where = expression_source(adata, layer, use_raw)
    names = axis_names(var)
    for index in (names, axis_names(adata.var)):
        if index.hasnans:
            raise ValueError("Some genes have no name (NaN). Name them, or drop them.")
        if index.dtype.kind in "iuf":
            raise TypeError("Gene names must be text, not numbers. Convert them with .astype(str).")
        if not index.is_unique:
            raise ValueError(
                f"Gene names are not unique ({listing(index[index.duplicated()].unique())}). "
                "Call adata.var_names_make_unique() first"
                + (", before setting adata.raw." if use_raw else ".")
            )
    if len(names) == 0:
        raise ValueError(f"{where} has no genes.")
    if np.ma.is_masked(values):
        raise ValueError(f"{where} has masked values. Fill them in with numpy.ma.filled.")
    if mask_var is None:
        keep = _without_controls(var, where)
    else:
        keep = _raw_mask(adata, mask_var) if use_raw else read_mask(var, mask_var, "var")
    matrix = Matrix(
        values.to_numpy() if isinstance(values, pd.DataFrame) else values,
        rows=None if len(rows) == adata.n_obs else rows,
        columns=None if keep.all() else np.flatnonzero(keep),
    )
    settings = {
        "layer": layer,
        "use_raw": bool(use_raw),
        "mask_var": mask_var if isinstance(mask_var, str | None) else "<array>",
    }
    log_base = in_memory(adata.uns.get("log1p", {})).get("base")
    return Expression(matrix, names[keep], axis_names(adata.var), settings, where, log_base)


def expression_source(
    adata: AnnData, layer: str | None, use_raw: bool | None
) -> tuple[Any, Any, str]:
    """The matrix to read, the table of its genes, and its name for messages."""
    if use_raw and layer is not None:
        raise ValueError("Pass either layer or use_raw=True, not both: .raw has no layers.")
    if use_raw:
        if adata.raw is None:
            raise ValueError("use_raw=True, but adata.raw is not set. Leave use_raw out.")
        _refuse_unrelated_raw(adata)
        return adata.raw.X, adata.raw.var, "adata.raw.X"
    if layer is not None:
        check_name(layer, "layer", "a matrix in adata.layers")
        if layer not in adata.layers:
            raise not_found(layer, "adata.layers", adata.layers)
        return adata.layers[layer], adata.var, f"adata.layers[{layer!r}]"
    values = _x_or_none(adata)
    if values is None:
        layers = listing(filter(None, adata.layers.keys()))
        raise ValueError(f"adata.X is empty. Pass layer; adata.layers holds {layers}.")
    return values, adata.var, "adata.X"


def has_x(adata: AnnData) -> bool:
    return _x_or_none(adata) is not None


def _x_or_none(adata: AnnData) -> Any:
    """Ask once: a view subsets its parent's X at every access."""
    try:
        return adata.X
    except KeyError:
        if "X" in adata.file:  # rather than a backed file that was saved without it
            raise
        return None


def _without_controls(var: Any, where: str) -> np.ndarray:
    controls = is_control(var)
    if controls.all():
        raise ValueError(f"{where} holds only control probes. Pass mask_var to use them.")
    if controls.any():
        names = listing(axis_names(var)[controls], 2)
        log("info", f"    leaving out {controls.sum()} control probes ({names})")
    return ~controls


def _refuse_unrelated_raw(adata: AnnData) -> None:
    """Markers would bear names that mean nothing in `var`, where they are written."""
    assert adata.raw is not None
    raw_var, names = adata.raw.var, axis_names(adata.var)
    if len(names) == 0 or names.isin(axis_names(raw_var)).any():
        return
    remedy = "give both the same kind of names"
    for key in raw_var.columns:  # SeuratDisk leaves them in "_index"
        if read_column(raw_var, key, "adata.raw.var").isin(names).any():
            remedy = f"set adata.raw.var.index = list(adata.raw.var[{key!r}])"
            break
    raise ValueError(
        f"adata.raw shares no gene name with adata.var: it has {listing(axis_names(raw_var), 2)}, "
        f"and var has {listing(names, 2)}. Pass use_raw=False, or {remedy}."
    )


def _raw_mask(adata: AnnData, mask: Any) -> np.ndarray:
    """A mask over the genes of .raw, from one that describes either those or adata's own."""
    assert adata.raw is not None
    raw_var = adata.raw.var
    if isinstance(mask, str):
        on_raw, on_var = mask in raw_var.columns, mask in adata.var.columns
    else:
        on_raw = np.shape(mask) == (raw_var.shape[0],)
        on_var = not on_raw
    keep = read_mask(raw_var, mask, "var") if on_raw else np.zeros(raw_var.shape[0], dtype=bool)
    if on_var or not on_raw:  # where both have the column, var's is the newer
        place = axis_names(raw_var).get_indexer(axis_names(adata.var))
        keep[place[place >= 0]] = read_mask(adata.var, mask, "var")[place >= 0]
    if not keep.any():
        raise ValueError("mask_var leaves none of the genes of adata.raw.")
    return keep
