"""Maps of values on the tissue: one panel for each slide and each thing shown."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from numbers import Real

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, ListedColormap, Normalize
from numpy.typing import NDArray

from spatialising._adata.results.fitted_tissue import Slide

from ._colors import MISSING, add_legend
from ._figure import AxesArgument, Drawn, Panels, plain

_SIDE = 2.7  # inches, of a map's longer side
_MAX_DOTS = 30_000  # beyond this, dots are smaller than the screen's pixels, and slow
_CELLS_PER_PIXEL = 3

Limit = float | str | None


@dataclass(frozen=True)
class Layer:
    """A number for every cell, NaN where there is none, and how to colour it."""

    title: str
    values: NDArray[np.floating]
    cmap: Colormap
    limits: tuple[float, float]
    legend: Mapping[str, str] | None = None  # None asks for a colour bar

    @classmethod
    def of_numbers(
        cls,
        title: str,
        values: NDArray,
        cmap: str | Colormap | None = None,
        limits: tuple[Limit, Limit] = (None, None),
    ) -> "Layer":
        """The scale is shared by all slides, and high values are drawn on top."""
        finite = values[np.isfinite(values)]
        known = finite if len(finite) else np.zeros(1)
        low, high = _limit(limits[0], known, known.min()), _limit(limits[1], known, known.max())
        if all(isinstance(limit, Real) for limit in limits) and high <= low:
            raise ValueError(f"vmin={low:g} must be below vmax={high:g}.")
        if high <= low and isinstance(limits[1], str):  # a percentile of a gene that few express
            high = float(known.max())
        if high <= low and limits[0] is None and isinstance(limits[1], Real):
            low = high - 1  # every value is beyond the end that was given
        colors = plt.get_cmap(cmap).with_extremes(bad=MISSING)
        return cls(title, values, colors, (low, high if high > low else low + 1))

    @classmethod
    def of_categories(
        cls, title: str, values: pd.Categorical, colors: Mapping[str, str]
    ) -> "Layer":
        """`colors` maps the name of each category to its colour."""
        names = [str(name) for name in values.categories]
        cmap = ListedColormap([colors[name] for name in names] or [MISSING])
        used = np.bincount(values.codes.astype(np.intp) + 1, minlength=len(names) + 1)[1:] > 0
        legend = {name: colors[name] for name, shown in zip(names, used, strict=True) if shown}
        codes = np.where(values.codes < 0, np.float32("nan"), values.codes)
        return cls(title, codes, cmap.with_extremes(bad=MISSING), (-0.5, cmap.N - 0.5), legend)


def _limit(limit: Limit, values: NDArray, default: float) -> float:
    """An end of a colour scale, given as in scanpy: a number, or a percentile such as "p99"."""
    if limit is None:
        return float(default)
    if isinstance(limit, Real) and np.isfinite(float(limit)):
        return float(limit)
    if re.fullmatch(r"p(100|\d?\d(\.\d+)?)", str(limit)):
        return float(np.percentile(values, float(str(limit)[1:])))
    raise ValueError(f"vmin and vmax take a number or a percentile such as 'p99', not {limit!r}.")


class _Canvas(Slide):
    """A slide with the measurements that all its maps share."""

    @cached_property
    def image_key(self) -> str | None:
        """The sharpest image whose scale is known."""
        images, factors = self.visium.get("images", {}), self.visium.get("scalefactors", {})
        usable = (k for k in ("hires", "lowres") if k in images and f"tissue_{k}_scalef" in factors)
        return next(usable, None) if "spot_diameter_fullres" in factors else None

    @cached_property
    def scale(self) -> float:
        """From coordinates to the units of the axes, which are the image's pixels."""
        key = self.image_key
        return float(self.visium["scalefactors"][f"tissue_{key}_scalef"]) if key else 1.0

    @cached_property
    def extent(self) -> tuple[float, float]:
        """Width and height, never so thin that a map is a line."""
        width, height = np.ptp(self.x), np.ptp(self.y)
        least = max(width, height) / 50 or 1.0
        return max(width, least), max(height, least)

    @cached_property
    def spacing(self) -> float:
        """The distance between cells, were they spread evenly."""
        return float(np.sqrt(np.prod(self.extent) / len(self.cells)))

    @cached_property
    def pixels(self) -> tuple[NDArray[np.intp], tuple[int, int], float]:
        """Each cell's pixel in a raster of the slide, the raster's shape, and a pixel's side."""
        side = max(self.spacing * _CELLS_PER_PIXEL**0.5, max(self.extent) / 1000)
        column, row = (((v - v.min()) / side).astype(np.intp) for v in (self.x, self.y))
        shape = row.max() + 1, column.max() + 1
        return row * shape[1] + column, shape, side


