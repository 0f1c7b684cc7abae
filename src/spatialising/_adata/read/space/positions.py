"""The coordinates of cells."""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from spatialising._adata.elements import annotation, element_centroids
from spatialising._adata.frames import R_INTEGER_NA, check_name, in_memory, not_found
from spatialising._adata.target import Target

_IDENTIFIER = re.compile(r"(^|[\W_])(id|index|barcode|unnamed|in_tissue)($|[\W_])", re.IGNORECASE)
_EXPECTED_REPEATS = 15  # chance then gives none once in three million times
_LARGEST_COORDINATE = 1e12  # MERSCOPE's ids have 19 digits, too many for floats to keep apart


def has_positions(target: Target, spatial_key: str) -> bool:
    """Whether the object holds coordinates, or `spatial_key` says that it should."""
    has_elements = target.sdata is not None and bool(annotation(target.adata))
    # Coordinates under another key, as in "X_spatial", must not pass for a dissociated sample.
    is_named = spatial_key != "spatial" or any("spatial" in k.lower() for k in target.adata.obsm)
    return is_named or has_elements


def read_positions(target: Target, rows: np.ndarray, spatial_key: str = "spatial") -> np.ndarray:
    """Finite coordinates of these rows, from `obsm` or else from a SpatialData's elements."""
    adata = target.adata
    check_name(spatial_key, "spatial_key", "an array in adata.obsm")
    if spatial_key in adata.obsm:
        where = f"adata.obsm[{spatial_key!r}]"
        positions = _as_numbers(in_memory(adata.obsm[spatial_key]), rows, where)
    elif spatial_key == "spatial" and target.sdata is not None and annotation(adata):
        where = "the elements that the table annotates"
        positions = element_centroids(target.sdata, adata, rows)
    else:
        remedy = (
            "Name the coordinates with spatial_key or a graph with connectivity_key. If they are "
            "columns of obs, set adata.obsm['spatial'] = adata.obs[['x', 'y']].to_numpy()."
        )
        if target.sdata is None and annotation(adata):
            remedy += " For the positions of the table's elements, pass the whole SpatialData."
        raise not_found(spatial_key, "adata.obsm", adata.obsm, remedy)
    if not np.isfinite(positions).all():
        count = np.count_nonzero(~np.isfinite(positions).all(axis=1))
        raise ValueError(
            f"{count} of the cells to fit have missing (NaN) or infinite coordinates in {where}. "
            "Leave them out with mask_obs."
        )
    if positions.shape[1] == 3:  # a flat section is often saved with a constant z
        varies = [np.ptp(axis) > 0 for axis in positions.T]
        if not all(varies):
            return np.delete(positions, np.flatnonzero(np.logical_not(varies))[-1], axis=1)
    return positions


def _as_numbers(stored: Any, rows: np.ndarray, where: str) -> np.ndarray:
    if len(stored.shape) > 2 or (len(stored.shape) == 2 and not 1 <= stored.shape[1] <= 3):
        raise ValueError(
            f"{where} has shape {stored.shape}, but coordinates take one to three columns. "
            "Keep only those, or name them with spatial_key."
        )
    for name in getattr(stored, "columns", ()):
        if _IDENTIFIER.search(str(name)):
            raise ValueError(f"{where} has a column {name!r}, which is no coordinate. Drop it.")
    values = stored.toarray() if sparse.issparse(stored) else stored
    values = (
        np.ma.filled(values.astype(float), np.nan) if np.ma.isMA(values) else np.asarray(values)
    )
    values = values.reshape(len(values), -1).take(rows, axis=0)
    if values.dtype.kind not in "iuf":
        values = _blank_to_nan(values)
    try:
        values = values.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{where} must hold only numbers ({error}).") from None
    values[values == R_INTEGER_NA] = np.nan
    if values.shape[1] == 3 and (column := _column_of_ids(values)) is not None:
        raise ValueError(
            f"Column {getattr(stored, 'columns', range(3))[column]!r} of {where} holds ids, such "
            f"as {values[0, column]:.0f}, which would be read as a third coordinate. Drop it."
        )
    return values


def _column_of_ids(values: np.ndarray) -> int | None:
    """The one column of whole numbers that numbers the cells instead of placing them."""
    if not np.isfinite(values).all():
        return None
    is_whole = [np.array_equal(axis, np.rint(axis)) for axis in values.T]
    steps = np.diff(values, axis=0)
    found = []
    for j in np.flatnonzero(is_whole):
        axis = values[:, j]
        # Coordinates in pixels would repeat, unless the cells are few for their range.
        should_repeat = sum(is_whole) == 1 or len(axis) ** 2 > _EXPECTED_REPEATS * 2 * np.ptp(axis)
        # Ids may start afresh on each slide. A lattice counts up too, but along one axis at a time.
        counts_up = np.mean((steps[:, j] == 1) & steps.all(axis=1)) > 0.5
        is_huge = np.abs(axis).min() > _LARGEST_COORDINATE
        if counts_up or is_huge or (should_repeat and pd.Index(axis).is_unique):
            found.append(int(j))
    return found[0] if len(found) == 1 and all(np.ptp(axis) for axis in values.T) else None


def _blank_to_nan(values: np.ndarray) -> np.ndarray:
    values = values.astype(object)
    values[pd.isna(values)] = np.nan
    values[values == ""] = np.nan
    return values
