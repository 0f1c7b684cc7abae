"""Leiden clustering on a few genes, and how its clusters compare with known groups.

With few genes a plain nearest-neighbour graph fails. Identical cells pick arbitrary neighbours
among themselves, and in one or two dimensions the graph is a chain, as easily cut through a dense
cloud as across the gap beside it. So cells with nearly the same expression become one node that
weighs as much as they do, and edges fade with distance. With many genes few cells merge, and the
graph is the usual one.
"""

import random
from dataclasses import dataclass
from threading import Lock

import igraph
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from threadpoolctl import threadpool_limits

from spatialising._runtime.threads import parallel_map

N_NEIGHBORS = 15  # scanpy's default, counting the node itself
# Cells merge on a grid with this step, in units of their root mean square distance from their
# centre. The 15 nearest boxes reach seven steps along a line and two in a plane: about as far.
GRID_STEP_LINE, GRID_STEP = 0.1, 0.3
MAX_NODES = 10_000  # beyond this a sample is clustered, so time is linear in the cells
RESOLUTION_RANGE = (1e-4, 1e4)
# Between being in a cluster and in the group that it matches. A group that holds most of the
# tissue is the majority of any large cluster, so majorities alone are not enough.
MIN_CORRELATION = 0.5

_igraph_rng = Lock()  # igraph has one generator for the whole process


@dataclass(frozen=True)
class Clustering:
    """Each cell's cluster, numbered by falling size, and the resolution that gave them."""

    codes: NDArray[np.intp]
    resolution: float


