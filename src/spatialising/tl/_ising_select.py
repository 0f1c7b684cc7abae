"""Select the genes that explain labels once the neighbours' labels are accounted for."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from anndata import AnnData
from numpy.typing import ArrayLike
from scipy import sparse

from spatialising._adata import (
    Comparison,
    Expression,
    GroupFit,
    Target,
    check_inputs_survive,
    covariate_keys,
    group_note,
    log,
    log_selection,
    progress_bar,
    read_cells,
    read_comparisons,
    read_expression,
    scanpy_threads,
    write_selection,
)
from spatialising._tissue.graph import check_k
from spatialising.model._markers.result import MarkerTest
from spatialising.model._select.membership import against_reference, against_rest
from spatialising.model._select.select import fit_groups
from spatialising.model._select.settings import Settings

from ._candidates import groups_to_fit, settings_for, to_test
from ._compare import compare_all

if TYPE_CHECKING:
    from spatialdata import SpatialData


def ising_select(
    adata: "AnnData | SpatialData",
    labels_key: str,
    k: int = 1,
    *,
    groups: Any = "all",
    reference: Any = "rest",
    only_positive: bool = True,
    min_gain: float = 0.01,
    fdr: float = 0.05,
    sample_key: str | None = None,
    multiclass: Literal["ovr", "potts"] = "ovr",
    robustness: float = 0.0,
    criterion: Literal["bic", "ebic"] = "bic",
    lambdas: ArrayLike | None = None,
    max_beta: float | None = 0.75,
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

    The test of :func:`rank_genes_groups` says which genes differ in a group. Each cell's label is
    then modelled on those genes and on its neighbours' labels, with an L1 penalty, to find the few
    that are enough.

    For the papers' estimator, with signed coefficients and plain BIC, pass
    ``only_positive=False, min_gain=0, drop_smooth=False, max_beta=None``.

    Parameters
    ----------
    adata
        Normalised, logarithmised expression with positions. It may be backed, lazy or dask-backed.
    labels_key
        The column of `obs` with the groups. Cells without a label are left out, and so are groups
        of fewer than five cells.
    k
        Nearest neighbours of each cell. Those that tie share the weight.
    groups
        The groups to find genes for: ``"all"``, one, or a list.
    reference
        What each group is compared with: ``"rest"``, or one group.
    only_positive
        Select only genes that are higher in the group. Between just two groups either side counts.
    min_gain
        A gene must explain this share of the deviance that neighbours and covariates leave, or
        pay the criterion's own price if that is more. With `drop_smooth`, the first to enter are
        kept whatever they explain. Lower it for longer lists.
    fdr
        The false discovery rate at which a gene must pass the test.
    sample_key
        The column of `obs` with the independent samples, such as patients. A gene must then pass
        the test across them. Labels of whole slides need it, and are fitted without neighbours.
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
        leaves the neighbours out.
    max_genes
        Take each group's best penalty among those that select no more genes than this. With
        ``"potts"`` all groups share one penalty, so a low limit leaves weak groups without genes.
    drop_smooth
        Whether a gene must pass the test, which keeps out those that are merely smooth in space.
    covariates
        Columns of `obs`, numeric or categorical, to adjust for. They are never penalised. With
        `sample_key` they must describe whole samples.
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
        Threads. By default `scanpy.settings.n_jobs` if you set it, else every available core.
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
        "min_gain": min_gain,
        "only_positive": only_positive,
        "drop_smooth": drop_smooth,
        "fdr": fdr,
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
        comparisons = read_comparisons(target, cells, covariates, sample_key)
        graphs = [comparison.cells.graph(k) for comparison in comparisons]
        expression = read_expression(
            target.adata, cells.rows, layer=layer, use_raw=use_raw, mask_var=mask_var
        ).checked()
        fits: dict[str, GroupFit] = {}
        notes = dict(cells.skipped)
        tests = compare_all(to_test(comparisons, multiclass), expression)
        expression.warn_of_counts(tests[0].scale)
        for done, (comparison, graph, test) in enumerate(
            zip(comparisons, graphs, tests, strict=True)
        ):
            report = progress.part(done, len(comparisons))
            found = _fit(comparison, graph, test, expression, settings, multiclass, report)
            fits |= found
            for group, fit in found.items():
                notes[group] = group_note(group, fit, comparison, expression.names, settings)
            notes |= comparison.untestable

    log_odds = {cells.groups.index(g): fit.sign * fit.fit.log_odds for g, fit in fits.items()}
    own_label = against_rest if cells.reference is None else against_reference
    fits, notes = {g: fits[g] for g in cells.tested}, {g: notes[g] for g in cells.sizes}
    returned = write_selection(
        target,
        key_added,
        cells=cells,
        expression=expression,
        graph=cells.join_graphs([(c.subset, g) for c, g in zip(comparisons, graphs, strict=True)]),
        fits=fits,
        notes=notes,
        probability=own_label(cells.codes, log_odds),
        settings=options
        | {"k": k, "multiclass": multiclass, "covariates": covariates, "sample_key": sample_key}
        | {"scale": tests[0].scale},
    )
    log_selection(fits, notes, key_added, time.perf_counter() - start)
    return returned


def _fit(
    comparison: Comparison,
    graph: sparse.csr_array,
    test: MarkerTest,
    expression: Expression,
    settings: Settings,
    multiclass: str,
    progress: Callable[[float], None],
) -> dict[str, GroupFit]:
    settings = settings_for(comparison, settings)
    groups = groups_to_fit(comparison, test, settings, multiclass)
    matrix = expression.take(comparison.subset).matrix
    fits = fit_groups(matrix, groups, graph, settings, comparison.design, progress)
    return {
        comparison.cells.groups[code]: GroupFit(
            fits[min(row, len(fits) - 1)],
            1 if row < len(fits) else -1,
            test.scores[row],
            test.pvals_adj[row],
            None if groups.sides is None else groups.sides[min(row, len(fits) - 1)] != 0,
        )
        for row, code in enumerate(test.groups)
    }
