"""Each group's selected genes, with the evidence that they are its markers."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from spatialising._adata import Target, read_gene_symbols, read_result
from spatialising.get import ising_genes

from ._figure import (
    LEAST_ROWS,
    AxesArgument,
    Drawn,
    Panels,
    check_at_least,
    line_height,
    plain,
    remark,
)
from ._groups import GroupsArgument, choose_groups

_LONGEST_BAR = 10  # log2: a gene that the other cells lack has no finite fold change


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
    """Plot each group's selected genes, best first, with what supports them as markers.

    A bar is a gene's log2 fold change. Beside it stand the percentage of cells that express the
    gene, in the group and in those it is compared with, and its adjusted p-value, all from
    :func:`~spatialising.get.ising_genes`. Where there is no fold change, as for centred values,
    the bars are the refitted coefficients.

    Parameters
    ----------
    adata, groups, key, gene_symbols, table_key, ncols, ax, show
        As in :func:`~spatialising.pl.path`.
    n_genes
        The most genes in a panel. If a group has more, its best are shown and the panel says so.

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(600, 60, n_domains=3)
    >>> sp.tl.ising_select(adata, "domain")
    >>> [ax.get_title() for ax in sp.pl.coefficients(adata, show=False)]
    ['domain_0', 'domain_1', 'domain_2']
    """
    check_at_least(1, n_genes=n_genes)
    target = Target(adata, table_key=table_key)
    chosen = choose_groups(target.adata, read_result(target.adata, key), groups)
    genes = ising_genes(adata, [group.name for group in chosen], key=key, table_key=table_key)
    genes["name"] = read_gene_symbols(target.adata, genes["gene"], gene_symbols)
    if genes["logfoldchanges"].notna().all():
        genes["bar"] = genes["logfoldchanges"].clip(-_LONGEST_BAR, _LONGEST_BAR)
        measure = "log2 fold change"
    else:
        genes["bar"], measure = genes["coef"], "coefficient"

    tables = [group.rows(genes) for group in chosen]
    pitch = 1.15 * line_height()
    heights = [pitch * (1 + max(min(len(table), n_genes), LEAST_ROWS)) for table in tables]
    panels = Panels(len(chosen), size=(17 * line_height(), heights), ncols=ncols, ax=ax)
    ends = pd.concat([table["bar"].head(n_genes) for table in tables]).to_numpy(dtype=float)
    for axis, group, table in zip(panels.axes, chosen, tables, strict=True):
        axis.set_title(group.title, fontsize="medium")
        if table.empty:
            remark(axis, "No genes selected" if np.isfinite(group.penalty) else "Not fitted")
            continue
        shown = table.head(n_genes)
        _draw_genes(axis, shown, group.color, (ends.min(initial=0), ends.max(initial=0)))
        room = axis.bbox.height / axis.figure.dpi / pitch - 1 if ax is None else 0
        axis.set_ylim(max(room, len(shown)) - 0.4, -1.6)  # the same spacing in every panel
        part = f"\n({len(shown)} of {len(table)} genes)" if len(shown) < len(table) else ""
        axis.set_xlabel(f"{measure}{part}", loc="left", fontsize="small")
    return panels.finish(show)


def _draw_genes(ax: Axes, table: pd.DataFrame, color: str, limits: tuple[float, float]) -> None:
    """Bars on the left of the panel, on a scale that all panels share, and figures on the right."""
    columns = _figures(table)
    step = min(0.19, 4 * line_height() * ax.figure.dpi / ax.bbox.width)  # of the panel's width
    write = partial(ax.text, transform=ax.get_yaxis_transform(), ha="right", va="center")
    for i, (heading, entries) in enumerate(reversed(columns.items())):
        for row, entry in enumerate([heading, *entries], start=-1):
            write(0.98 - i * step, row, entry, size="small", c="black" if row >= 0 else "0.4")
    rows, (low, high) = np.arange(len(table)), limits
    for row in rows[::2]:
        ax.axhspan(row - 0.5, row + 0.5, color="0.95", linewidth=0, zorder=0)
    ax.barh(rows, table["bar"], height=0.7, color=color)
    ax.set_yticks(rows, [plain(name) for name in table["name"]])
    ticks = MaxNLocator(3, steps=[1, 2, 5, 10]).tick_values(low, high)
    ticks = [tick for tick in ticks if low <= tick <= high]
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.set_xlim(low, low + (high - low or 1) / (0.96 - step * len(columns)))
    ax.spines["bottom"].set_bounds(low, high)
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.tick_params(labelsize="small")
    ax.tick_params(axis="y", length=0)
    ax.grid(False)


def _figures(table: pd.DataFrame) -> dict[str, list[str]]:
    """The columns of text, under their headings, without those of which nothing is known."""
    columns = {
        "% in": (100 * table["pct_nz_group"], ".0f"),
        "% out": (100 * table["pct_nz_reference"], ".0f"),
        "adj. p": (table["pvals_adj"], ".1g"),
    }
    return {
        heading: ["" if np.isnan(value) else format(value, layout) for value in values]
        for heading, (values, layout) in columns.items()
        if values.notna().any()
    }
