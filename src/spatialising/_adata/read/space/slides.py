"""Which slide each cell lies on."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
from anndata import AnnData

from spatialising._adata.elements import annotation
from spatialising._adata.frames import read_column
from spatialising._adata.read.labels import factorize, group_name
from spatialising._runtime.scanpy_settings import log

from .overlap import is_slide_like, refuse_stacked, slide_like_first


def read_slides(adata: AnnData, rows: np.ndarray, key: str) -> tuple[np.ndarray, list[str]]:
    """The code of each row's slide, and the slides' names."""
    codes, names = factorize(read_column(adata.obs, key, rows=rows))
    if missing := np.count_nonzero(codes < 0):
        raise ValueError(
            f"{missing} of the cells to fit have no slide in adata.obs[{key!r}]. "
            "Fill in the missing values, or leave those cells out with mask_obs."
        )
    used = np.bincount(codes, minlength=len(names)) > 0
    if 1 < len(rows) == used.sum():
        raise ValueError(
            f"adata.obs[{key!r}] gives every cell a slide of its own, so none has a neighbour. "
            "Pass library_key with the column of slides, or False if there is just one."
        )
    return (used.cumsum(dtype=np.int32) - 1)[codes], [names[i] for i in np.flatnonzero(used)]


def find_library_key(adata: AnnData, rows: np.ndarray, positions: np.ndarray) -> str | None:
    """The declared column of slides. Without one, refuse positions that look stacked."""
    key = declared_library_key(adata, rows)
    if key is None:
        refuse_stacked(adata, rows, positions)
    return key


def declared_library_key(adata: AnnData, rows: np.ndarray) -> str | None:
    """The column that the object itself declares as its slides, if it has several."""
    key = _declared_key(adata, rows)
    if key is not None:
        log("info", f"    taking the slides from adata.obs[{key!r}]")
    return key


def _declared_key(adata: AnnData, rows: np.ndarray) -> str | None:
    region_key = annotation(adata).get("region_key", "")
    if region_key in adata.obs.columns and len(read_slides(adata, rows, region_key)[1]) > 1:
        return region_key
    libraries = adata.uns.get("spatial")
    if not isinstance(libraries, Mapping) or len(libraries) < 2:
        return None
    for key in slide_like_first(adata):
        first = group_name(read_column(adata.obs, key, rows=rows[:1]).iloc[0])
        # Clusters and flags would match libraries that are named 0, 1, 2.
        if first not in libraries or (re.fullmatch(r"\d\d?", first) and not is_slide_like(key)):
            continue
        codes, names = factorize(read_column(adata.obs, key, rows=rows))
        present = {names[code] for code in pd.unique(codes) if code >= 0}
        if len(present) > 1 and present <= set(libraries):
            return key
    return None
