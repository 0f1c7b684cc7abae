"""Reading results back, and telling whether they still describe the object."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from spatialising._adata.frames import axis_names, in_memory, listing, not_found, read_column
from spatialising._adata.read.cells import Cells, read_cells
from spatialising._adata.read.covariates import read_covariates
from spatialising._adata.read.expression import Expression, has_x, read_expression
from spatialising._adata.read.labels import Labels, factorize, read_labels
from spatialising._adata.target import Target
from spatialising._runtime.scanpy_settings import log

from .schema import FORMAT_VERSION, is_result, table

_FIELDS = {"selected_genes", "groups", "coefficients", "candidates", "path", "fingerprint"}
_FINGERPRINT = {"n_obs", "n_fitted", "cells", "expression"}


class StaleResultError(ValueError):
    """The object has changed since the selection, in a way that the call cannot follow."""


def read_result(adata: AnnData, key: str, function: str = "ising_select") -> dict[str, Any]:
    """What `sp.tl.<function>` stored in `uns[key]`, in memory. Do not edit its tables."""
    if key not in adata.uns:
        ours = [name for name, entry in adata.uns.items() if is_result(entry)]
        remedy = f"Run sp.tl.{function} first; concatenating objects drops its result."
        if ours:
            raise not_found(key, "the results in adata.uns", ours, remedy)
        raise KeyError(f"adata.uns has no result {key!r}. {remedy}")
    result = in_memory(adata.uns[key]) if is_result(adata.uns[key]) else None
    if result is None or result["params"].get("function") != function:
        raise ValueError(f"adata.uns[{key!r}] is not a result of sp.tl.{function}. Check key.")
    if result["params"]["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"adata.uns[{key!r}] has format version {result['params']['format_version']}, and "
            f"this release reads up to {FORMAT_VERSION}. Upgrade spatialising."
        )
    if function == "ising_select" and not _is_whole(result):
        raise StaleResultError(_stale(key, "parts of it are gone, as after concatenating objects"))
    return result


def _is_whole(result: Mapping[str, Any]) -> bool:
    """`anndata.concat` with `uns_merge` keeps only the entries on which the objects agree."""
    return result.keys() >= _FIELDS and result["fingerprint"].keys() >= _FINGERPRINT


def read_selection(adata: AnnData, key: str) -> dict[str, Any]:
    """A stored selection, to show as it was fitted; warns if the object has changed since."""
    result = read_result(adata, key)
    reason = _why_cells_differ(adata, key, result)
    if reason := reason or _why_genes_differ(adata, result, result["selected_genes"]):
        warnings.warn(
            f"{_stale(key, reason)} What follows describes the data as it was fitted.",
            stacklevel=3,
        )
    fitted = result["groups"].dropna(subset="beta")
    if len(unconverged := fitted["group"][~fitted["converged"]]):
        log("warning", f"The fit of {listing(unconverged)} did not converge; treat it with care.")
    return result


@dataclass(frozen=True)
class Selection:
    """A stored selection whose cells and labels are still those of the object."""

    target: Target
    key: str
    result: dict[str, Any]
    fitted: np.ndarray  # a mask over obs

    @property
    def params(self) -> dict[str, Any]:
        return self.result["params"]

    @cached_property
    def labels(self) -> Labels:
        """The fitted cells and their groups, for a follow-up that needs no positions."""
        return read_labels(self.target.adata, self.params["labels_key"], **self._choice)

    @cached_property
    def cells(self) -> Cells:
        """The fitted cells, with the selection's slides and positions or graph."""
        return read_cells(
            self.target,
            self.params["labels_key"],
            **self._choice,
            library_key=self.params.get("library_key") or False,
            spatial_key=self.params["spatial_key"],
            connectivity_key=self.params.get("connectivity_key"),
        )

    def covariates(self, labels: Labels | None = None) -> sparse.csc_array | None:
        """The selection's covariates, for all its cells or for some (`cells.take(...)`)."""
        keys = self.params.get("covariates")
        return read_covariates(self.target.adata, keys, labels or self.labels, check_labels=False)

    @property
    def has_expression(self) -> bool:
        """Whether the matrix that was fitted is still there; it may be dropped to save space."""
        adata, layer = self.target.adata, self.params.get("layer")
        if self.params["use_raw"]:
            return adata.raw is not None
        return has_x(adata) if layer is None else layer in adata.layers

    def expression(self, genes: Any) -> Expression:
        """The present values of some genes in the selection's layer, in the order of `var`."""
        adata, use_raw = self.target.adata, bool(self.params["use_raw"])
        if reason := _why_genes_differ(adata, self.result, genes):
            raise StaleResultError(_stale(self.key, reason))
        if not self.has_expression:
            raise StaleResultError(_stale(self.key, "the matrix that it was fitted on is gone"))
        return read_expression(
            adata,
            np.flatnonzero(self.fitted),
            layer=self.params.get("layer"),
            use_raw=use_raw,
            mask_var=gene_names(adata, self.result).isin(genes),
        )

    def candidates(self) -> Expression:
        """Every gene that the selection chose from, for a follow-up that selects again."""
        expression = self.expression(self.result["tested_genes"]).checked()
        if not np.isclose(shape_of(expression), self.result["fingerprint"]["expression"], 1e-4):
            raise StaleResultError(_stale(self.key, "the expression values have changed"))
        return expression

    def write(self, *, inside: Mapping[str, Any] | None = None, **slots: Mapping[str, Any]) -> Any:
        """Write a follow-up's result, as `Target.write` does, and `inside` into `uns[key]`.

        The entries are recorded, so that the next selection under this key can drop them.
        """
        written = {(slot, name) for slot, entries in slots.items() for name in entries}
        entries = sorted(written.union(follow_ups(self.target.adata, self.key)))
        record = table(slot=[slot for slot, _ in entries], name=[name for _, name in entries])
        result = {**self.result, **(inside or {}), "follow_ups": record}
        uns = {**slots.pop("uns", {}), self.key: result}
        return self.target.write(drop=(), uns=uns, **slots)

    @property
    def _choice(self) -> dict[str, Any]:
        groups = self.params["groups"]
        if not isinstance(groups, str):
            groups = self.result["groups"].dropna(subset="beta")["group"]
        return {"groups": groups, "reference": self.params["reference"], "mask_obs": self.fitted}


