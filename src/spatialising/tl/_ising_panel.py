"""Choose a gene panel of a given size."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from anndata import AnnData
from numpy.typing import ArrayLike

from spatialising._adata import (
    Target,
    covariate_keys,
    log,
    progress_bar,
    read_cells,
    read_covariates,
    read_expression,
    scanpy_threads,
)
from spatialising._adata.read.panel import gene_list, read_genes
from spatialising._adata.results.panel import write_panel
from spatialising._tissue.graph import check_k
from spatialising.model._checks import as_count
from spatialising.model._panel.choose import choose_panel

if TYPE_CHECKING:
    from spatialdata import SpatialData


def ising_panel(
    adata: "AnnData | SpatialData",
    labels_key: str,
    n_genes: int,
    *,
    keep_genes: str | Iterable[str] | None = None,
    only_positive: bool = False,
    groups: Any = "all",
    k: int = 6,
    covariates: str | Sequence[str] | None = None,
    library_key: str | Literal[False] | None = None,
    spatial_key: str = "spatial",
    connectivity_key: str | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: str | ArrayLike | None = None,
    mask_obs: str | ArrayLike | None = None,
    table_key: str | None = None,
    key_added: str = "ising_panel",
    n_jobs: int | None = None,
    copy: bool = False,
) -> "AnnData | SpatialData | None":
    """Choose exactly `n_genes` genes that together tell all groups apart, rare ones included.

    Genes are added one at a time, each for what it adds to those before it, so the first `m` genes
    of a panel are the panel of size `m`. Every group weighs the same, whatever its size. The cells
    need no coordinates, so a dissociated reference will do.

    Parameters
    ----------
    adata, labels_key
        As in :func:`ising_select`.
    n_genes
        The size of the panel, `keep_genes` included.
    keep_genes
        A panel to extend. These come first, in the order given, whatever `mask_var` and
        `only_positive` say.
    only_positive
        Choose only genes that mark groups by being high: their highest group lies further from the
        median group than their lowest does. If those run out, others follow, with a warning.
    groups
        The groups to tell from each other and from the rest: ``"all"``, one, or a list.
    k
        The neighbours of each cell. They expose genes that are smooth regardless of the groups and
        take no step at their borders, which count for less. Without coordinates no gene does.
    covariates
        Columns of `obs` that will be known along with the panel. No gene is chosen for what they
        already tell.
    library_key, spatial_key, connectivity_key, layer, use_raw, mask_var, mask_obs
        As in :func:`ising_select`.
    table_key, key_added, n_jobs, copy
        As in :func:`ising_select`.

    Returns
    -------
    `None`, or the copy. With the default key these fields are set:

    ``var["ising_panel_selected"]``
        Whether a gene is in the panel.
    ``obs["ising_panel_fitted"]``
        Whether a cell helped to choose it.
    ``uns["ising_panel"]["selected_genes"]``
        The genes, in order.
    ``uns["ising_panel"]["genes"]``
        For each `gene`: the `group` that it helped most, its `gain` in expected macro-F1, the
        `score` so far, and whether it was `kept`. These describe the fitted cells;
        :func:`score_panel` measures held-out ones.
    ``uns["ising_panel"]["served"]``
        Each `gene` with every `group` that it serves, that group's `gain` in F1, and the `effect`:
        how far the group's mean lies above the median group's, in standard deviations.
    ``uns["ising_panel"]["groups"]``
        Each `group` with its `n_obs`, its expected F1 as `score`, and a `note` if it was skipped.

    See Also
    --------
    score_panel, spatialising.pl.panel

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(1000, 100, n_domains=3, n_markers=1)
    >>> sp.tl.ising_panel(adata, "domain", 3)
    >>> sorted(adata.uns["ising_panel"]["selected_genes"])
    ['marker_0', 'marker_1', 'marker_2']
    """
    target = Target(adata, table_key=table_key, copy=copy)
    target.check_key(key_added, "ising_panel")
    check_k(k)
    n_genes = as_count(n_genes, "n_genes")
    keep = [] if keep_genes is None else gene_list(keep_genes, "keep_genes")
    if len(keep) > n_genes:
        raise ValueError(
            f"n_genes={n_genes} is the size of the whole panel, but keep_genes already holds "
            f"{len(keep)}. To add {n_genes} genes, pass n_genes={len(keep) + n_genes}."
        )
    covariates = covariate_keys(covariates)
    log("info", f"choosing {n_genes} genes for {labels_key!r}")

    with scanpy_threads(n_jobs), progress_bar("choosing genes") as progress:
        cells = read_cells(
            target,
            labels_key,
            groups=groups,
            mask_obs=mask_obs,
            library_key=library_key,
            spatial_key=spatial_key,
            connectivity_key=connectivity_key,
            space="optional",
        )
        if not cells.has_space:
            log("info", "    no coordinates: skipping the spatial terms")
        graph = cells.graph(k) if cells.has_space else None
        design = read_covariates(target.adata, covariates, cells)
        source: dict[str, Any] = {"layer": layer, "use_raw": use_raw}
        candidates = read_expression(target.adata, cells.rows, mask_var=mask_var, **source)
        expression = read_genes(
            target.adata, cells.rows, keep, candidates.names, **source
        ).checked()
        available = np.count_nonzero(
            (expression.matrix.moments.sd > 0) | expression.names.isin(keep)
        )
        if n_genes > available:
            raise ValueError(
                f"n_genes={n_genes}, but there are only {available} genes to choose from: the "
                "others are masked, or constant in these cells. Lower n_genes, or widen mask_var."
            )
        panel = choose_panel(
            expression.matrix,
            cells.codes,
            cells.tissue_order(),
            graph,
            n_genes,
            keep=expression.find(keep),
            tested=np.array([cells.groups.index(group) for group in cells.tested]),
            only_positive=bool(only_positive),
            covariates=design,
            progress=progress,
        )
        expression.warn_of_counts(expression.scale.kind)  # now it costs no pass

    for group, note in cells.skipped.items():
        log("warning", f"group {group!r}: {note}")
    if panel.n_lowered:
        log(
            "warning",
            f"Too few genes mark a group by being high, so the panel's last {panel.n_lowered} do "
            "not. Lower n_genes to leave them out.",
        )
    options = {"n_genes": n_genes, "keep_genes": keep, "only_positive": bool(only_positive)}
    model = {"k": k, "covariates": covariates}
    settings = cells.settings | candidates.settings | options | model
    log("hint", f"added var['{key_added}_selected'], obs['{key_added}_fitted'], uns['{key_added}']")
    return write_panel(target, key_added, panel, expression, cells, len(keep), settings)
