"""Tissue maps of labels, selected genes, suspect labels and clusters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest
from typing import Any

import pandas as pd
from matplotlib.colors import Colormap, LinearSegmentedColormap

from spatialising._adata import Target, gene_names, read_gene_symbols, read_result, read_selection
from spatialising._adata.results.clusters import clusters_key
from spatialising._adata.results.fitted_tissue import FittedTissue

from ._colors import category_colors, default_colors
from ._figure import AxesArgument, Drawn, check_at_least
from ._groups import GroupsArgument, choose_groups, in_words
from ._maps import Layer, Limit, draw_maps

SUSPECT = LinearSegmentedColormap.from_list("suspect", ["#e8e8e8", "#f4a04d", "#a50f15"])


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
    """Map the labels, how suspect each is, and the leading selected genes, slide by slide.

    The maps show the fitted cells, over the slide's image if it has one, and a gene's colour scale
    is the same on every slide. They are drawn by :func:`squidpy.pl.spatial_scatter`, except that a
    slide of over 30,000 cells is drawn as pixels, each the mean of a few cells.

    Parameters
    ----------
    adata, key, gene_symbols, table_key, ax, show
        As in :func:`~spatialising.pl.path`.
    color
        Genes or ``obs`` columns to map instead. ``f"{key}_prob"`` gives the map of suspect labels,
        which shows one minus that column: the model's probability of any other label.
    groups, n_genes
        Without `color`, map `n_genes` genes of these groups: by default six, or two on several
        slides, of all groups. Groups take turns, and give the genes that are higher in them first.
        Each title says for which groups the gene was selected.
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
        ``"p99"``.
    ncols
        Panels in a row. By default up to four, but several slides get a row each.

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(600, 60, n_domains=2, n_markers=1)
    >>> sp.tl.ising_select(adata, "domain")
    >>> axes = sp.pl.spatial(adata, ["domain", "marker_0", "ising_prob"], show=False)
    >>> [ax.get_title() for ax in axes]
    ['domain', 'marker_0', 'suspect labels']
    """
    target = Target(adata, table_key=table_key)
    result = read_selection(target.adata, key)
    tissue = FittedTissue(target, key, result["params"])
    slides = tissue.slides(library_id, library_key=library_key, spatial_key=spatial_key, img=img)
    if color is None:
        if n_genes is None:
            n_genes = 6 if len(slides) == 1 else 2
        check_at_least(0, n_genes=n_genes)
        columns = [result["params"]["labels_key"], f"{key}_prob"]
        genes = _leading_genes(tissue, result, groups)[:n_genes]
        shown = [(name, False) for name in columns] + [(gene, True) for gene in genes]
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
        titles = [f"{t}\n{_selected_for(result, g)}" for t, g in zip(titles, genes, strict=True)]
    values = tissue.expression(genes, gene_symbols)
    shade = partial(Layer.of_numbers, cmap=cmap, limits=(vmin, vmax))
    of_genes = map(shade, titles, values)
    layers = [
        next(of_genes) if is_gene else _column_layer(tissue, key, name, shade)
        for name, is_gene in shown
    ]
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
    unmatched = [name for name in clusters.categories if name not in colors]
    spare = default_colors(len(colors) + len(unmatched))
    spare = [color for color in spare if color not in colors.values()] + spare
    colors.update(zip(unmatched, spare, strict=False))
    count = len(result["selected_genes"])
    title = f"{count} gene{'s' * (count != 1)} alone: ARI {summary['ari']:.2f}"
    left = Layer.of_categories(labels_key, labels, colors)
    right = Layer.of_categories(title, clusters, colors)
    shared = {**(left.legend or {}), **(right.legend or {})}
    layers = [replace(left, legend={}), replace(right, legend=shared)]
    return draw_maps(slides, layers, size=size, ncols=ncols, ax=ax, show=show)


def _leading_genes(
    tissue: FittedTissue, result: Mapping[str, Any], groups: GroupsArgument
) -> list[str]:
    """The selected genes that the object still has, with the groups taking turns."""
    listed = result["groups"]["group"] if groups is None else groups
    queues = []
    for group in choose_groups(tissue.adata, result, listed):
        table = group.rows(result["coefficients"])  # strongest first
        queues.append((table.loc[table["coef"] > 0, "gene"], table.loc[table["coef"] < 0, "gene"]))
    turns = (chain(*zip_longest(*of_one_sign)) for of_one_sign in zip(*queues, strict=True))
    present = gene_names(tissue.adata, result)
    return [gene for gene in dict.fromkeys(chain(*turns)) if gene in present]


def _selected_for(result: Mapping[str, Any], gene: str) -> str:
    """The groups in which a gene is higher, else those in which it is lower, strongest first."""
    table = result["coefficients"][result["coefficients"]["gene"] == gene]
    is_higher = (table["coef"] > 0).any()
    table = table[(table["coef"] > 0) == is_higher].sort_values("coef", ascending=not is_higher)
    groups = [in_words(result, name) for name in table["group"]]
    more = f" and {len(groups) - 2} more" if len(groups) > 2 else ""
    return f"{'higher' if is_higher else 'lower'} in {', '.join(groups[:2])}{more}"


def _column_layer(tissue: FittedTissue, key: str, name: str, shade: Callable[..., Layer]) -> Layer:
    values = tissue.column(name)
    if isinstance(values, pd.Categorical):
        colors = category_colors(tissue.adata, name, values.categories)
        return Layer.of_categories(name, values, colors)
    if name == f"{key}_prob":
        return Layer.of_numbers("suspect labels", 1 - values, SUSPECT, (0, 1))
    return shade(name, values)
