"""Held-out scores against the size of a panel."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, NullLocator, ScalarFormatter

from spatialising._adata import Target, group_name, not_found, read_result

from ._colors import add_legend, default_colors
from ._figure import AxesArgument, Drawn, Panels, plain, remark
from ._groups import GroupsArgument

_TICKS = np.outer(10 ** np.arange(6), [1, 2, 5]).ravel()


def panel(
    adata: Any,
    groups: GroupsArgument = None,
    *,
    key: str = "panel_score",
    table_key: str | None = None,
    ncols: int = 4,
    ax: AxesArgument = None,
    show: bool | None = None,
) -> Drawn:
    """Plot each list's held-out macro-F1 against its number of genes. Bands span the folds.

    Parameters
    ----------
    adata
        An object that :func:`~spatialising.tl.score_panel` has run on.
    groups
        Draw the F1 of these groups instead, or of ``"all"``, each on its own axes.
    key
        The `key_added` of :func:`~spatialising.tl.score_panel`.
    table_key, ncols, ax, show
        As in :func:`~spatialising.pl.path`.

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(600, 60, n_domains=3)
    >>> lists = {"first": adata.var_names[:5], "last": adata.var_names[-5:]}
    >>> sp.tl.score_panel(adata, "domain", lists)
    >>> sp.pl.panel(adata, show=False).get_ylabel()
    'macro-F1 on held-out blocks'
    """
    result = read_result(Target(adata, table_key=table_key).adata, key, "score_panel")
    if not result.keys() >= {"scores", "folds", "groups"}:
        raise ValueError(f"adata.uns[{key!r}] has lost its tables. Run sp.tl.score_panel again.")
    names = list(result["scores"]["panel"].unique())
    colors = dict(zip(names, default_colors(len(names)), strict=True))
    unit = result["params"]["split"].replace("test", "cells")

    if groups is None:
        panels = Panels(1, size=(3.6, 2.8), ncols=ncols, ax=ax)
        _draw_curves(panels.axes[0], result["scores"], "macro_f1", colors)
        _draw_bands(panels.axes[0], result["folds"], colors)
        panels.axes[0].set_ylabel(f"macro-F1 on held-out {unit}")
    else:
        table = result["groups"]
        chosen = _choose(groups, list(table["group"].unique()))
        panels = Panels(len(chosen), size=(2.0, 1.6), ncols=ncols, ax=ax)
        for axis, group in zip(panels.axes, chosen, strict=True):
            axis.set_title(plain(group, 28), fontsize="medium")
            rows = table[table["group"] == group]
            if rows["f1"].isna().all():
                remark(axis, "No held-out cells")
                continue
            _draw_curves(axis, rows, "f1", colors)
            axis.set(ylim=(-0.03, 1.03), ylabel="held-out F1")
    add_legend(panels.axes[min(ncols, len(panels.axes)) - 1], colors)
    return panels.finish(show)


def _choose(groups: Any, known: list[str]) -> list[str]:
    if isinstance(groups, str) and groups == "all":
        return known
    names = [group_name(g) for g in (groups if pd.api.types.is_list_like(groups) else [groups])]
    if not names:
        raise ValueError("groups is empty. Name at least one, or leave it out.")
    for name in names:
        if name not in known:
            raise not_found(name, "the groups that were scored", known)
    return names


def _draw_curves(ax: Axes, table: pd.DataFrame, column: str, colors: dict[str, str]) -> None:
    for name, color in colors.items():
        rows = table[table["panel"] == name]
        ax.plot(rows["n_genes"], rows[column], marker="o", markersize=3.5, color=color)
    # On a logarithmic axis, half the genes is the same distance everywhere.
    low, high = table["n_genes"].min(), table["n_genes"].max()
    ticks = _TICKS[(low <= _TICKS) & (high >= _TICKS)]
    ax.set(xscale="log", xlim=(low / 1.2, high * 1.2), xlabel="genes")
    ax.xaxis.set_major_locator(FixedLocator(list(ticks if len(ticks) > 1 else {low, high}), 7))
    ax.xaxis.set_major_formatter(ScalarFormatter())
    ax.xaxis.set_minor_locator(NullLocator())
    ax.tick_params(labelsize="small")
    ax.spines[["top", "right"]].set_visible(False)


def _draw_bands(ax: Axes, folds: pd.DataFrame, colors: dict[str, str]) -> None:
    if folds["fold"].nunique() < 2:
        return
    for name, color in colors.items():
        spread = folds[folds["panel"] == name].groupby("n_genes")["macro_f1"].agg(["min", "max"])
        ax.fill_between(spread.index, spread["min"], spread["max"], color=color, alpha=0.15, lw=0)
