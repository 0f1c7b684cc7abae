"""Tissue maps of repaired labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spatialising._adata import Target, read_selection
from spatialising._adata.results.denoised import denoised_columns, read_denoised
from spatialising._adata.results.fitted_tissue import FittedTissue

from ._colors import category_colors
from ._figure import AxesArgument, Drawn
from ._maps import Layer, draw_maps
from ._spatial import SUSPECT


def denoise(
    adata: Any,
    key: str = "ising",
    *,
    library_id: str | Sequence[str] | None = None,
    library_key: str | bool | None = None,
    spatial_key: str | None = None,
    img: bool = True,
    size: float = 1.0,
    table_key: str | None = None,
    ncols: int | None = None,
    ax: AxesArgument = None,
    show: bool | None = None,
) -> Drawn:
    """Map the labels, their repair by :func:`spatialising.tl.ising_denoise`, and its doubts.

    Parameters
    ----------
    adata, key, table_key, ax, show
        As in :func:`~spatialising.pl.path`.
    library_id, library_key, spatial_key, img, size, ncols
        As in :func:`~spatialising.pl.spatial`.

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(600, 60, label_noise=0.1)
    >>> sp.tl.ising_select(adata, "domain")
    >>> sp.tl.ising_denoise(adata)
    >>> given, repaired, doubts = sp.pl.denoise(adata, show=False)
    """
    target = Target(adata, table_key=table_key)
    result = read_selection(target.adata, key)
    summary = read_denoised(target.adata, key, result)
    tissue = FittedTissue(target, key, result["params"])
    slides = tissue.slides(library_id, library_key=library_key, spatial_key=spatial_key, img=img)

    labels_key, (denoised, error_prob) = result["params"]["labels_key"], denoised_columns(key)
    labels, repaired = tissue.categories(labels_key), tissue.categories(denoised)
    names = labels.categories.union(repaired.categories, sort=False)  # subsetting may drop some
    colors = category_colors(target.adata, labels_key, names)
    given = Layer.of_categories(labels_key, labels, colors)
    title = f"repaired: {summary['n_changed']:,} changed"
    after = Layer.of_categories(title, repaired, colors)
    layers = [
        replace(given, legend={}),
        replace(after, legend={**(given.legend or {}), **(after.legend or {})}),
        Layer.of_numbers(
            "chance of a wrong label", np.asarray(tissue.column(error_prob)), SUSPECT, (0, 1)
        ),
    ]
    return draw_maps(slides, layers, size=size, ncols=ncols, ax=ax, show=show)
