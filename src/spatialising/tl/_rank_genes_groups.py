"""scanpy's marker table, from a test that allows for smoothness in space."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from anndata import AnnData
from numpy.typing import ArrayLike

from spatialising._adata import (
    Target,
    covariate_keys,
    log,
    ranking_notes,
    read_cells,
    read_comparisons,
    read_expression,
    scanpy_threads,
    write_ranking,
)
from spatialising.model._checks import as_count

from ._compare import compare_all

if TYPE_CHECKING:
    from spatialdata import SpatialData


def rank_genes_groups(
    adata: "AnnData | SpatialData",
    groupby: str,
    *,
    groups: Any = "all",
    reference: Any = "rest",
    sample_key: str | None = None,
    covariates: str | Sequence[str] | None = None,
    n_genes: int | None = None,
    rankby_abs: bool = False,
    pts: bool = False,
    corr_method: Literal["benjamini-hochberg", "bonferroni"] = "benjamini-hochberg",
    library_key: str | Literal[False] | None = None,
    spatial_key: str = "spatial",
    connectivity_key: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    mask_var: str | ArrayLike | None = None,
    mask_obs: str | ArrayLike | None = None,
    table_key: str | None = None,
    key_added: str | None = "rank_genes_groups",
    n_jobs: int | None = None,
    copy: bool = False,
    method: None = None,
) -> "AnnData | SpatialData | None":
    """Rank the genes of each group, with p-values that allow for smoothness in space.

    It takes the place of :func:`scanpy.tl.rank_genes_groups`, and scanpy's tables, plots and filter
    work on its result. A gene's share of a cell's transcripts is tested, so depth alone gives no
    genes. Cells are compared within slides, and a p-value speaks of these slides alone.
    With `sample_key` it speaks of new samples instead, and conditions can be compared.

    Parameters
    ----------
    adata
        Counts or normalised logarithms, with positions. It may be backed, lazy or dask-backed.
    groupby
        The column of `obs` with the groups. Cells without a label are left out, and so are groups
        of fewer than five cells.
    groups
        The groups to find genes for: ``"all"``, one, or a list.
    reference
        What each group is compared with: ``"rest"``, or one group.
    sample_key
        The column of `obs` with the independent samples, such as patients. They are then the
        replicates, and positions and slides are not read. Labels of whole slides need it.
    covariates
        Columns of `obs`, numeric or categorical, to adjust for. With `sample_key` they must
        describe whole samples, as sex or batch does.
    n_genes
        How many genes to keep for each group; by default all.
    rankby_abs
        Rank by the size of the score, so that genes that are lower in the group come early too.
    pts
        Store the fraction of cells that express each gene.
    corr_method
        How `pvals_adj` corrects for the number of genes, within each group.
    library_key, spatial_key, layer, mask_var, mask_obs, table_key, n_jobs, copy
        As in :func:`ising_select`.
    connectivity_key
        A neighbour graph in `obsp`, which stands in for coordinates if there are none.
    use_raw
        Read `.raw`. By default it is read if it exists and no `layer` is named, as in scanpy.
    key_added
        Where the result goes. An earlier one under this key, ours or scanpy's, is replaced.
    method
        Refused: there is only one.

    Returns
    -------
    `None`, or the copy. ``uns["rank_genes_groups"]`` gets `names`, `scores`, `logfoldchanges`,
    `pvals` (two-sided), `pvals_adj` and `params`, and with `pts` also `pts` and `pts_rest`.
    ``params["scale"]`` says what X was taken to hold. If the design leaves groups without genes,
    the table `notes` says why.

    Examples
    --------
    >>> import scanpy as sc, spatialising as sp
    >>> adata = sp.sim.tissue(1000, 100, n_domains=3, n_markers=1)
    >>> sp.tl.rank_genes_groups(adata, "domain")
    >>> sc.get.rank_genes_groups_df(adata, "domain_1")["names"][0]
    'marker_1'
    """
    start, key = time.perf_counter(), "rank_genes_groups" if key_added is None else key_added
    if method is not None:
        raise TypeError(f"Drop method={method!r}: sp.tl.rank_genes_groups has a test of its own.")
    if corr_method not in ("benjamini-hochberg", "bonferroni"):
        raise ValueError(
            f"corr_method must be 'benjamini-hochberg' or 'bonferroni', not {corr_method!r}."
        )
    n_genes = None if n_genes is None else as_count(n_genes, "n_genes")
    target, covariates = Target(adata, table_key=table_key, copy=copy), covariate_keys(covariates)
    target.check_key(key, "rank_genes_groups")
    if use_raw is None:
        use_raw = target.adata.raw is not None and layer is None
    log("info", f"ranking genes for {groupby!r}")

    with scanpy_threads(n_jobs):
        cells = read_cells(
            target,
            groupby,
            groups=groups,
            reference=reference,
            mask_obs=mask_obs,
            library_key=library_key,
            spatial_key=spatial_key,
            connectivity_key=connectivity_key,
            space="needed" if sample_key is None else "ignored",
        )
        comparisons = read_comparisons(target, cells, covariates, sample_key)
        expression = read_expression(
            target.adata, cells.rows, layer=layer, use_raw=use_raw, mask_var=mask_var
        )
        tests = compare_all(comparisons, expression)

    notes = cells.skipped
    for comparison, test in zip(comparisons, tests, strict=True):
        notes |= ranking_notes(comparison, test)
    layout: dict[str, Any] = {
        "asked": groups,
        "n_genes": n_genes,
        "rankby_abs": rankby_abs,
        "pts": pts,
        "corr_method": corr_method,
    }
    settings = {"covariates": covariates, "sample_key": sample_key}
    returned = write_ranking(target, key, cells, expression, tests, notes, settings, **layout)
    for group, note in notes.items():
        log("warning", f"group {group!r}: {note}")
    log("info", f"    finished ({time.perf_counter() - start:.1f} s)")
    log("hint", f"added uns[{key!r}]; read it with sc.get.rank_genes_groups_df")
    return returned
