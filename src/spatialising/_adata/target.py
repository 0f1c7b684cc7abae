"""The object that a call reads from and writes to."""

import re
import threading
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
from anndata import AnnData, ImplicitModificationWarning

from spatialising._matrix import check_file

from .elements import find_table, is_spatialdata, with_table
from .results.schema import is_ranking, is_result

_ABSENT = object()
_writing = threading.Lock()


class Target:
    """An AnnData, or a table of a SpatialData, that stays untouched until `write`."""

    def __init__(self, data: Any, *, table_key: str | None = None, copy: bool = False) -> None:
        self.sdata: Any = None
        self.table_key, self.copy = table_key, copy
        if is_spatialdata(data):
            self.sdata, self.table_key = data, find_table(data, table_key)
            data = data.tables[self.table_key]
        elif not isinstance(data, AnnData):
            raise TypeError(
                f"Expected an AnnData or a SpatialData, not a {type(data).__name__}. "
                "sp.model takes plain arrays."
            )
        elif table_key is not None:
            raise ValueError("table_key chooses a table of a SpatialData, but this is an AnnData.")
        self.adata: AnnData = data
        if self.adata.isbacked and self.adata.file.is_open:
            check_file(self.adata.file["/"])
        if copy and self.adata.isbacked:
            raise ValueError(
                "A backed AnnData cannot be copied. Use copy=False, which writes to the object "
                "in memory and never to its file, or load it with .to_memory()."
            )

    def check_writable(self) -> None:
        """Refuse, before any fitting, an object that could not take the result."""
        if self.adata.isbacked and self.adata.is_view:
            raise ValueError(
                "A view of a backed AnnData cannot take results. Pass the whole object with "
                "mask_obs or mask_var, or load the view with .to_memory()."
            )

    def check_key(self, key: object, function: str) -> None:
        """Refuse a `key_added` that could not be saved, or that `function` did not write."""
        pattern = r"[^/\\]*[^/\\.][^/\\]*" if self.sdata is None else r"(?!__)\w[\w.-]*"
        if not isinstance(key, str) or not re.fullmatch(pattern, key):
            raise ValueError(
                f"key_added={key!r} could not be saved. Use letters, digits and underscores."
            )
        if key == "spatial":
            raise ValueError("'spatial' is squidpy's key for images and graphs. Choose another.")
        if key not in self.adata.uns:
            if self.sdata is not None and key.lower() in map(str.lower, self.adata.uns):
                raise ValueError(
                    f"key_added={key!r} could not be saved: a key of the table's uns differs "
                    "from it only in case, which SpatialData forbids. Choose another."
                )
            return
        if function == "rank_genes_groups" and is_ranking(self.adata.uns[key]):
            return
        if not is_result(self.adata.uns[key]):
            raise ValueError(
                f"adata.uns[{key!r}] holds something that spatialising did not write. "
                "Choose another key_added, or delete it first."
            )
        if (owner := self.adata.uns[key]["params"].get("function")) != function:
            raise ValueError(
                f"adata.uns[{key!r}] holds a result of sp.tl.{owner}, which sp.tl.{function} "
                "would destroy. Choose another key_added, or delete it first."
            )

    def write(self, *, drop: Iterable[tuple[str, str]] = (), **slots: Mapping[str, Any]) -> Any:
        """Write all of a result or none of it, and return what the public call returns.

        `slots` maps "obs", "var", "obsp" or "uns" to the entries to set there, with columns given
        by position. `drop` lists (slot, name) pairs to remove if present.
        """
        adata = self.adata.copy() if self.copy else self.adata
        changes = dict.fromkeys(drop, _ABSENT) | {
            (slot, name): value.array if isinstance(value, pd.Series) else value
            for slot, entries in slots.items()
            for name, value in entries.items()
        }
        with _writing:
            if adata.is_view:
                message = "Received a view of an AnnData. Making a copy."
                warnings.warn(message, ImplicitModificationWarning, stacklevel=3)
                adata.uns = dict(adata.uns)  # setting an attribute detaches a view
            _apply(adata, changes)
        if not self.copy:
            return None
        return adata if self.sdata is None else with_table(self.sdata, str(self.table_key), adata)


def _apply(adata: AnnData, changes: dict[tuple[str, str], Any]) -> None:
    before = {(slot, name): _get(adata, slot, name) for slot, name in changes}
    try:
        for (slot, name), value in changes.items():
            _set(adata, slot, name, value)
    except BaseException:  # Ctrl-C too
        for (slot, name), value in before.items():
            _set(adata, slot, name, value)
        raise


def _get(adata: AnnData, slot: str, name: str) -> Any:
    holder = getattr(adata, slot)
    value = holder[name] if name in holder.keys() else _ABSENT  # noqa: SIM118 (lazy frames)
    return value.array if isinstance(value, pd.Series) else value


def _set(adata: AnnData, slot: str, name: str, value: Any) -> None:
    holder = getattr(adata, slot)
    is_lazy_frame = slot in ("obs", "var") and not isinstance(holder, pd.DataFrame)
    if value is not _ABSENT:
        holder[name] = value
    elif name in holder.keys():  # noqa: SIM118
        del (holder.ds if is_lazy_frame else holder)[name]
