"""The neighbour graph of cells in space, and its scaling."""

from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from spatialising._runtime.threads import parallel_map, threads

from .nearest import nearest_weights

# Memory grows with k and the search with its square; more is a slip, such as a radius.
_MAX_K = 1000


def knn_graph(
    positions: ArrayLike,
    k: int = 1,
    *,
    slides: ArrayLike | None = None,
    names: Any = None,
    seed: int = 0,
    n_jobs: int | None = None,
) -> sparse.csr_array:
    """Join every cell to its `k` nearest on the same slide.

    Each neighbour has weight 1, but those within 2% of the k-th distance are tied, and share the
    weight of the places that are left. So only distances decide: not the order of the rows, the
    unit, the origin or the orientation. Away from the rim of a hexagonal lattice such as Visium's,
    `k` from 1 to 6 gives the same graph but for a factor. Where more than `k` + 36 tie, as when
    many cells share one position, they draw lots for the places, which keeps the graph sparse.

    Parameters
    ----------
    positions
        Finite coordinates, one row a cell, in one to three dimensions.
    k
        Neighbours of each cell. A slide of `k` cells or fewer is joined throughout.
    slides
        The slide of each cell. No edge joins two slides.
    names
        A NumPy array or pandas index from which the lots are made; by default, the rows.
    seed
        Another seed draws other lots.
    n_jobs
        Threads; by default all available cores.

    Returns
    -------
    Symmetric weights of at most 1: a pair has the larger of the two that its cells give each other.

    Examples
    --------
    >>> import spatialising as sp
    >>> sp.model.knn_graph([[0], [1], [3], [5], [6]]).toarray()[2]
    array([0. , 0.5, 0. , 0.5, 0. ])
    """
    points = as_positions(positions)
    check_k(k)
    n, k = len(points), min(int(k), len(points) - 1)
    if k > _MAX_K:
        raise ValueError(f"k is a number of neighbours, and the limit is {_MAX_K}. Try 1 to 15.")

    def draw_lots(cells: np.ndarray) -> np.ndarray:
        keys = cells if names is None else np.asarray(names.take(cells), str).astype(object)
        return pd.util.hash_array(pd.util.hash_array(keys) ^ np.uint64(seed % 2**64)).view(np.int64)

    def join(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        own, lots = points.take(cells, axis=0), partial(draw_lots, cells)
        rows, columns, weights = nearest_weights(own, min(k, len(cells) - 1), lots)
        cells = cells.astype(np.int32)
        return cells[rows], cells[columns], weights

    with threads(n_jobs):
        parts = parallel_map(join, [cells for cells in split_slides(slides, n) if len(cells) > 1])
    if not parts:
        return sparse.csr_array((n, n))
    rows, columns, weights = map(np.concatenate, zip(*parts, strict=True))
    directed = sparse.csr_array((weights, (rows, columns)), shape=(n, n))
    return directed.maximum(directed.T)


def scale_graph(graph: Any) -> sparse.csr_array:
    """Scale a graph so that its rows sum to 1 on average, which makes β comparable across `k`.

    Parameters
    ----------
    graph
        A square adjacency with non-negative weights, dense or sparse. It is not changed.

    Examples
    --------
    >>> import spatialising as sp
    >>> sp.model.scale_graph([[0, 4], [4, 0]]).toarray()
    array([[0., 1.],
           [1., 0.]])
    """
    graph = sparse.csr_array(graph, dtype=np.float64)
    total = graph.data.sum()
    if not total > 0:
        raise ValueError("The graph has no edges.")
    weights = graph.data * (graph.shape[0] / total)
    return sparse.csr_array((weights, graph.indices.copy(), graph.indptr.copy()), graph.shape)


def as_positions(positions: ArrayLike) -> np.ndarray:
    """Finite coordinates in one to three dimensions."""
    points = np.asarray(positions, dtype=np.float64)
    if points.ndim != 2 or not 1 <= points.shape[1] <= 3 or not len(points):
        raise ValueError(f"positions needs a row a cell and 1 to 3 columns, not {points.shape}.")
    if not np.isfinite(points).all():
        raise ValueError("positions must be finite.")
    return points


def check_k(k: object) -> None:
    """Refuse anything but a positive whole number of neighbours."""
    if isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
        raise ValueError(f"k is a number of neighbours and must be an integer from 1, not {k!r}.")


def split_slides(slides: ArrayLike | None, n: int) -> list[np.ndarray]:
    """The rows of each slide."""
    if slides is None:
        return [np.arange(n)]
    slides = np.asarray(slides)
    if slides.shape != (n,):
        raise ValueError(f"slides needs one entry for each of the {n} cells, not {slides.shape}.")
    order = np.argsort(slides, kind="stable")
    ordered = slides[order]
    return np.split(order, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1)
