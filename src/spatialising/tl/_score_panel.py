"""Score lists of genes on held-out slides or spatial blocks."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from spatialising._adata import Cells, Target, log, progress_bar, read_cells, scanpy_threads
from spatialising._adata.frames import listing
from spatialising._adata.read.panel import (
    GeneSource,
    panel_genes,
    read_genes,
    read_panels,
    read_test_cells,
    slide_ranks,
    tissue_order,
)
from spatialising._adata.results.panel import write_panel_scores
from spatialising._runtime.threads import parallel_map
from spatialising._tissue.blocks import graph_blocks, grid_blocks
from spatialising.model._checks import as_count
from spatialising.model._panel.pool import even_sample
from spatialising.model._panel.score import confusion, quarters, slide_folds

if TYPE_CHECKING:
    from spatialdata import SpatialData

_SIZES = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200, 300, 500, 700, 1000)
_TRAINING_CELLS = 20_000


def score_panel(
    adata: "AnnData | SpatialData",
    labels_key: str,
    panels: Any = "ising_panel",
    *,
    sizes: int | Iterable[int] | None = None,
    test: Any = None,
    split: Literal["auto", "slides", "blocks"] = "auto",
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

    The classifier is scikit-learn's class-balanced logistic regression on the standardised genes.
    It sees expression alone, and at most 20,000 training cells, thinned in the largest groups.

    Genes that were chosen with the held-out cells in view score too well. Either choose them
    without the cells of `test`, or pass a function that chooses them anew for each fold.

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
        The cells to hold out: one or more slides, a boolean column of `obs`, or a mask.
        By default every cell is held out once.
    split
        Without `test`, hold out ``"slides"`` (one at a time, or a quarter of more than eight) or
        spatial ``"blocks"`` (a quarter at a time). ``"auto"`` takes slides if there are several.
    library_key, spatial_key, connectivity_key, layer, use_raw, mask_obs, table_key
        As in :func:`ising_select`.
    rng
        A seed or generator, for the blocks.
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
    wanted_sizes, generator = _read_sizes(sizes), np.random.default_rng(rng)
    if split not in ("auto", "slides", "blocks"):
        raise ValueError(f"split must be 'auto', 'slides' or 'blocks', not {split!r}.")
    if test is not None and split != "auto":
        raise ValueError("Pass either test or split: each says which cells to hold out.")

    with scanpy_threads(n_jobs):
        cells = read_cells(
            target,
            labels_key,
            mask_obs=mask_obs,
            library_key=library_key,
            spatial_key=spatial_key,
            connectivity_key=connectivity_key,
        )
        order = tissue_order(cells)
        if test is None:
            unit, folds = _folds(cells, order, split, generator)
        else:
            unit, folds = "test", {"test": read_test_cells(target.adata, cells, test)}
    _check_folds(cells, folds)
    for group, note in cells.skipped.items():
        log("warning", f"group {group!r}: {note}")
    # Outside the pool, so that a user's function gets the threads that it would get elsewhere.
    lists = {
        name: [_genes(source, name, cells, held_out) for held_out in folds.values()]
        for name, source in read_panels(target.adata, panels, test is not None).items()
    }

    with scanpy_threads(n_jobs), progress_bar("scoring panels") as progress:
        every = [gene for by_fold in lists.values() for genes in by_fold for gene in genes]
        expression = read_genes(target.adata, cells.rows, every, layer=layer, use_raw=use_raw)
        scored = [
            (name, size)
            for name, by_fold in lists.items()
            for size in _sizes_for(min(map(len, by_fold)), wanted_sizes)
        ]
        chosen = [[expression.find(g[:size]) for g in lists[name]] for name, size in scored]
        needed = np.unique(np.concatenate([columns for by_fold in chosen for columns in by_fold]))
        values = expression.matrix.read(needed)

        def count(job: tuple[np.ndarray, np.ndarray, np.ndarray]) -> np.ndarray:
            columns, train, held_out = job
            part, codes = values[:, needed.searchsorted(columns)], cells.codes
            seen = part[train].toarray().astype(np.float64)
            return confusion(seen, codes[train], part[held_out], codes[held_out], len(cells.groups))

        counts = []
        for fold, held_out in enumerate(folds.values()):
            train = even_sample(cells.codes, order[~held_out[order]], _TRAINING_CELLS)
            jobs = [(by_fold[fold], train, held_out) for by_fold in chosen]
            counts.append(parallel_map(count, jobs))
            progress((fold + 1) / len(folds))

    settings = cells.settings | {"layer": layer, "use_raw": bool(use_raw), "split": unit}
    by_panel = dict(zip(scored, np.swapaxes(counts, 0, 1), strict=True))
    log("hint", f"added uns['{key_added}']; draw it with sp.pl.panel")
    return write_panel_scores(target, key_added, by_panel, list(folds), cells.groups, settings)


def _read_sizes(sizes: Any) -> list[int] | None:
    if sizes is None:
        return None
    listed = list(sizes) if pd.api.types.is_list_like(sizes) else [sizes]
    if not listed:
        raise ValueError("sizes is empty. Pass at least one, or leave it out.")
    return [as_count(size, "Each of sizes") for size in listed]


def _sizes_for(length: int, wanted: list[int] | None) -> list[int]:
    return sorted({min(size, length) for size in wanted or (*_SIZES, length)})


def _genes(source: GeneSource, name: str, cells: Cells, held_out: np.ndarray) -> list[str]:
    if not callable(source):
        return source
    training = np.zeros(len(cells.obs_names), dtype=bool)
    training[cells.rows[~held_out]] = True
    return panel_genes(source(training), name)


def _folds(
    cells: Cells, order: np.ndarray, split: str, rng: np.random.Generator
) -> tuple[str, dict[str, np.ndarray]]:
    """What is held out, and each fold's mask by its name."""
    slides, has_slides = slide_ranks(cells), len(cells.slide_names) > 1
    if split == "slides" and not has_slides:
        raise ValueError("split='slides' needs several slides. Name their column with library_key.")
    if has_slides and split != "blocks":
        folds = slide_folds(slides, cells.codes, rng)
        names = np.array(sorted(cells.slide_names))
        masks = [folds == fold for fold in range(folds.max() + 1)]
        return "slides", {", ".join(names[np.unique(slides[mask])]): mask for mask in masks}
    if cells.positions is not None:
        blocks = grid_blocks(cells.positions, slides, rng)
    else:
        graph = cells.graph(1)[order][:, order].sorted_indices()
        blocks = graph_blocks(graph, rng)[np.argsort(order)]
    folds = quarters(blocks, cells.codes, rng)
    return "blocks", {f"blocks {fold + 1}": folds == fold for fold in range(folds.max() + 1)}


def _check_folds(cells: Cells, folds: dict[str, np.ndarray]) -> None:
    for name, held_out in folds.items():
        trained = np.bincount(cells.codes[~held_out], minlength=len(cells.groups)) > 0
        if trained.sum() < 2:
            raise ValueError(
                f"Holding out {name!r} leaves fewer than two groups to train on. "
                "Choose other cells with test, or try split='blocks'."
            )
        if not trained.all():
            unseen = listing(np.array(cells.groups)[~trained])
            log("warning", f"{name!r} holds every cell of {unseen}, so no panel can predict those")
