"""The refitted coefficients with their intervals."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from spatialising._adata import Target, read_gene_symbols, read_selection

from ._figure import AxesArgument, Drawn, Panels, check_at_least, line_height, plain, say
from ._groups import GroupsArgument, choose_groups

_Z_95 = 1.959964
_LEAST_ROWS = 3


def coefficients(
    adata: Any,
    groups: GroupsArgument = None,
    *,
    key: str = "ising",
    n_genes: int = 20,
    gene_symbols: str | None = None,
    table_key: str | None = None,
    ncols: int = 4,
    ax: AxesArgument = None,
    show: bool | None = None,
) -> Drawn:
    """Plot each group's refitted coefficients with 95% intervals. Positive means higher in it.

    The intervals allow for dependence between neighbours, but not for the genes having been
    selected on the same data.

    Parameters
    ----------
    adata, groups, key, gene_symbols, table_key, ncols, ax, show
        As in :func:`~spatialising.pl.path`.
    n_genes
        The most genes in a panel. If a group has more, its strongest are shown and the panel
        says so.

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(600, 60, n_domains=3)
    >>> sp.tl.ising_select(adata, "domain")
    >>> [ax.get_title() for ax in sp.pl.coefficients(adata, show=False)]
    ['domain_0', 'domain_1', 'domain_2']
    """
    check_at_least(1, n_genes=n_genes)
    adata = Target(adata, table_key=table_key).adata
    result = read_selection(adata, key)
    chosen = choose_groups(adata, result, groups)
    tables = [group.rows(result["coefficients"]) for group in chosen]  # strongest first
    pitch = 1.15 * line_height()
    heights = [pitch * max(min(len(table), n_genes), _LEAST_ROWS) for table in tables]
    panels = Panels(len(chosen), size=(2.0, heights), ncols=ncols, ax=ax)
    for axis, group, table in zip(panels.axes, chosen, tables, strict=True):
        axis.set_title(group.title, fontsize="medium")
        if table.empty:
            say(axis, "No genes selected" if np.isfinite(group.penalty) else "Not fitted")
            continue
        shown = table.head(n_genes).sort_values("coef", ascending=False)
        names = [plain(name) for name in read_gene_symbols(adata, shown["gene"], gene_symbols)]
        _draw_intervals(axis, shown, names, group.color)
        room = axis.bbox.height / axis.figure.dpi / pitch if ax is None else 0
        axis.set_ylim(max(room, len(shown)) - 0.4, -0.6)  # the same spacing in every panel
        part = f"\n({len(shown)} of {len(table)} genes)" if len(shown) < len(table) else ""
        axis.set_xlabel(f"coefficient{part}")
    return panels.finish(show)


def _draw_intervals(ax: Axes, table: pd.DataFrame, names: list[str], color: str) -> None:
    rows = np.arange(len(table))
    ax.axvline(0, color="0.3", linewidth=0.6)
    ax.errorbar(table["coef"], rows, xerr=_Z_95 * table["se"], fmt="o", color=color, markersize=4)
    ax.set_yticks(rows, names)
    ax.locator_params(axis="x", nbins=4)
    ax.ticklabel_format(axis="x", style="plain", useOffset=False)
    ax.tick_params(labelsize="small")
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.grid(False)
    ax.grid(axis="y", color="0.93")
