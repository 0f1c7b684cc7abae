"""The colours of categories, and their legend."""

from collections.abc import Mapping, Sequence
from math import ceil

import matplotlib as mpl
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.lines import Line2D

from spatialising._adata.frames import in_memory

from ._figure import plain

MISSING = "#d3d3d3"
_LEGEND_LINES = 16  # as tall as a panel


def default_colors(n: int) -> list[str]:
    """The colours that scanpy would give `n` categories; they repeat beyond 102."""
    from scanpy.plotting import palettes

    cycle = mpl.rcParams["axes.prop_cycle"].by_key().get("color", [])
    choices = [cycle, palettes.default_20, palettes.default_28]
    palette = next((colors for colors in choices if len(colors) >= n), palettes.default_102)
    return [to_hex(palette[i % len(palette)]) for i in range(n)]


def category_colors(adata: AnnData, column: str, categories: Sequence[str]) -> dict[str, str]:
    """The user's colours for the categories of an `obs` column, else scanpy's. Stores nothing."""
    colors = in_memory(adata.uns.get(f"{column}_colors", []))
    if len(colors) < len(categories):
        colors = default_colors(len(categories))
    return {str(name): to_hex(color) for name, color in zip(categories, colors, strict=False)}


def add_legend(ax: Axes, colors: Mapping[str, str]) -> None:
    """List categories to the right of a panel, in as many columns as they need."""
    names = [plain(name, 32) for name in colors]
    lines = sum(name.count("\n") + 1 for name in names)
    legend = ax.legend(
        [Line2D([], [], marker="o", linestyle="", color=color) for color in colors.values()],
        ["name"] * len(names),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=min(ceil(lines / _LEGEND_LINES), 4),
        fontsize="small",
        frameon=False,
        borderaxespad=0,
        labelspacing=0.25 if lines == len(names) else 0.5,
        handletextpad=0.1,
        columnspacing=0.6,
    )
    # Set afterwards, because matplotlib takes a leading underscore to mean "leave this out".
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)
