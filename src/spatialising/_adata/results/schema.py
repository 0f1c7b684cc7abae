"""The building blocks of stored results: only what survives h5ad, zarr and SpatialData."""

from collections.abc import Iterable, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

# Raise this when a release stores something that older ones would misread; see docs/format.md.
FORMAT_VERSION = 1
_RELEASE = version("spatialising")


def is_result(entry: object) -> bool:
    """Whether an entry of `uns` was written by this package."""
    return (
        isinstance(entry, Mapping)
        and isinstance(entry.get("params"), Mapping)
        and "format_version" in entry["params"]
    )


def is_ranking(entry: object) -> bool:
    """Whether an entry of `uns` is a table of `rank_genes_groups`, ours or scanpy's."""
    return isinstance(entry, Mapping) and "names" in entry and "groupby" in entry.get("params", ())


def params(function: str, **settings: Any) -> dict[str, Any]:
    """The `params` of a result: the name of the call, its settings and the format version."""
    return {
        "function": function,
        "format_version": FORMAT_VERSION,
        "spatialising_version": _RELEASE,
        **{name: _storable(value) for name, value in settings.items()},
    }


def text_array(values: Iterable[object]) -> np.ndarray:
    """Names, as an array that can be saved even when it is empty."""
    return np.array([str(value) for value in values], dtype=object)


def table(**columns: Any) -> pd.DataFrame:
    """A table that can be saved. Give an empty numeric column as an array, to fix its dtype."""
    return pd.DataFrame({name: _column(values) for name, values in columns.items()})


def _column(values: Any) -> pd.Series:
    if not hasattr(values, "dtype"):
        values = list(values)
        values = np.array(
            values, dtype=object if not values or isinstance(values[0], str) else None
        )
    array = np.asarray(values)
    return (
        pd.Series(text_array(array), dtype=object)
        if array.dtype.kind in "OUT"
        else pd.Series(array)
    )


def _storable(value: Any) -> Any:
    if pd.api.types.is_list_like(value):
        return _column(value).to_numpy(copy=True)
    return value.item() if isinstance(value, np.generic | np.ndarray) else value