def draw_maps(
    slides: Sequence[Slide],
    layers: Sequence[Layer],
    *,
    size: float = 1.0,
    ncols: int | None = None,
    ax: AxesArgument = None,
    show: bool | None = None,
) -> Drawn:
    """Draw every layer on every slide; by default several slides get a row each."""
    if not (isinstance(size, Real) and 0 < size < np.inf):
        raise ValueError(f"size must be a positive number, not {size!r}.")
    n_panels = len(slides) * len(layers)
    if ncols is None:
        even_rows = ceil(n_panels / ceil(n_panels / 4))
        ncols = len(layers) if min(len(slides), len(layers)) > 1 else even_rows
    canvases = [_Canvas(**vars(slide)) for slide in slides]
    shape = np.max([np.divide(slide.extent, max(slide.extent)) for slide in canvases], axis=0)
    width, height = _SIDE * shape.clip(0.4)
    panels = Panels(n_panels, size=(width, height), ncols=ncols, ax=ax)
    with_legend = canvases[0 if len(layers) > 1 else min(ncols, len(slides)) - 1]
    for i, axis in enumerate(panels.axes):
        slide, layer = canvases[i // len(layers)], layers[i % len(layers)]
        _draw_map(axis, slide, layer, size)
        name = f"slide {slide.name}" if re.fullmatch(r"[-\d.]+", slide.name) else slide.name
        titles = layer.title.splitlines() + [name] * (len(slides) > 1)
        axis.set_title("\n".join(plain(title, 30) for title in titles), fontsize="medium")
        if layer.legend is None:
            bar = axis.inset_axes((1.02, 0.2, 0.035, 0.6))
            axis.figure.colorbar(ScalarMappable(Normalize(*layer.limits), layer.cmap), cax=bar)
            bar.tick_params(labelsize="small")
        elif layer.legend and slide is with_legend:
            add_legend(axis, layer.legend)
    return panels.finish(show)


def _draw_map(ax: Axes, slide: _Canvas, layer: Layer, size: float) -> None:
    margin = 0.02 * max(slide.extent) + slide.spacing / 2
    left, right = slide.scale * np.array([slide.x.min() - margin, slide.x.max() + margin])
    top, bottom = slide.scale * np.array([slide.y.min() - margin, slide.y.max() + margin])
    if len(slide.cells) > _MAX_DOTS:
        _draw_pixels(ax, slide, layer)
    else:
        inches = np.divide(ax.bbox.size, ax.figure.dpi)
        points_per_unit = 72 * min(inches / [right - left, bottom - top])
        _draw_dots(ax, slide, layer, size, points_per_unit)
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    ax.set_axis_off()


def _draw_dots(ax: Axes, slide: _Canvas, layer: Layer, size: float, points_per_unit: float) -> None:
    """Hand squidpy an object of its own: it edits what it is given, and needs it in memory."""
    values = layer.values[slide.cells]
    order = np.argsort(np.nan_to_num(values, nan=-np.inf)) if layer.legend is None else slice(None)
    cells = AnnData(obs=pd.DataFrame({"value": values[order]}, np.arange(len(values)).astype(str)))
    cells.obsm["spatial"] = np.column_stack([slide.x, slide.y])[order]
    if slide.image_key:
        cells.uns["spatial"] = {"slide": slide.visium}
        style = {"img_res_key": slide.image_key, "size": 1.3 * size}
    else:
        # squidpy's marker is half as wide as matplotlib's usual one.
        style = {"shape": None, "size": (2 * size * slide.spacing * points_per_unit) ** 2}
    with warnings.catch_warnings():
        # squidpy's own use of other libraries, about which a user can do nothing.
        warnings.filterwarnings("ignore", ".* is not a valid key", SyntaxWarning)
        warnings.filterwarnings("ignore", ".*(obs_vector|set_bad).*deprecated")
        import squidpy as sq

        sq.pl.spatial_scatter(
            cells,
            color="value",
            library_id="slide",
            cmap=layer.cmap,
            norm=Normalize(*layer.limits),
            na_color=MISSING,
            colorbar=False,
            linewidths=0,
            ax=ax,
            **style,
        )


def _draw_pixels(ax: Axes, slide: _Canvas, layer: Layer) -> None:
    """Show in each pixel one cell's category, or its cells' mean: a maximum grows with density."""
    pixel, shape, side = slide.pixels
    values, shown = layer.values[slide.cells], np.full(shape[0] * shape[1], np.nan)
    if layer.legend is None:
        known = np.isfinite(values)
        sums = np.bincount(pixel[known], values[known], len(shown))
        counts = np.bincount(pixel[known], minlength=len(shown))
        np.divide(sums, counts, out=shown, where=counts > 0)
    else:
        shown[pixel] = values
    colors = layer.cmap(Normalize(*layer.limits)(shown), bytes=True)
    colors[np.bincount(pixel, minlength=len(shown)) == 0] = 0
    if slide.image_key:
        ax.imshow(slide.visium["images"][slide.image_key])
    x, y = slide.x.min(), slide.y.min()
    extent = slide.scale * np.array([x, x + side * shape[1], y + side * shape[0], y])
    ax.imshow(colors.reshape(*shape, 4), extent=tuple(extent), interpolation="nearest")
