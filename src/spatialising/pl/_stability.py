"""Selection frequencies over resamples."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from spatialising._adata import Target, read_gene_symbols, read_selection

from ._figure import AxesArgument, Drawn, Panels, check_at_least, line_height, plain, remark
from ._groups import GroupsArgument, choose_groups


def stability(
    adata: Any,
    groups: GroupsArgument = None,
    *,
    key: str = "ising",
    n_genes: int = 15,
    gene_symbols: str | None = None,
    table_key: str | None = None,
    ncols: int = 4,
    ax: AxesArgument = None,
    show: bool | None = None,
) -> Drawn:
    """Plot each group's most often selected genes. Hollow bars were not selected on all cells.

    Parameters
    ----------
    adata
        An object that :func:`~spatialising.tl.ising_stability` has run on.
    groups, key, gene_symbols, table_key, ncols, ax, show
        As in :func:`~spatialising.pl.path`.
    n_genes
        The most genes in a panel.

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(600, 60, n_domains=3)
    >>> sp.tl.ising_select(adata, "domain")
    >>> sp.tl.ising_stability(adata, n_resamples=10)
    >>> [ax.get_title() for ax in sp.pl.stability(adata, show=False)]
    ['domain_0', 'domain_1', 'domain_2']
    """
    check_at_least(1, n_genes=n_genes)
    adata = Target(adata, table_key=table_key).adata
    result = read_selection(adata, key)
    if "stability" not in result:
        raise KeyError(
            f"The selection {key!r} has no frequencies. Run sp.tl.ising_stability first."
        )
    chosen = choose_groups(adata, result, groups)
    tables = [group.rows(result["stability"]["frequencies"]).head(n_genes) for group in chosen]
    n_rows = max(len(table) for table in tables)
    height = max(1.0, 1.15 * line_height() * n_rows)
    panels = Panels(len(chosen), size=(2.0, height), ncols=ncols, ax=ax)
    for axis, group, table in zip(panels.axes, chosen, tables, strict=True):
        axis.set_title(group.title, fontsize="medium")
        if table.empty:
            remark(axis, "No gene in any resample" if np.isfinite(group.penalty) else "Not fitted")
            continue
        names = [plain(name) for name in read_gene_symbols(adata, table["gene"], gene_symbols)]
        selected = table["gene"].isin(group.rows(result["coefficients"])["gene"])
        _draw_bars(axis, table["frequency"], names, selected, group.color)
        axis.set_ylim(n_rows - 0.4, -0.6)
        hollow = "" if selected.all() else "\n(hollow: not in the selection)"
        axis.set_xlabel(f"selection frequency{hollow}", fontsize="small")
    return panels.finish(show)


def _draw_bars(
    ax: Axes, frequency: pd.Series, names: list[str], selected: pd.Series, color: str
) -> None:
    rows = np.arange(len(names))
    fills = [color if is_selected else "none" for is_selected in selected]
    ax.barh(rows, frequency, height=0.7, color=fills, edgecolor=color)
    ax.set_yticks(rows, names)
    ax.set(xlim=(0, 1.02), xticks=[0, 0.5, 1])
    ax.tick_params(labelsize="small")
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(False)
