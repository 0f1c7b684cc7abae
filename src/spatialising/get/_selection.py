"""A stored selection, as a tidy table and as marker lists."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from spatialising._adata import (
    Target,
    gene_names,
    group_name,
    not_found,
    read_gene_symbols,
    read_selection,
    summarise_expression,
)
from spatialising.model._checks import as_count

if TYPE_CHECKING:
    from spatialdata import SpatialData


def ising_genes(
    adata: "AnnData | SpatialData",
    group: Any = None,
    *,
    key: str = "ising",
    selected_only: bool = True,
    gene_symbols: str | None = None,
    table_key: str | None = None,
) -> pd.DataFrame:
    """The selected genes as a table, with a row for each group and gene, the best first.

    Parameters
    ----------
    adata
        An object that `sp.tl.ising_select` has run on.
    group
        One group or a list of them; by default all.
    key
        The `key_added` of the selection.
    selected_only
        If false, each group's 50 best unselected genes follow its selected ones, among them those
        that the marker test kept out.
    gene_symbols
        A column of `var` to add to the table.
    table_key
        The table of a SpatialData, if it has several.

    Returns
    -------
    A table with these columns:

    `group`, `gene`, `selected`
        The group, the gene's name in `var_names`, and whether it was selected for that group.
    `coef`, `se`, `coef_penalized`
        The refitted coefficient, its standard error, and the coefficient under the penalty.
        Positive means higher in the group. They are 0, NaN and 0 for an unselected gene.
    `score`
        How close the gene is to selection, from 0 to ±1. Beyond that, it was kept out.
    `pvals_adj`, `kept_out`
        The marker test's adjusted p-value, and whether the gene was no candidate: it failed the
        test, or lies on the wrong side.
    `logfoldchanges`, `pct_nz_group`, `pct_nz_reference`
        The log2 fold change and the fractions of cells that express the gene, as
        `sp.tl.rank_genes_groups` gives them for the values now in the object. They are NaN for a
        gene that has been removed, and where values are negative, as after scaling.
    `frequency`
        Only after `sp.tl.ising_stability`: how often resamples selected the gene for the group.

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(1000, 100, n_domains=2, n_markers=1)
    >>> sp.tl.ising_select(adata, "domain")
    >>> genes = sp.get.ising_genes(adata, "domain_0").set_index("gene")
    >>> print(genes.loc["marker_0", "coef"] > 0 > genes.loc["marker_1", "coef"])
    True
    """
    target = Target(adata, table_key=table_key)
    result = read_selection(target.adata, key)
    genes = result["candidates"].merge(
        result["coefficients"], how="left", on=["group", "gene"], indicator="selected"
    )
    genes["selected"] = genes["selected"] == "both"
    genes = genes.fillna({"coef": 0.0, "coef_penalized": 0.0})
    genes = genes[["group", "gene", "selected", "coef", "se", "coef_penalized", "score"]].assign(
        pvals_adj=genes.get("pvals_adj", np.nan), kept_out=genes.get("kept_out", False)
    )
    if group is not None:
        genes = genes[genes["group"].isin(_find_groups(result, group, key))]
    if selected_only:
        genes = genes[genes["selected"]]
    genes = genes.astype({"group": str, "gene": str}).reset_index(drop=True)
    genes = genes.assign(**summarise_expression(target, key, genes["group"], genes["gene"]))
    if "stability" in result:
        frequencies = result["stability"]["frequencies"].set_index(["group", "gene"])["frequency"]
        pairs = pd.MultiIndex.from_frame(genes[["group", "gene"]])
        genes["frequency"] = np.array([frequencies.get(pair, 0.0) for pair in pairs], dtype=float)
    if gene_symbols is not None:
        symbols = read_gene_symbols(target.adata, genes["gene"], gene_symbols)
        genes.insert(2, "symbol" if gene_symbols in genes else gene_symbols, symbols)
    return genes


def markers(
    adata: "AnnData | SpatialData",
    *,
    n_genes: int | None = None,
    key: str = "ising",
    only_positive: bool = True,
    gene_symbols: str | None = None,
    table_key: str | None = None,
) -> dict[str, list[str]]:
    """Each group's selected genes, the best first, ready for `sc.pl.dotplot`.

    Parameters
    ----------
    adata
        An object that `sp.tl.ising_select` has run on.
    n_genes
        Keep at most this many genes a group.
    key
        The `key_added` of the selection.
    only_positive
        Keep only the genes that are higher in the group, which matters for signed selections.
    gene_symbols
        A column of `var` to name the genes by.
    table_key
        The table of a SpatialData, if it has several.

    Returns
    -------
    ``{group: [genes]}``, without groups that have none, or genes that the object no longer has.

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(1000, 100, n_domains=2, n_markers=1)
    >>> sp.tl.ising_select(adata, "domain")
    >>> sp.get.markers(adata)["domain_1"][0]
    'marker_1'
    """
    adata = Target(adata, table_key=table_key).adata
    result = read_selection(adata, key)
    genes = result["coefficients"]
    genes = genes[genes["gene"].isin(gene_names(adata, result))]
    if only_positive:
        genes = genes[genes["coef"] > 0]
    if n_genes is not None:
        genes = genes.groupby("group", observed=True).head(as_count(n_genes, "n_genes"))
    found: dict[str, list[str]] = {}
    names = read_gene_symbols(adata, genes["gene"], gene_symbols)
    for group, name in zip(genes["group"], names, strict=True):
        found.setdefault(group, []).append(name)
    return found


def _find_groups(result: dict[str, Any], wanted: Any, key: str) -> list[str]:
    known = list(result["groups"]["group"])
    groups = [group_name(g) for g in (wanted if pd.api.types.is_list_like(wanted) else [wanted])]
    for group in groups:
        if group not in known:
            raise not_found(group, f"the groups of the selection {key!r}", known)
    return groups