def reopen(target: Target, key: str, *, to_write: bool = True) -> Selection:
    """Open a selection for a follow-up, or raise `StaleResultError`. Order does not matter."""
    if to_write:
        target.check_writable()
    result = read_result(target.adata, key)
    if reason := _why_cells_differ(target.adata, key, result):
        raise StaleResultError(_stale(key, reason))
    fitted = read_column(target.adata.obs, f"{key}_prob").notna().to_numpy()
    return Selection(target, key, result, fitted)


def follow_ups(adata: AnnData, key: str) -> list[tuple[str, str]]:
    """The (slot, name) of everything that follow-ups of this selection wrote outside it."""
    if "follow_ups" not in adata.uns.get(key, {}):
        return []
    record = in_memory(adata.uns[key]["follow_ups"])
    return list(zip(record["slot"], record["name"], strict=True))


def gene_names(adata: AnnData, result: Mapping[str, Any]) -> pd.Index:
    """The genes now present in the matrix that a result was fitted on."""
    if not result["params"]["use_raw"]:
        return axis_names(adata.var)
    return pd.Index([]) if adata.raw is None else axis_names(adata.raw.var)


def digest(codes: np.ndarray, groups: list[str], probability: np.ndarray) -> str:
    """A checksum of the fitted cells' labels that ignores their order.

    Each cell is known by its fitted probability, which travels with it through any subsetting
    and is far cheaper to hash than its name.
    """
    names = pd.util.hash_array(np.array([*groups, ""], dtype=object), categorize=False)
    cells = probability.astype(np.float32).view(np.uint32)
    return f"{pd.util.hash_array(names[codes] ^ cells).sum():016x}"


def shape_of(expression: Expression) -> float:
    """A summary of the values that ignores the genes' order, origin and unit, as the fit does."""
    moments = expression.matrix.moments
    varies = moments.sd > 0
    return float(np.sum(moments.weight[varies] / moments.sd[varies]))


def _why_cells_differ(adata: AnnData, key: str, result: Mapping[str, Any]) -> str:
    labels_key, stored = result["params"]["labels_key"], result["fingerprint"]
    for name in (labels_key, f"{key}_prob"):
        if name not in adata.obs.columns:
            return f"adata.obs[{name!r}] is gone"
    probability = read_column(adata.obs, f"{key}_prob").to_numpy(dtype=float, na_value=np.nan)
    fitted = ~np.isnan(probability)
    if fitted.sum() != stored["n_fitted"]:
        return f"it was fitted on {stored['n_fitted']} cells and the object has {fitted.sum()} such"
    if adata.n_obs > stored["n_obs"]:
        return "cells have been added"
    codes, groups = factorize(read_column(adata.obs, labels_key)[fitted])
    if digest(codes, groups, probability[fitted]) != stored["cells"]:
        return f"the cells or their labels in adata.obs[{labels_key!r}] have changed"
    return ""


def _why_genes_differ(adata: AnnData, result: Mapping[str, Any], genes: Any) -> str:
    missing = pd.Index(genes, dtype=object).difference(gene_names(adata, result), sort=False)
    return f"genes have been removed or renamed ({listing(missing)})" if len(missing) else ""


def _stale(key: str, reason: str) -> str:
    return f"The selection {key!r} is stale: {reason}. Run sp.tl.ising_select again."
