"""The neighbour graph of cells in space, and its scaling."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from spatialising._runtime.threads import parallel_map, threads

from .nearest import nearest_ranks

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

    Distances within 2% of the k-th count as tied, and a hash of the two cells' ranks in coordinate
    order chooses among them. So a lattice's edges favour no direction, and the graph depends on
    neither the order of the rows, the unit nor the origin. Unless the outline of the slide is
    symmetric, mirroring or swapping the axes leaves it alone too.

    Parameters
    ----------
    positions
        Finite coordinates, one row a cell, in one to three dimensions.
    k
        Neighbours of each cell. A slide of `k` cells or fewer is joined throughout.
    slides
        The slide of each cell. No edge joins two slides.
    names
        A NumPy array or pandas index that orders cells at one position; by default, their rows.
    seed
        Another seed breaks the ties afresh.
    n_jobs
        Threads; by default all available cores.

    Returns
    -------
    The symmetric 0/1 adjacency, in which cells are joined if either is a neighbour of the other.

    Examples
    --------
    >>> import spatialising as sp
    >>> sp.model.knn_graph([[0, 0], [1, 0], [3, 0]]).toarray()
    array([[0., 1., 0.],
           [1., 0., 1.],
           [0., 1., 0.]])
    """
    points = np.asarray(positions, dtype=np.float64)
    if points.ndim != 2 or not 1 <= points.shape[1] <= 3 or not len(points):
        raise ValueError(f"positions needs a row a cell and 1 to 3 columns, not {points.shape}.")
    if not np.isfinite(points).all():
        raise ValueError("positions must be finite.")
    check_k(k)
    n, k = len(points), min(int(k), len(points) - 1)
    if k > _MAX_K:
        raise ValueError(f"k is a number of neighbours, and the limit is {_MAX_K}. Try 1 to 15.")
    index = np.int32 if 2 * n * (k + 1) < 2**31 else np.int64
    # Each cell starts as its own neighbour, which is all that stays unfilled on a tiny slide.
    nearest = np.repeat(np.arange(n, dtype=index), k).reshape(n, k)

    def join(cells: np.ndarray) -> None:
        if len(cells) > 1:
            cells, ordered = _in_coordinate_order(points, cells, names)
            found = nearest_ranks(ordered, min(k, len(cells) - 1), seed)
            nearest[cells, : found.shape[1]] = cells.astype(index)[found]

    with threads(n_jobs):
        parallel_map(join, split_slides(slides, n))
    nearest.sort(axis=1)
    is_edge = (nearest != np.arange(n, dtype=index)[:, None]).ravel()
    directed = sparse.csr_array(
        (is_edge, nearest.ravel(), np.arange(n + 1, dtype=index) * k), shape=(n, n)
    )
    union = directed + directed.T
    union.sort_indices()
    return sparse.csr_array((np.ones(union.nnz), union.indices, union.indptr), shape=(n, n))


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


def orient(axis: np.ndarray) -> None:
    """Mirror coordinates from 0 to at most 1 in place, to start where the cells gather."""
    if axis.mean() - axis.max() / 2 > 1e-5:  # rounding errors must not turn a symmetric slide
        np.subtract(axis.max(), axis, out=axis)


def _in_coordinate_order(
    points: np.ndarray, cells: np.ndarray, names: Any
) -> tuple[np.ndarray, np.ndarray]:
    """A slide's cells and their positions, sorted along axes that its own shape orients."""
    axes = np.ascontiguousarray(points.take(cells, axis=0).T)
    axes -= axes.min(axis=1, keepdims=True)
    axes /= axes.max() or 1.0
    # The axis of widest spread comes first. Rounding keeps floating-point noise from deciding.
    axes = axes[np.argsort(-axes.std(axis=1).round(5), kind="stable")]
    key = np.zeros(len(cells), dtype=np.int64)
    bits = min(60 // len(axes), 30)
    for axis in axes:
        orient(axis)
        key = (key << (bits + 1)) | np.rint(axis * 2**bits).astype(np.int64)
    # One integer sort is several times faster than lexsort, which is left the few equal keys.
    order = np.argsort(key)
    same = np.diff(key[order]) == 0
    unsettled = np.flatnonzero(np.r_[same, False] | np.r_[False, same])
    if len(unsettled):
        tied = np.sort(order[unsettled])
        by_name = tied if names is None else np.asarray(names.take(cells[tied]), dtype=str)
        order[unsettled] = tied[np.lexsort((by_name, *axes[::-1, tied], key[tied]))]
    return cells[order], np.ascontiguousarray(axes.take(order, axis=1).T)
