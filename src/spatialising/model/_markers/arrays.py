"""The marker test on arrays."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from spatialising._matrix import Sums, refuse_bad_values
from spatialising._runtime.threads import threads
from spatialising._tissue.graph import as_positions
from spatialising._tissue.tree import flatten, lay_out
from spatialising.model._checks import as_codes, as_covariates, as_graph, as_matrix

from .result import MarkerTest
from .spatial import spatial_scores


def marker_test(
    X: Any,
    labels: ArrayLike,
    positions: ArrayLike | None = None,
    *,
    slides: ArrayLike | None = None,
    graph: Any = None,
    covariates: Any = None,
    n_jobs: int | None = None,
) -> MarkerTest:
    """Test every gene in each group against the other cells, allowing for smoothness in space.

    This is the test of :func:`spatialising.tl.rank_genes_groups`.

    Parameters
    ----------
    X
        Cells × genes: counts, their normalised logarithms, or other values. It may be dense, CSR
        or CSC, in memory, backed or in dask, and is not copied.
    labels
        Each cell's group.
    positions
        Finite coordinates, one row a cell, in one to three dimensions.
    slides
        Each cell's slide. Cells are compared only within a slide.
    graph
        A symmetric neighbour graph, in place of `positions`. Its pieces count as slides.
    covariates
        Cells × covariates to adjust for.
    n_jobs
        Threads; by default all available cores.

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(1000, 100, n_domains=3, n_markers=1)
    >>> test = sp.model.marker_test(adata.X, adata.obs["domain"], adata.obsm["spatial"])
    >>> list(adata.var_names[test.scores.argmax(axis=1)])
    ['marker_0', 'marker_1', 'marker_2']
    """
    groups, codes = as_codes(labels, "labels", np.size(labels))
    if len(groups) < 2:
        raise ValueError("labels must hold at least two groups.")
    n, tested = len(codes), list(range(len(groups)))
    if (positions is None) == (graph is None) or not (graph is None or slides is None):
        raise ValueError("Pass either positions, with any slides, or a graph.")
    if positions is None:
        places = lay_out(as_graph(graph, n), np.arange(n))
    else:
        if len(points := as_positions(positions)) != n:
            raise ValueError(f"positions needs a row for each of {n} cells, not {len(points)}.")
        slides = np.zeros(n, int) if slides is None else as_codes(slides, "slides", n)[1]
        places = flatten(points, slides)
    if (design := as_covariates(covariates, n)) is not None:
        spread = design.std(axis=0)
        design = sparse.csc_array((design - design.mean(axis=0)) / np.where(spread, spread, np.inf))
    matrix = as_matrix(X, n)

    def add_up(classes: Sequence[np.ndarray], *others: Any) -> Sums:
        sums = matrix.sums(classes, *others)
        refuse_bad_values(matrix, None, "X", np.arange(matrix.shape[1]))
        return sums

    with threads(n_jobs):
        scores, sums = spatial_scores(add_up, codes, tested, *places, design)
    return replace(MarkerTest.of(scores, sums, codes, tested), groups=groups)