def cluster(
    X: NDArray[np.floating],
    *,
    n_clusters: int | None = None,
    resolution: float | None = None,
    rng: np.random.Generator,
) -> Clustering:
    """Cluster the rows of `X` at `resolution`, or else into `n_clusters`.

    There are fewer than `n_clusters` only if the rows take too few distinct values.
    """
    nodes = _merge_similar_cells(X, rng)
    everything, sizes = _means(X, nodes, np.ones(len(X))), np.bincount(nodes)
    if len(sizes) > MAX_NODES:  # nodes come in random order, so every so-manyth cell is a sample
        sizes = np.diff(sizes.cumsum() * MAX_NODES // len(X), prepend=0)
    centres, sizes = everything[sizes > 0], sizes[sizes > 0]
    neighbors = _nearest(centres, centres, min(N_NEIGHBORS, len(centres)))
    affinities = _affinities(centres, sizes, neighbors)
    leiden = _Leiden(affinities, seed=int(rng.integers(2**32)))
    if resolution is not None:
        codes = leiden(resolution)
    elif n_clusters is not None:
        codes, resolution = _search(leiden, min(n_clusters, len(sizes)))
        codes = _merge_closest(centres, sizes, codes, n_clusters)
    else:
        raise ValueError("Give n_clusters or resolution.")
    if len(centres) < len(everything):
        codes = _extend(codes, centres, neighbors, everything)
    codes = codes[nodes]
    by_size = np.argsort(-np.bincount(codes), kind="stable")
    return Clustering(np.argsort(by_size)[codes], float(resolution))


def agreement(clusters: NDArray[np.integer], groups: NDArray[np.integer]) -> dict[str, float]:
    """The adjusted Rand index and the normalised mutual information."""
    return {
        "ari": float(adjusted_rand_score(groups, clusters)),
        "nmi": float(normalized_mutual_info_score(groups, clusters)),
    }


def match_groups(clusters: NDArray[np.integer], groups: NDArray[np.integer]) -> dict[int, int]:
    """Pair each cluster with a group, if each of the two holds most cells of the other."""
    joint = sparse.coo_array((np.ones(len(clusters)), (clusters, groups))).toarray() / len(groups)
    p, q = joint.sum(axis=1), joint.sum(axis=0)
    variances = np.outer(p * (1 - p), q * (1 - q))
    correlation = (joint - np.outer(p, q)) / np.sqrt(np.maximum(variances, 1e-24))
    is_match = (2 * joint > np.maximum.outer(p, q) + 1e-12) & (correlation >= MIN_CORRELATION)
    return {int(i): int(j) for i, j in np.argwhere(is_match)}


def _merge_similar_cells(X: NDArray[np.floating], rng: np.random.Generator) -> NDArray[np.intp]:
    """Each cell's node. Nodes are numbered by a hash of expression, whatever the order of rows."""
    spread = np.sqrt(sum(gene.var(dtype=float) for gene in X.T)) or 1.0
    step = spread * (GRID_STEP_LINE if X.shape[1] == 1 else GRID_STEP)
    # Sorting by one hash of each cell's grid box is far quicker than sorting whole rows.
    hashes = np.zeros(len(X), dtype=np.int64)
    for gene in X.T:
        hashes += np.rint((gene - gene.min()) / step).astype(np.int64) * rng.integers(2**63)
    return np.unique(hashes, return_inverse=True)[1]


def _means(X: NDArray[np.floating], codes: NDArray[np.intp], weights: NDArray) -> NDArray:
    totals = np.bincount(codes, weights)
    return np.column_stack([np.bincount(codes, weights * gene) / totals for gene in X.T])


def _nearest(points: NDArray[np.float64], among: NDArray[np.float64], k: int) -> NDArray[np.intp]:
    """The `k` rows of `among` nearest to each point, in no order.

    scikit-learn's search runs on OpenMP, which hangs in a forked worker.
    """
    origin = among.mean(axis=0)
    directions = (origin - among).T.astype(np.float32)
    half_norms = (directions**2).sum(axis=0) / 2

    def search(block: NDArray[np.float64]) -> NDArray[np.intp]:
        farness = (block - origin).astype(np.float32) @ directions
        farness += half_norms
        if k == 1:
            return farness.argmin(axis=1, keepdims=True)
        return farness.argpartition(k - 1, axis=1)[:, :k].copy()

    with threadpool_limits(1, "blas"):
        return np.vstack(parallel_map(search, np.array_split(points, 1 + len(points) // 128)))


def _affinities(centres: NDArray, sizes: NDArray, neighbors: NDArray) -> sparse.csr_array:
    """Let every cell share one unit of weight among the cells of its nearest nodes."""
    n, k = neighbors.shape
    distances = np.column_stack([np.linalg.norm(centres[j] - centres, axis=1) for j in neighbors.T])
    reach = np.maximum(distances.max(axis=1, keepdims=True), np.finfo(float).tiny)
    shares = np.exp(-2 * (distances / reach) ** 2) * sizes[neighbors]
    shares *= (sizes / shares.sum(axis=1))[:, None]
    directed = sparse.csr_array((shares.ravel(), neighbors.ravel(), np.arange(n + 1) * k), (n, n))
    return directed + directed.T


class _Leiden:
    """Maximise modularity on one graph, at any resolution."""

    def __init__(self, affinities: sparse.csr_array, seed: int) -> None:
        edges = sparse.triu(affinities, k=1)
        self.graph = igraph.Graph(affinities.shape[0], zip(*edges.coords, strict=True))
        self.weights = edges.data.tolist()
        self.degrees = affinities.sum(axis=1)  # includes the weight that stays inside a node
        self.seed = seed

    def __call__(self, resolution: float) -> NDArray[np.intp]:
        with _igraph_rng:
            igraph.set_random_number_generator(random.Random(self.seed))
            try:
                # The constant Potts model with degrees for node weights is modularity.
                found = self.graph.community_leiden(
                    "CPM",
                    weights=self.weights,
                    node_weights=self.degrees.tolist(),
                    resolution=resolution / self.degrees.sum(),
                    n_iterations=2,
                )
            finally:
                igraph.set_random_number_generator(random)
        return np.array(found.membership, dtype=np.intp)


def _search(leiden: _Leiden, n_clusters: int) -> tuple[NDArray[np.intp], float]:
    """Bisect for `n_clusters`; if no resolution gives that many, return the next finer result."""
    low, high = RESOLUTION_RANGE
    resolution, finer = min(0.02 * n_clusters**1.5, high / 4), None
    while high > 1.05 * low:
        codes = leiden(resolution)
        found = codes.max() + 1
        if found == n_clusters:
            return codes, resolution
        if found > n_clusters:
            high, finer = resolution, (codes, resolution)
        else:
            low = resolution
        # The answer is usually near the first guess, so walk there instead of leaping.
        resolution = float(np.clip(np.sqrt(low * high), resolution / 3, resolution * 3))
    return finer or (codes, low)


def _merge_closest(points: NDArray, weights: NDArray, codes: NDArray, n_clusters: int) -> NDArray:
    """Join clusters by Ward's rule: no resolution joins the separate pieces of a graph."""
    centres, sizes = _means(points, codes, weights), np.bincount(codes, weights)
    merged = np.arange(len(sizes))
    while len(sizes) > n_clusters:
        cost = squareform(pdist(centres, "sqeuclidean")) / np.add.outer(1 / sizes, 1 / sizes)
        np.fill_diagonal(cost, np.inf)
        kept, gone = sorted(np.unravel_index(cost.argmin(), cost.shape))
        centres[kept] = np.average(centres[[kept, gone]], axis=0, weights=sizes[[kept, gone]])
        sizes[kept] += sizes[gone]
        centres, sizes = np.delete(centres, gone, axis=0), np.delete(sizes, gone)
        merged = np.where(merged == gone, kept, merged - (merged > gone))
    return merged[codes]


def _extend(codes: NDArray, sample: NDArray, neighbors: NDArray, points: NDArray) -> NDArray:
    """Give every point the cluster of the nearest in the sample.

    Each of those is first averaged with its neighbours in its cluster: among many genes, the
    nearest single cell is largely decided by noise.
    """
    alike = codes[neighbors] == codes[:, None]
    sums = sum(same[:, None] * sample[j] for same, j in zip(alike.T, neighbors.T, strict=True))
    nearest = _nearest(points, sums / alike.sum(axis=1, keepdims=True), 1)[:, 0]
    return np.unique(codes[nearest], return_inverse=True)[1]
