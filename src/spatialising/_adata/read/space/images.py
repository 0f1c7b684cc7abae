"""The tissue images in ``uns["spatial"]``, as Space Ranger's readers and converters store them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from spatialising._adata.frames import in_memory, listing, read_column
from spatialising._adata.read.labels import factorize
from spatialising._runtime.scanpy_settings import log


@dataclass(frozen=True)
class Image:
    pixels: np.ndarray  # grey, RGB or RGBA, as matplotlib takes them
    scale: float  # pixels to one unit of the coordinates


def read_libraries(adata: AnnData) -> dict[str, Mapping[str, Any]]:
    """Each slide's entry. Converters also put flags and coordinates in ``uns["spatial"]``."""
    entries = _mapping(adata.uns.get("spatial")).items()
    return {str(name): entry for name, entry in entries if isinstance(entry, Mapping)}


def lone_slide_name(adata: AnnData, rows: np.ndarray) -> str:
    """The name of the one slide of these cells, or "". It may be cut from an object of many."""
    libraries = read_libraries(adata)
    for key in adata.obs.columns.drop_duplicates(keep=False) if libraries else ():
        column = read_column(adata.obs, key)
        if column.dtype.kind != "O":
            continue
        if column.iloc[rows].nunique(dropna=False) == 1:
            codes, names = factorize(column)
            if codes[rows[0]] >= 0 and (key == "library_id" or libraries.keys() & set(names)):
                return names[codes[rows[0]]]
        # Clusters would match libraries that are named 0, 1, 2.
        elif column.isin([name for name in libraries if not name.isdigit()]).any():
            return ""
    return next(iter(libraries)) if len(libraries) == 1 else ""


def read_images(adata: AnnData, slides: list[str]) -> list[Image | None]:
    """The image stored under each slide's own name, if it has one."""
    libraries = read_libraries(adata)
    pictured = [name for name, entry in libraries.items() if _mapping(entry.get("images"))]
    if pictured and any(slides) and libraries.keys().isdisjoint(slides):
        log(
            "warning",
            f"No image is drawn: adata.uns['spatial'] has those of {listing(pictured)}, but the "
            f"cells lie on {listing(slides)}. If that is the same slide, give both one name.",
        )
    return [_read_image(name, libraries.get(name, {})) for name in slides]


def _read_image(name: str, library: Mapping[str, Any]) -> Image | None:
    images = _mapping(library.get("images"))
    factors = {"tissue_fullres_scalef": 1, **_mapping(library.get("scalefactors"))}
    for key in ("hires", "lowres", "fullres"):
        scale = _number(factors.get(f"tissue_{key}_scalef"))
        if key in images and 0 < scale < np.inf:
            pixels = np.squeeze(np.asarray(in_memory(images[key])))
            is_picture = pixels.ndim == 2 or pixels.shape[2:] in ((3,), (4,))
            if is_picture and pixels.size and pixels.dtype.kind in "buif":
                return Image(_in_colour_range(pixels), scale)
    if images:
        log(
            "warning",
            f"No image is drawn for {name!r}. adata.uns['spatial'][{name!r}] needs a grey or RGB "
            "array, channels last, in ['images']['hires'], and its scale in "
            "['scalefactors']['tissue_hires_scalef'], or the same for 'lowres'.",
        )
    return None


def _mapping(value: object) -> Mapping[Any, Any]:
    return value if isinstance(value, Mapping) else {}


def _number(value: object) -> float:
    """NaN unless it is one number. R has no scalars, and writes vectors of length one."""
    values = np.ravel(in_memory(value))
    return float(pd.to_numeric(values[0], errors="coerce")) if len(values) == 1 else np.nan


def _in_colour_range(pixels: np.ndarray) -> np.ndarray:
    """matplotlib clips colours that are neither bytes nor fractions, which leaves them white."""
    if pixels.ndim == 2 or pixels.dtype == np.uint8:
        return pixels
    top = np.nanmax(pixels)
    if top <= 1 and pixels.dtype.kind == "f":
        return pixels
    return np.divide(pixels, max(top, 255) if top > 1 else 1, dtype=np.float32)
