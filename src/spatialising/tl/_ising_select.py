"""Select the genes that explain labels once the neighbours' labels are accounted for."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from anndata import AnnData
from numpy.typing import ArrayLike
from scipy import sparse

from spatialising._adata import (
    Cells,
    GroupFit,
    Target,
    check_inputs_survive,
    covariate_keys,
    group_note,
    log,
    log_selection,
    progress_bar,
    read_cells,
    read_covariates,
    read_expression,
    scanpy_threads,
    write_selection,
)
from spatialising._matrix import Matrix
from spatialising._tissue.graph import check_k
from spatialising._tissue.patches import Patches
from spatialising.model._select.membership import against_reference, against_rest
from spatialising.model._select.select import Settings, fit_groups, fit_potts

if TYPE_CHECKING:
    from spatialdata import SpatialData


def ising_select(
    adata: "AnnData | SpatialData",
    labels_key: str,
    k: int = 1,
    *,
    groups: Any = "all",
    reference: Any = "rest",
    multiclass: Literal["ovr", "potts"] = "ovr",
    robustness: float = 0.0,
    criterion: Literal["bic", "ebic"] = "bic",
    lambdas: ArrayLike | None = None,
    max_beta: float | None = 1.5,
    max_genes: int | None = None,
    drop_smooth: bool = True,
    covariates: str | Sequence[str] | None = None,
    library_key: str | Literal[False] | None = None,
    spatial_key: str = "spatial",
    connectivity_key: str | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: str | ArrayLike | None = None,
    mask_obs: str | ArrayLike | None = None,
    table_key: str | None = None,
    key_added: str = "ising",
    n_jobs: int | None = None,
    copy: bool = False,
) -> "AnnData | SpatialData | None":
    """Select the few genes that tell groups of cells apart, beyond what their neighbours tell.

    Each cell's label is modelled on its expression and on its neighbours' labels, with an L1
    penalty on the genes. Where the neighbours leave some of the labels' smoothness unexplained,
    genes that are merely smooth in space are then dropped.

    Parameters
    ----------
    adata
        Normalised, logarithmised expression with positions. It may be backed, lazy or dask-backed.
    labels_key
        The column of `obs` with the groups. Cells without a label are left out, and so are groups
        of fewer than five cells.
    k
        Nearest neighbours of each cell.
    groups
        The groups to find genes for: ``"all"``, one, or a list.
    reference
        What each group is compared with: ``"rest"``, or one group.
    multiclass
        ``"ovr"`` fits each group on its own; ``"potts"`` fits all jointly, with one β.
    robustness
        The α of the density power divergence, from 0 to 1. Try 0.5 when many labels are wrong.
    criterion
        What chooses the penalty: ``"bic"``, or the stricter ``"ebic"``.
    lambdas
        One penalty, or a grid to choose from. By default the grid adapts to the data.
    max_beta
        The bound on the neighbours' coupling β during selection. `None` lifts the bound, and 0
        gives a plain lasso, which keeps smooth genes too.
    max_genes
        Take each group's best penalty among those that select no more genes than this.
    drop_smooth
        Whether to drop genes that are merely smooth; the group's note names them. Without it, a
        marker that changes only gradually is kept, and on a large section so are most smooth genes.
    covariates
        Columns of `obs`, numeric or categorical, to adjust for. They are never penalised.
    library_key
        The column of `obs` with the slides, which no edge may join. By default it is taken from a
        SpatialData table's `region_key` or from ``uns["spatial"]``; `False` says that there is one
        slide. List it in `covariates` too, to compare within slides.
    spatial_key
        The coordinates in `obsm`, in up to three dimensions.
    connectivity_key
        A graph in `obsp` to use instead of the `k` nearest neighbours.
    layer, use_raw
        Read this layer, or `.raw`, instead of `X`.
    mask_var, mask_obs
        The genes to choose from and the cells to fit: a boolean array, or the name of a column.
    table_key
        The table of a SpatialData, if it has several.
    key_added
        Where the result goes. An earlier result under this key is replaced.
    n_jobs
        Threads. By default `scanpy.settings.n_jobs` if it was raised, else every available core.
    copy
        Return a changed copy and leave `adata` alone.

    Returns
    -------
    `None`, or the copy. With the default key these fields are set:

    ``var["ising_selected"]``, ``var["ising_group"]``, ``var["ising_coef"]``
        Whether a gene was selected, the group where its coefficient is largest, and that value.
    ``obs["ising_prob"]``
        The fitted probability of each cell's own label. Low means suspect.
    ``obsp["ising_connectivities"]``
        The scaled graph.
    ``uns["ising"]``
        `selected_genes`, `beta`, the tables `groups` and `coefficients`, and `params`.

    See Also
    --------
    spatialising.get.ising_genes, spatialising.get.markers

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(1000, 100, n_domains=2, n_markers=1)
    >>> sp.tl.ising_select(adata, "domain")
    >>> sorted(adata.uns["ising"]["selected_genes"][:2])
    ['marker_0', 'marker_1']
    """
    start = time.perf_counter()
    target = Target(adata, table_key=table_key, copy=copy)
    target.check_key(key_added, "ising_select")
    check_k(k)
    options: dict[str, Any] = {
        "robustness": robustness,
        "criterion": criterion,
        "lambdas": lambdas,
        "max_beta": max_beta,
        "max_genes": max_genes,
        "drop_smooth": drop_smooth,
    }
    settings, covariates = Settings(**options), covariate_keys(covariates)
    if multiclass not in ("ovr", "potts"):
        raise ValueError(f"multiclass must be 'ovr' or 'potts', not {multiclass!r}.")
    log("info", f"selecting genes for {labels_key!r}")

    with scanpy_threads(n_jobs), progress_bar("selecting genes") as progress:
        cells = read_cells(
            target,
            labels_key,
            groups=groups,
            reference=reference,
            mask_obs=mask_obs,
            library_key=library_key,
            spatial_key=spatial_key,
            connectivity_key=connectivity_key,
        )
        check_inputs_survive(target, key_added, cells, covariates)
        if multiclass == "potts" and cells.reference is not None:
            raise ValueError(
                "multiclass='potts' fits all groups jointly and takes no reference. "
                "Use multiclass='ovr', or leave groups out with mask_obs."
            )
        comparisons = []
        for subset, tested in cells.comparisons():
            part = cells.take(subset)
            design = read_covariates(target.adata, covariates, part)
            tissue = part.graph(k), part.patches(target)
            comparisons.append(_Comparison(subset, part, tested, *tissue, design))
        expression = read_expression(
            target.adata, cells.rows, layer=layer, use_raw=use_raw, mask_var=mask_var
        )
        fits: dict[str, GroupFit] = {}
        for done, comparison in enumerate(comparisons):
            report = progress.part(done, len(comparisons))
            fits |= _fit(comparison, expression.matrix, settings, multiclass, report)

    log_odds = {cells.groups.index(g): sign * fit.log_odds for g, (fit, sign) in fits.items()}
    own_label = against_rest if cells.reference is None else against_reference
    fits = {group: fits[group] for group in cells.tested}
    notes = cells.skipped | {
        g: group_note(fit, expression.names, settings, covariates) for g, (fit, _) in fits.items()
    }
    returned = write_selection(
        target,
        key_added,
        cells=cells,
        expression=expression,
        graph=cells.join_graphs([(c.subset, c.graph) for c in comparisons]),
        fits=fits,
        notes=notes,
        probability=own_label(cells.codes, log_odds),
        settings={"k": k, "multiclass": multiclass, "covariates": covariates, **options},
    )
    log_selection(fits, notes, key_added, time.perf_counter() - start)
    return returned


class _Comparison(NamedTuple):
    subset: np.ndarray  # of all fitted cells
    cells: Cells
    tested: list[str]
    graph: sparse.csr_array
    patches: Patches
    design: sparse.csc_array | None


def _fit(
    comparison: _Comparison,
    matrix: Matrix,
    settings: Settings,
    multiclass: str,
    progress: Callable[[float], None],
) -> dict[str, GroupFit]:
    subset, cells, tested, graph, patches, design = comparison
    if len(subset) < matrix.shape[0]:
        matrix = matrix.take_rows(subset)
    if multiclass == "potts" and len(cells.groups) > 2:
        fits = fit_potts(matrix, cells.codes, graph, settings, design, progress, patches)
        return {group: GroupFit(fit) for group, fit in zip(cells.groups, fits, strict=True)}
    mirrored = tested[1:] if len(cells.groups) == 2 else []
    tested = tested[:1] if mirrored else tested
    labels = [cells.signs(group) for group in tested]
    fits = fit_groups(matrix, labels, graph, settings, design, progress, patches)
    return {group: GroupFit(fit) for group, fit in zip(tested, fits, strict=True)} | {
        group: GroupFit(fits[0], sign=-1) for group in mirrored
    }
