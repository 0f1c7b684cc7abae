"""Score lists of genes on held-out cells."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from anndata import AnnData
from numpy.typing import ArrayLike

from spatialising._adata import Target, log, progress_bar, read_cells, scanpy_threads
from spatialising._adata.read.folds import read_folds
from spatialising._adata.read.panel import read_genes, read_panels, read_sizes
from spatialising._adata.results.panel import write_panel_scores
from spatialising.model._panel.score import cross_validate

if TYPE_CHECKING:
    from spatialdata import SpatialData


def score_panel(
    adata: "AnnData | SpatialData",
    labels_key: str,
    panels: Any = "ising_panel",
    *,
    sizes: int | Iterable[int] | None = None,
    test: Any = None,
    split: Literal["auto", "slides", "blocks"] = "auto",
    sample_key: str | None = None,
    library_key: str | Literal[False] | None = None,
    spatial_key: str = "spatial",
    connectivity_key: str | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    mask_obs: str | ArrayLike | None = None,
    table_key: str | None = None,
    rng: int | np.random.Generator | None = 0,
    key_added: str = "panel_score",
    n_jobs: int | None = None,
    copy: bool = False,
) -> "AnnData | SpatialData | None":
    """Score the first genes of any lists by how well they predict the labels of held-out cells.

    The classifier is a class-balanced logistic regression on the standardised genes.
    It sees expression alone, and at most 20,000 training cells, thinned in the largest groups.

    Genes that were chosen with the held-out cells in view score too well. Either choose them
    without the cells of `test`, or pass a function that chooses them anew for each fold. Genes of a
    stored result that has seen held-out cells get a warning.

    Parameters
    ----------
    adata, labels_key
        As in :func:`ising_select`.
    panels
        One panel, or a dict of them by name. A panel is a list of genes, best first; or the key
        of a result of :func:`ising_panel` or :func:`ising_select`; or a function that takes a
        boolean mask of the training cells and returns a list.
    sizes
        How many of each list's first genes to score; by default 1, 2, 3, 5, 7, 10, 15, 20, 30 and
        so on, and the whole list. A list that is shorter than a size is scored whole.
    test
        The cells to hold out: one or more samples or slides, a boolean column of `obs`, or a mask.
        By default every cell is held out once.
    split
        Without `test`, hold out ``"slides"`` (one at a time, or a quarter of more than eight) or
        spatial ``"blocks"`` (a quarter at a time). ``"auto"`` takes slides if there are several,
        and else blocks, or four stratified folds of cells if there are no coordinates.
    sample_key
        The column of `obs` that names donors or samples, to hold these out in place of slides.
    library_key, spatial_key, connectivity_key, layer, use_raw, mask_obs, table_key
        As in :func:`ising_select`.
    rng
        A seed or generator, to deal the folds.
    key_added, n_jobs, copy
        As in :func:`ising_select`.

    Returns
    -------
    `None`, or the copy. ``uns[key_added]`` holds `params` and three tables, each with the columns
    `panel` and `n_genes`:

    `scores`
        `macro_f1` and `balanced_accuracy`, of all folds' predictions together.
    `folds`
        The `macro_f1` of each `fold`, over the groups in it.
    `groups`
        The `f1` of each `group`, and its `n_obs` held-out cells.

    See Also
    --------
    spatialising.pl.panel

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(500, 60, n_slides=2)
    >>> held_out = adata.obs["slide"] == adata.obs["slide"].iloc[0]
    >>> sp.tl.ising_panel(adata, "domain", 8, library_key="slide", mask_obs=~held_out)
    >>> panels = {"ours": "ising_panel", "last": adata.var_names[-8:]}
    >>> sp.tl.score_panel(adata, "domain", panels, sizes=8, test=held_out, library_key="slide")
    >>> scores = adata.uns["panel_score"]["scores"].set_index("panel")["macro_f1"]
    >>> bool(scores["ours"] > 2 * scores["last"])
    True
    """
    target = Target(adata, table_key=table_key, copy=copy)
    target.check_key(key_added, "score_panel")
    sizes, rng = read_sizes(sizes), np.random.default_rng(rng)

    with scanpy_threads(n_jobs):
        cells = read_cells(
            target,
            labels_key,
            mask_obs=mask_obs,
            library_key=library_key,
            spatial_key=spatial_key,
            connectivity_key=connectivity_key,
            space="optional",
        )
        order = cells.tissue_order()
        folds = read_folds(
            target, cells, order, test=test, split=split, sample_key=sample_key, rng=rng
        )
    for group, note in cells.skipped.items():
        log("warning", f"group {group!r}: {note}")
    masks = list(folds.masks.values())
    # Outside the pool, so that a user's function gets the threads that it would get elsewhere.
    lists = read_panels(target.adata, panels, sizes, cells, masks)

    with scanpy_threads(n_jobs), progress_bar("scoring panels") as progress:
        every = [gene for by_fold in lists.values() for genes in by_fold for gene in genes]
        expression = read_genes(target.adata, cells.rows, every, layer=layer, use_raw=use_raw)
        expression.warn_of_counts(expression.scale.kind)
        columns = [list(map(expression.find, by_fold)) for by_fold in lists.values()]
        counts = cross_validate(expression.matrix, cells.codes, order, masks, columns, progress)

    options = {"layer": layer, "use_raw": bool(use_raw), "sample_key": sample_key}
    settings = cells.settings | options | {"split": folds.unit}
    by_panel = dict(zip(lists, counts, strict=True))
    log("hint", f"added uns['{key_added}']; draw it with sp.pl.panel")
    return write_panel_scores(target, key_added, by_panel, [*folds.masks], cells.groups, settings)
