"""Tissue maps of labels, selected genes, suspect labels and clusters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.colors import Colormap, LinearSegmentedColormap

from spatialising._adata import Target, gene_names, read_gene_symbols, read_result, read_selection
from spatialising._adata.frames import listing
from spatialising._adata.results.clusters import clusters_key
from spatialising._adata.results.fitted_tissue import FittedTissue

from ._colors import category_colors, fill_colors
from ._figure import AxesArgument, Drawn, check_at_least
from ._groups import GroupsArgument, choose_groups, in_words
from ._maps import Layer, Limit, draw_maps

SUSPECT = LinearSegmentedColormap.from_list("suspect", ["#e8e8e8", "#f4a04d", "#a50f15"])
_MAX_PANELS = 200  # of the default figure: more take minutes to draw
_MAX_NAMED = 30  # groups in a caption


def spatial(
    adata: Any,
    color: str | Sequence[str] | None = None,
    *,
    key: str = "ising",
    groups: GroupsArgument = None,
    n_genes: int | None = None,
    gene_symbols: str | None = None,
    library_id: str | Sequence[str] | None = None,
    library_key: str | bool | None = None,
    spatial_key: str | None = None,
    img: bool = True,
    size: float = 1.0,
    cmap: str | Colormap | None = None,
    vmin: Limit = None,
    vmax: Limit = None,
    table_key: str | None = None,
    ncols: int | None = None,
    ax: AxesArgument = None,
    show: bool | None = None,
) -> Drawn:
    """Map the labels and each group's best gene, slide by slide.

    The maps show the fitted cells, over the slide's image if it has one, and a gene's colour scale
    is the same on every slide. Groups without a map are named below the labels.

    Parameters
    ----------
    adata, key, gene_symbols, table_key, ax, show
        As in :func:`~spatialising.pl.path`.
    color
        Genes or ``obs`` columns to map instead. ``f"{key}_prob"`` gives the map of suspect labels,
        which shows one minus that column: the model's probability of any other label.
    groups, n_genes
        Without `color`, map the genes of these groups, by default all. Given `n_genes`, they take
        turns until that many genes are shown. Each title says whose gene it is.
    library_id
        The slides to draw; by default all.
    library_key, spatial_key
        The slides and the coordinates, if not those of the selection.
    img
        Whether to draw the image in ``uns["spatial"]``.
    size
        A factor on the dots' diameter.
    cmap, vmin, vmax
        The colour map of genes and numeric columns, and its ends: numbers, or percentiles such as
        ``"p99"``. Without `color`, scales end at the 99th percentile, or higher for rare groups.
    ncols
        Panels in a row. By default up to four, but several slides get a row each, or with
        many genes a column.

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(600, 60, n_domains=2, n_markers=1)
    >>> sp.tl.ising_select(adata, "domain")
    >>> [ax.get_title().splitlines()[0] for ax in sp.pl.spatial(adata, show=False)]
    ['domain', 'marker_0', 'marker_1']
    >>> sp.pl.spatial(adata, "ising_prob", show=False).get_title()
    'suspect labels'
    """
    target = Target(adata, table_key=table_key)
    result = read_selection(target.adata, key)
    tissue = FittedTissue(target, key, result["params"])
    slides = tissue.slides(library_id, library_key=library_key, spatial_key=spatial_key, img=img)
    if color is None:
        most = max(1, _MAX_PANELS // len(slides) - 1)
        owners, caption = _best_genes(tissue, result, groups, n_genes, most)
        genes = list(owners)
        shown = [(result["params"]["labels_key"], False)] + [(gene, True) for gene in genes]
    elif groups is not None or n_genes is not None:
        raise ValueError("Pass either color, or groups and n_genes to choose the genes, not both.")
    else:
        names = list(color) if pd.api.types.is_list_like(color) else [color]
        shown = [(name, name not in target.adata.obs.columns) for name in names]
        genes = [name for name, is_gene in shown if is_gene]
    if not shown:
        raise ValueError("color is empty. Name a gene or a column of obs, or leave it out.")

    titles = read_gene_symbols(target.adata, genes, gene_symbols)
    if color is None:
        titles = [f"{title}\n{owners[gene]}" for title, gene in zip(titles, genes, strict=True)]
    values = tissue.expression(genes, gene_symbols)
    shade = partial(Layer.of_numbers, cmap=cmap, limits=(vmin, vmax))
    tops = [_top(result, gene) if color is None and vmax is None else vmax for gene in genes]
    of_genes = (
        shade(title, row, limits=(vmin, top))
        for title, row, top in zip(titles, values, tops, strict=True)
    )
    layers = [
        next(of_genes) if is_gene else _column_layer(tissue, key, name, shade)
        for name, is_gene in shown
    ]
    if color is None:
        layers[0] = replace(layers[0], caption=caption)
    return draw_maps(slides, layers, size=size, ncols=ncols, ax=ax, show=show)


def recluster(
    adata: Any,
    key: str = "ising",
    *,
    key_added: str | None = None,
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
    """Map the labels beside the clusters of :func:`spatialising.tl.recluster`.

    A cluster that is named after a group has that group's colour.

    Parameters
    ----------
    adata, key, table_key, ax, show
        As in :func:`~spatialising.pl.path`.
    key_added
        Where the clusters were stored, if not in ``f"{key}_leiden"``.
    library_id, library_key, spatial_key, img, size, ncols
        As in :func:`~spatialising.pl.spatial`.

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(600, 60, n_domains=2)
    >>> sp.tl.ising_select(adata, "domain")
    >>> sp.tl.recluster(adata)
    >>> labels, clusters = sp.pl.recluster(adata, show=False)
    """
    target = Target(adata, table_key=table_key)
    adata, key_added = target.adata, clusters_key(key, key_added)
    summary = read_result(adata, key_added, "recluster")
    key = summary["params"]["key"]
    result = read_selection(adata, key)
    tissue = FittedTissue(target, key, result["params"])
    slides = tissue.slides(library_id, library_key=library_key, spatial_key=spatial_key, img=img)

    labels_key = result["params"]["labels_key"]
    labels, clusters = tissue.categories(labels_key), tissue.categories(key_added)
    colors = category_colors(adata, labels_key, labels.categories)
    colors |= fill_colors(colors, clusters.categories)
    count = len(result["selected_genes"])
    title = f"{count} gene{'s' * (count != 1)} alone: ARI {summary['ari']:.2f}"
    left = Layer.of_categories(labels_key, labels, colors)
    right = Layer.of_categories(title, clusters, colors)
    shared = dict(left.legend or {})
    for name, color in (right.legend or {}).items():  # "cluster 1" is not the group "1"
        shared[name if name in labels.categories else f"{name} (no match)"] = color
    layers = [replace(left, legend={}), replace(right, legend=shared)]
    return draw_maps(slides, layers, size=size, ncols=ncols, ax=ax, show=show)


def _best_genes(
    tissue: FittedTissue,
    result: Mapping[str, Any],
    groups: GroupsArgument,
    n_genes: int | None,
    most: int,
) -> tuple[dict[str, str], str]:
    """The genes to map, each with the groups that it stands for, and a caption on the others."""
    listed = result["groups"]["group"] if groups is None else groups
    names = [group.name for group in choose_groups(tissue.adata, result, listed)]
    table = result["coefficients"]  # each group's best first
    table = table[table["group"].isin(names) & table["gene"].isin(gene_names(tissue.adata, result))]
    table = table.assign(is_lower=table["coef"] < 0).sort_values("is_lower", kind="stable")
    table["turn"] = table.groupby("group", observed=True).cumcount()
    table["place"] = pd.Index(names).unique().get_indexer(table["group"])
    table = table.sort_values(["is_lower", "turn", "place"])
    if n_genes is None:
        table, n_genes = table[table["turn"] == 0], most
    check_at_least(0, n_genes=n_genes)
    genes = table["gene"].unique()[:n_genes]
    shown = table[table["gene"].isin(genes) & ((table["turn"] == 0) | ~table["gene"].duplicated())]

    def owners(rows: pd.DataFrame) -> str:
        return "\n".join(
            f"{'lower' if is_lower else 'higher'} in "
            + ", ".join(in_words(result, name) for name in side)
            for is_lower, side in rows.groupby("is_lower")["group"]
        )

    with_genes, with_maps = set(table["group"]), set(shown["group"])
    absent = {
        "No gene for": [name for name in names if name not in with_genes],
        "Not shown:": [name for name in names if name in with_genes - with_maps],
    }
    caption = "\n".join(
        f"{why} {listing(some, _MAX_NAMED)}" for why, some in absent.items() if some
    )
    return {gene: owners(shown[shown["gene"] == gene]) for gene in genes}, caption


def _top(result: Mapping[str, Any], gene: str) -> str:
    """The percentile that ends a marker's scale, which a few extreme cells would otherwise dim.

    It is the 99th, or higher if that would cut off over half of a rare group.
    """
    table, sizes = result["coefficients"], result["groups"].set_index("group")["n_obs"]
    smallest = sizes[table.loc[table["gene"] == gene, "group"]].min()
    return f"p{max(99, 100 - 50 * smallest / result['fingerprint']['n_fitted']):.4f}"


def _column_layer(tissue: FittedTissue, key: str, name: str, shade: Callable[..., Layer]) -> Layer:
    values = tissue.column(name)
    if isinstance(values, pd.Categorical):
        colors = category_colors(tissue.adata, name, values.categories)
        return Layer.of_categories(name, values, colors)
    if name == f"{key}_prob":
        return Layer.of_numbers("suspect labels", 1 - values, SUSPECT, (0, 1))
    return shade(name, values)
