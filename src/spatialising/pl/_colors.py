"""The colours of categories, and their legend."""

from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from math import ceil
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import is_color_like, to_hex
from matplotlib.lines import Line2D

from spatialising._adata import group_name, log
from spatialising._adata.frames import in_memory, listing

from ._figure import plain

MISSING = "#d3d3d3"
_LEGEND_LINES = 16  # as tall as a panel


def default_colors(n: int) -> list[str]:
    """matplotlib's colours, continued by Glasbey's, which repeat beyond 256."""
    palette = mpl.rcParams["axes.prop_cycle"].by_key().get("color", [])
    if len(palette) < n:
        from colorcet import b_glasbey_category10

        palette = [*palette, *b_glasbey_category10[10:]]  # its first ten are matplotlib's
    return [to_hex(color) for color in islice(cycle(palette), n)]


def fill_colors(colors: Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    """A colour for each name: its own in `colors`, or else one that is not in use."""
    defaults = default_colors(len({*colors, *names}))
    spare = iter([color for color in defaults if color not in colors.values()] + defaults)
    return {name: colors.get(name) or next(spare) for name in names}


def category_colors(adata: AnnData, column: str, categories: Sequence[str]) -> dict[str, str]:
    """The user's colours for the categories of an `obs` column, else defaults. Stores nothing."""
    names, stored = [str(name) for name in categories], adata.uns.get(f"{column}_colors", [])
    given = _by_name(in_memory(stored), names)
    if unknown := [color for color in given.values() if not is_color_like(color)]:
        log(
            "warning",
            f"matplotlib does not know the colours {listing(unknown)} in "
            f"adata.uns['{column}_colors'], so others stand in. Give them as '#rrggbb'.",
        )
    return fill_colors({k: to_hex(c) for k, c in given.items() if is_color_like(c)}, names)


def _by_name(stored: Any, names: list[str]) -> dict[str, Any]:
    """Colours are listed in the order of the categories, or keyed by them as in R."""
    if isinstance(stored, Mapping | pd.Series):
        keyed = {group_name(name): np.squeeze(color).tolist() for name, color in stored.items()}
        if isinstance(stored, Mapping) or keyed.keys() >= set(names):
            return {name: keyed[name] for name in names if name in keyed}
    listed = list(stored) if isinstance(stored, list | tuple) else np.atleast_1d(stored).tolist()
    return dict(zip(names, listed, strict=False)) if len(listed) >= len(names) else {}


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
