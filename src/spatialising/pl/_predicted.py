"""Tissue maps of predicted labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spatialising._adata import Target, read_result
from spatialising._adata.results.fitted_tissue import FittedTissue
from spatialising._adata.results.predicted import predicted_columns

from ._colors import category_colors
from ._figure import AxesArgument, Drawn
from ._maps import Layer, draw_maps


def predicted(
    adata: Any,
    key: str = "ising_predicted",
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
    """Map the labels from :func:`spatialising.tl.ising_predict`, and their confidence.

    Parameters
    ----------
    adata, table_key, ax, show
        As in :func:`~spatialising.pl.path`.
    key
        The prediction's `key_added`.
    library_id, library_key, spatial_key, img, size, ncols
        As in :func:`~spatialising.pl.spatial`.

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(600, 60)
    >>> adata.obs["some"] = adata.obs["domain"].iloc[::5]
    >>> sp.tl.ising_predict(adata, "some")
    >>> labels, confidence = sp.pl.predicted(adata, show=False)
    """
    target = Target(adata, table_key=table_key)
    params = read_result(target.adata, key, "ising_predict")["params"]
    tissue = FittedTissue(target, key, params)
    slides = tissue.slides(library_id, library_key=library_key, spatial_key=spatial_key, img=img)

    column, probability = predicted_columns(key)
    labels = tissue.categories(column)
    colors = category_colors(target.adata, column, labels.categories)
    layers = [
        Layer.of_categories(f"predicted {params['labels_key']}", labels, colors),
        Layer.of_numbers("confidence", np.asarray(tissue.column(probability)), "viridis", (0, 1)),
    ]
    return draw_maps(slides, layers, size=size, ncols=ncols, ax=ax, show=show)
