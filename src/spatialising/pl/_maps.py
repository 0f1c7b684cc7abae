"""Maps of values on the tissue: one panel for each slide and each thing shown."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from numbers import Real

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, ListedColormap, Normalize
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt
from scipy.spatial import KDTree

from spatialising._adata.results.fitted_tissue import Slide

from ._colors import MISSING, add_legend
from ._figure import AxesArgument, Drawn, Panels, plain

_SIDE = 2.7  # inches, of a map's longer side
_MAX_DOTS = 30_000  # more are slow to draw one by one, and are painted into a raster
_RASTER = 800  # pixels along its longer side: a map's size in print, at 300 dpi
_SMALLEST_DOT = 1 / 300  # of the longer side: about a pixel of the screen
_DOT_ON_IMAGE = 0.85  # of the usual diameter, so that the tissue shows between dots
_SAMPLE = 20_000  # cells: enough to measure how far apart they lie
_LONGEST_ROW = 8  # panels

Limit = float | str | None


@dataclass(frozen=True)
class Layer:
    """A number for every cell, NaN where there is none, and how to colour it."""

    title: str
    values: NDArray[np.floating]
    cmap: Colormap
    limits: tuple[float, float]
    legend: Mapping[str, str] | None = None  # None asks for a colour bar
    caption: str = ""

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
    if re.fullmatch(r"p(100(\.0+)?|\d?\d(\.\d+)?)", str(limit)):
        return float(np.percentile(values, float(str(limit)[1:])))
    raise ValueError(f"vmin and vmax take a number or a percentile such as 'p99', not {limit!r}.")


@dataclass(frozen=True)
class _Canvas:
    """A slide with the measurements that all its maps share."""

    slide: Slide
    size: float

    @cached_property
    def points(self) -> NDArray[np.floating]:
        """The cells in the units of the axes, which are the image's pixels if there is one."""
        slide = self.slide
        return np.column_stack([slide.x, slide.y]) * (slide.image.scale if slide.image else 1.0)

    @cached_property
    def extent(self) -> NDArray[np.floating]:
        """Width and height, never so thin that a map is a line."""
        extent = np.array([np.ptp(axis) for axis in self.points.T])
        return extent.clip(extent.max() / 50 or 1.0)

    @cached_property
    def diameter(self) -> float:
        """Of a dot. Dots that reach half way to the sixth nearest leave few gaps."""
        n = len(self.points)
        sample = self.points[np.random.default_rng(0).choice(n, min(n, _SAMPLE), replace=False)]
        spacing = np.median(KDTree(sample).query(sample[:1000], [7])[0]) * np.sqrt(len(sample) / n)
        even = np.sqrt(self.extent.prod() / n)  # the spacing of cells that fill the whole map
        spacing = min(spacing or even, 1.3 * even) * (_DOT_ON_IMAGE if self.slide.image else 1)
        return self.size * max(spacing, _SMALLEST_DOT * self.extent.max())

    @cached_property
    def bounds(self) -> NDArray[np.floating]:
        """The map's left and top, then its right and bottom."""
        margin = 0.02 * self.extent.max() + self.diameter / 2
        return np.array([(x.min() - margin, x.max() + margin) for x in self.points.T]).T

    @cached_property
    def raster(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The patch that each cell lies in, and the patch that each pixel shows, or -1.

        A patch is a pixel that holds cells, and spreads over the empty ones within their dot.
        """
        sides = self.bounds[1] - self.bounds[0]
        counts = np.ceil(_RASTER * sides / sides.max()).astype(np.intp)
        column, row = ((self.points - self.bounds[0]) * (counts / sides)).astype(np.intp).T
        is_empty = np.ones(counts[::-1], dtype=bool)
        is_empty[row, column] = False
        patches = np.cumsum(~is_empty).reshape(is_empty.shape) - 1
        distance, nearest = distance_transform_edt(is_empty, return_indices=True)
        is_covered = distance <= self.diameter / 2 * _RASTER / sides.max()
        return patches[row, column], np.where(is_covered, patches[*nearest], -1)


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
    canvases = [_Canvas(slide, size) for slide in slides]
    places, ncols = _arrange(len(slides), len(layers), ncols, is_free=ax is None)
    shape = np.max([canvas.extent / canvas.extent.max() for canvas in canvases], axis=0)
    width, height = _SIDE * shape.clip(0.4)
    panels = Panels(places.size, size=(width, height), ncols=ncols, ax=ax)
    for (i, j), place in np.ndenumerate(places):
        axis, layer, name = panels.axes[place], layers[j], slides[i].name
        _draw_map(axis, canvases[i], layer)
        name = f"slide {name}" if re.fullmatch(r"[-\d.]+", name) else name
        titles = layer.title.splitlines() + [name] * (len(slides) > 1)
        axis.set_title("\n".join(plain(title, 30) for title in titles), fontsize="medium")
        if layer.legend is None:
            bar = axis.inset_axes((1.02, 0.2, 0.035, 0.6))
            axis.figure.colorbar(ScalarMappable(Normalize(*layer.limits), layer.cmap), cax=bar)
            bar.tick_params(labelsize="small")
        elif layer.legend and place == _end_of_first_row(places[:, j], ncols):
            add_legend(axis, layer.legend)
        if layer.caption and i == 0:
            caption = "\n".join(plain(line, 40) for line in layer.caption.splitlines())
            axis.text(0, -0.02, caption, transform=axis.transAxes, va="top", size="small")
    return panels.finish(show)


def _arrange(
    n_slides: int, n_layers: int, ncols: int | None, *, is_free: bool
) -> tuple[NDArray[np.intp], int]:
    """The panel of each slide and layer, and the number of panels in a row."""
    n = n_slides * n_layers
    places = np.arange(n).reshape(n_slides, n_layers)
    if ncols is not None:
        return places, ncols
    if min(n_slides, n_layers) == 1:
        return places, ceil(n / ceil(n / 4))
    if is_free and n_layers > max(_LONGEST_ROW, n_slides):  # a layer's slides stand side by side
        return places.reshape(n_layers, n_slides).T, n_slides * max(1, 4 // n_slides)
    return places, n_layers


def _end_of_first_row(places: NDArray[np.intp], ncols: int) -> int:
    return places[places // ncols == places[0] // ncols][-1]


def _draw_map(ax: Axes, canvas: _Canvas, layer: Layer) -> None:
    if image := canvas.slide.image:
        ax.imshow(image.pixels, cmap="gray", origin="upper")
    values = layer.values[canvas.slide.cells]
    (_draw_pixels if len(values) > _MAX_DOTS else _draw_dots)(ax, canvas, layer, values)
    (left, top), (right, bottom) = canvas.bounds
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    ax.set_axis_off()


def _draw_dots(ax: Axes, canvas: _Canvas, layer: Layer, values: NDArray) -> None:
    order = np.argsort(np.nan_to_num(values, nan=-np.inf)) if layer.legend is None else slice(None)
    inches = np.divide(ax.bbox.size, ax.figure.dpi)
    points_per_unit = 72 * min(inches / np.ptp(canvas.bounds, axis=0))
    x, y = canvas.points[order].T
    ax.scatter(
        x,
        y,
        s=(canvas.diameter * points_per_unit) ** 2,
        c=values[order],
        marker="o",
        cmap=layer.cmap,
        norm=Normalize(*layer.limits),
        linewidths=0,
        plotnonfinite=True,
    )


def _draw_pixels(ax: Axes, canvas: _Canvas, layer: Layer, values: NDArray) -> None:
    """Show in each patch one cell's category, or its cells' mean: a maximum grows with density."""
    patch, pixels = canvas.raster
    shown = np.full(patch.max() + 1, np.nan)
    if layer.legend is None:
        known = np.isfinite(values)
        sums = np.bincount(patch[known], values[known], len(shown))
        counts = np.bincount(patch[known], minlength=len(shown))
        np.divide(sums, counts, out=shown, where=counts > 0)
    else:
        shown[patch] = values
    colors = layer.cmap(Normalize(*layer.limits)(shown), bytes=True)
    colors = np.vstack([colors, np.zeros(4, np.uint8)])  # the last, -1, is transparent
    (left, top), (right, bottom) = canvas.bounds
    ax.imshow(colors[pixels], extent=(left, right, bottom, top), origin="upper")
