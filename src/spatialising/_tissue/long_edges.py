"""Trimming the edges for which a nearest-neighbour graph has had to reach far."""

import numpy as np
from scipy import sparse

from .graph import scale_graph

# Below √3, a hexagonal lattice's second ring. Scattered cells lose only a few edges to it.
_TOO_LONG = 1.6


def drop_long_edges(graph: sparse.csr_array, positions: np.ndarray, k: int) -> sparse.csr_array:
    """Trim a graph of `k` nearest neighbours, and scale it again.

    A cell on a rim or beside a hole finds its last neighbours far away, often in another domain,
    and they would outvote a thin layer. So an edge goes if it is much longer than the distance
    from either of its ends to that cell's own k-th neighbour.
    """
    degree = np.diff(graph.indptr)
    cell, neighbour = np.repeat(np.arange(len(degree)), degree), graph.indices
    length = np.sqrt(sum((x[cell] - x[neighbour]) ** 2 for x in positions.T.astype(np.float64)))
    kth = graph.indptr[:-1] + np.minimum(degree, k) - 1  # meaningless, and unused, at degree 0
    reach = length[np.lexsort([length, cell])][kth]
    kept = length <= _TOO_LONG * np.minimum(reach[cell], reach[neighbour])
    return scale_graph(sparse.csr_array((graph.data * kept, neighbour, graph.indptr), graph.shape))
