"""What happens as the penalty falls: the coefficients, and the criterion that chooses."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import ConnectionPatch
from scipy.optimize import isotonic_regression

from spatialising._adata import Target, read_gene_symbols, read_selection

from ._colors import MISSING, default_colors
from ._figure import AxesArgument, Drawn, Panels, check_at_least, line_height, plain, remark
from ._groups import Group, GroupsArgument, choose_groups

_SIZE = (2.6, 2.0)
_NAMED_IF_EMPTY = 3


def path(
    adata: Any,
    groups: GroupsArgument = None,
    *,
    key: str = "ising",
    n_genes: int = 12,
    gene_symbols: str | None = None,
    table_key: str | None = None,
    ncols: int = 3,
    ax: AxesArgument = None,
    show: bool | None = None,
) -> Drawn:
    """Plot each gene's penalised coefficient as λ falls, with a dashed line at the chosen λ.

    The best selected genes are coloured and named. If a group has none, the first genes on
    its path are named in grey.

    Parameters
    ----------
    adata
        An AnnData or SpatialData on which :func:`~spatialising.tl.ising_select` has run.
    groups
        The groups to give a panel; by default all. Of just two, the smaller stands for both.
    key
        The selection's ``key_added``.
    n_genes
        The most genes to name in a panel.
    gene_symbols
        The column of ``var`` with the names to print.
    table_key
        The table of a SpatialData.
    ncols
        Panels in a row.
    ax
        Axes to draw on: one for each panel, or one to divide among them.
    show
        Show the figure instead of returning its axes; by default ``sc.settings.autoshow``.

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(600, 60, n_domains=3)
    >>> sp.tl.ising_select(adata, "domain")
    >>> sp.pl.path(adata, "domain_1", show=False).get_title()
    'domain_1'
    """
    check_at_least(0, n_genes=n_genes)
    adata = Target(adata, table_key=table_key).adata
    result = read_selection(adata, key)
    chosen = choose_groups(adata, result, groups)
    height = max(_SIZE[1], line_height() * min(n_genes, max(g.n_selected for g in chosen)))
    panels = Panels(len(chosen), size=(_SIZE[0], height), ncols=ncols, ax=ax)
    for axis, group in zip(panels.axes, chosen, strict=True):
        lambdas = group.rows(result["path"])["lambda"].to_numpy()
        if not _set_up(axis, group, result, "penalised coefficient"):
            continue
        entries = group.rows(result["path_coefficients"])
        curves = entries.pivot(index="lambda", columns="gene", values="coef")
        curves = curves.reindex(lambdas).fillna(0.0)
        colors = _genes_to_name(entries, group.rows(result["coefficients"])["gene"], n_genes)
        others = curves.drop(columns=list(colors)).to_numpy(dtype=float).T
        lines = [np.column_stack([lambdas, curve]) for curve in others]
        axis.add_collection(LineCollection(lines, colors=MISSING, linewidths=0.8, zorder=1))
        axis.axhline(0, color="0.3", linewidth=0.6)
        names = [plain(name) for name in read_gene_symbols(adata, colors, gene_symbols)]
        for (gene, color), name in zip(colors.items(), names, strict=True):
            axis.plot(lambdas, curves[gene], "-" if len(lambdas) > 1 else "o", c=color, label=name)
        axis.autoscale_view()
        ends = curves.loc[lambdas.min(), list(colors)].to_numpy(dtype=float)
        _name_curves(axis, lambdas.min(), ends, names, list(colors.values()))
    return panels.finish(show)


def criterion(
    adata: Any,
    groups: GroupsArgument = None,
    *,
    key: str = "ising",
    table_key: str | None = None,
    ncols: int = 4,
    ax: AxesArgument = None,
    show: bool | None = None,
) -> Drawn:
    """Plot the criterion that chooses λ, with a dashed line at the chosen one.

    It is the deviance plus a price for each gene, which with ``min_gain=0`` is BIC or EBIC. A flat
    valley means that somewhat more or fewer genes would fit about as well. If genes passed the
    marker test, the model without genes is not chosen even where it lies lowest. The joint Potts
    model has one curve, which stands for all its groups.

    Parameters
    ----------
    adata, groups, key, table_key, ncols, ax, show
        As in :func:`~spatialising.pl.path`.

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(600, 60, n_domains=2)
    >>> sp.tl.ising_select(adata, "domain", min_gain=0)
    >>> sp.pl.criterion(adata, show=False).get_ylabel()
    'BIC'
    """
    adata = Target(adata, table_key=table_key).adata
    result = read_selection(adata, key)
    chosen = choose_groups(adata, result, groups)
    if result["params"]["multiclass"] == "potts" and len(chosen) > 1:
        chosen = [_all_groups(adata, result)]
    panels = Panels(len(chosen), size=_SIZE, ncols=ncols, ax=ax)
    for axis, group in zip(panels.axes, chosen, strict=True):
        steps = group.rows(result["path"])
        name = _criterion_name(result["params"], steps)
        if not _set_up(axis, group, result, name):
            continue
        known = steps[np.isfinite(steps["criterion"])]
        axis.plot(known["lambda"], known["criterion"], ".-", color=group.color, markersize=3)
        best = steps.iloc[np.argmin(abs(steps["lambda"] - group.penalty))]
        axis.plot(best["lambda"], best["criterion"], "o", color="black", markersize=4)
    return panels.finish(show)


def _all_groups(adata: AnnData, result: Mapping[str, Any]) -> Group:
    """One fitted group under the name of all, for a model in which they share the criterion."""
    (group,) = choose_groups(adata, result, result["path"]["group"].iloc[0])
    return replace(group, title="all groups", color="0.3", n_selected=len(result["selected_genes"]))


def _criterion_name(params: Mapping[str, Any], steps: pd.DataFrame) -> str:
    if params.get("min_gain"):
        return "deviance + price of genes"
    name, bound = params["criterion"].upper(), params.get("max_beta")
    # Results from before min_gain let genes in free where β was at its bound.
    is_adjusted = "min_gain" not in params and bound and np.isclose(abs(steps["beta"]), bound).any()
    return f"{name}, adjusted for\nthe bound on β" if is_adjusted else name


def _set_up(ax: Axes, group: Group, result: Mapping[str, Any], ylabel: str) -> bool:
    """Give a panel its title and an axis of falling λ; False if the group has no path."""
    ax.set_title(group.title, fontsize="medium")
    ax.grid(False)
    lambdas = group.rows(result["path"])["lambda"].to_numpy()
    if len(lambdas) < 2 and not group.n_selected:
        remark(ax, f"{'No gene entered' if len(lambdas) else 'Not fitted'}: see the group's note")
        return False
    high, low = lambdas.max(), lambdas.min()
    if low > 0:
        ax.set_xscale("log")
        # The usual ticks crowd or vanish on a range of about one decade.
        ticks = sorted({float(f"{tick:.2g}") for tick in np.geomspace(high, low, 4)})
        ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        ax.minorticks_off()
        ax.set_xlim(max(high, ticks[-1]) * 1.06, min(low, ticks[0]) / 1.02)
    else:
        ax.invert_xaxis()
    ax.axvline(group.penalty, color="black", linestyle="--", linewidth=0.8)
    genes = f"{group.n_selected} gene{'s' * int(group.n_selected != 1)}"
    ax.set(xlabel=f"λ (chosen: {group.penalty:.2g}, {genes})", ylabel=ylabel)
    ax.tick_params(labelsize="small")
    ax.ticklabel_format(axis="y", style="plain", useOffset=False)
    ax.spines[["top", "right"]].set_visible(False)
    return True


def _genes_to_name(entries: pd.DataFrame, selected: pd.Series, n_genes: int) -> dict[str, str]:
    """The genes to name, with their colours."""
    if len(selected):
        # Longer palettes have colours too pale for text, and a line leads to each name anyway.
        return dict(zip(selected.head(n_genes), cycle(default_colors(10))))
    entries = entries.assign(strength=abs(entries["coef"]) * entries["weight"])
    entries = entries.sort_values(["lambda", "strength"], ascending=False)
    return dict.fromkeys(entries["gene"].unique()[: min(n_genes, _NAMED_IF_EMPTY)], "0.5")


def _name_curves(ax: Axes, x: float, ends: np.ndarray, names: list[str], colors: list[str]) -> None:
    """Write each name beside its curve's end, moved as little as keeps the names apart."""
    if not names:
        return
    order = np.argsort(ends)
    low, high = ax.get_ylim()
    gap = min(line_height() * ax.figure.dpi / ax.bbox.height, 1 / len(names))
    stacked = gap * np.arange(len(names))
    slack = isotonic_regression((ends[order] - low) / (high - low) - stacked).x
    heights = slack.clip(gap / 2, 1 - gap / 2 - stacked[-1]) + stacked
    for i, height in zip(order, heights, strict=True):
        leader = ConnectionPatch(
            (x, ends[i]), (1.07, height), ax.transData, ax.transAxes, color=colors[i], lw=0.5
        )
        ax.add_artist(leader).set_clip_on(False)
        ax.text(
            1.08, height, names[i], transform=ax.transAxes, va="center", c=colors[i], size="small"
        )
