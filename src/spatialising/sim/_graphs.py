"""The graph ensembles of both papers.

Those with 0/1 edges come as CSR, divided by their mean degree unless ``scale=False``.
"""

import random
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from spatialising._tissue.graph import scale_graph
from spatialising.model._checks import as_count, as_number

from ._samplers import Seed

_igraph_generator = threading.Lock()  # igraph has one random generator for the whole process


def lattice(
    shape: int | Sequence[int], *, periodic: bool = False, scale: bool = True
) -> sparse.csr_array:
    """A chain of `shape` nodes, or a grid of that shape, numbered as by `numpy.ravel`.

    Examples
    --------
    >>> import spatialising as sp
    >>> sp.sim.lattice((3, 3), periodic=True).toarray()[0].tolist()
    [0.0, 0.25, 0.25, 0.25, 0.0, 0.0, 0.25, 0.0, 0.0]
    """
    sides = [as_count(side, "each side of shape") for side in np.atleast_1d(shape).tolist()]
    return _adjacency(lambda graph: graph.Lattice(sides[::-1], circular=periodic), scale, 0)


def regular(n: int, degree: int, *, scale: bool = True, rng: Seed = 0) -> sparse.csr_array:
    """A random graph in which every node has `degree` neighbours.

    Examples
    --------
    >>> import spatialising as sp
    >>> sp.sim.regular(4, 2, scale=False).sum(axis=1).tolist()
    [2.0, 2.0, 2.0, 2.0]
    """
    n, degree = as_count(n, "n"), as_count(degree, "degree")
    if degree >= n or n * degree % 2:
        raise ValueError(f"degree must be below n, and n × degree even; got {n=}, {degree=}.")
    return _adjacency(lambda graph: graph.K_Regular(n, degree), scale, rng)


def erdos_renyi(n: int, p: float, *, scale: bool = True, rng: Seed = 0) -> sparse.csr_array:
    """A graph that has each edge with probability `p`.

    Examples
    --------
    >>> import spatialising as sp
    >>> round(float(sp.sim.erdos_renyi(1000, 5 / 1000).sum(axis=1).mean()), 6)
    1.0
    """
    n, p = as_count(n, "n"), as_number(p, "the probability p", 0, 1)
    return _adjacency(lambda graph: graph.Erdos_Renyi(n, p), scale, rng)


def stochastic_block(
    sizes: Sequence[int], probabilities: ArrayLike, *, scale: bool = True, rng: Seed = 0
) -> sparse.csr_array:
    """Consecutive blocks of nodes, with ``probabilities[a][b]`` for an edge from block a to b.

    Examples
    --------
    >>> import spatialising as sp
    >>> sp.sim.stochastic_block([2, 1], [[1, 0], [0, 1]], scale=False).toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 0.0]]
    """
    sizes = [as_count(size, "each of sizes") for size in np.atleast_1d(sizes).tolist()]
    p = np.asarray(probabilities, dtype=np.float64)
    if not ((p >= 0) & (p <= 1)).all():
        raise ValueError("probabilities must lie in [0, 1].")
    if p.shape != (len(sizes), len(sizes)) or not np.allclose(p, p.T, rtol=1e-12, atol=0):
        raise ValueError(f"probabilities must be a symmetric {len(sizes)} × {len(sizes)} matrix.")
    return _adjacency(lambda graph: graph.SBM(np.minimum(p, p.T).tolist(), sizes), scale, rng)


def beta_model(propensities: ArrayLike, *, scale: bool = True, rng: Seed = 0) -> sparse.csr_array:
    """The β-model: edge (u, v) has log odds ``propensities[u] + propensities[v]``.

    Examples
    --------
    >>> import spatialising as sp
    >>> sp.sim.beta_model([20, 20, -60], scale=False).sum(axis=1).tolist()
    [1.0, 1.0, 0.0]
    """
    values = np.asarray(propensities, dtype=np.float64)
    if values.ndim != 1 or not values.size or not (np.isfinite(values) & (values < 100)).all():
        raise ValueError("propensities must be a vector of finite numbers below 100.")
    # igraph's odds are w_u w_v / Σw, and it draws them in time proportional to the edges.
    odds = np.exp(values)
    weights = (odds * odds.sum()).tolist()
    return _adjacency(
        lambda graph: graph.Chung_Lu(weights, loops=False, variant="maxent"), scale, rng
    )


def preferential_attachment(
    n: int, n_links: int = 1, *, scale: bool = True, rng: Seed = 0
) -> sparse.csr_array:
    """Each new node links to `n_links` earlier ones, chosen in proportion to their degrees.

    Examples
    --------
    >>> import spatialising as sp
    >>> sp.sim.preferential_attachment(100).nnz // 2
    99
    """
    n, n_links = as_count(n, "n"), as_count(n_links, "n_links")
    return _adjacency(
        lambda graph: graph.Barabasi(n, n_links, outpref=True, zero_appeal=0), scale, rng
    )


def sherrington_kirkpatrick(n: int, *, rng: Seed = 0) -> NDArray[np.float64]:
    """The dense spin glass whose weights are independent normals of variance 1 / n.

    Examples
    --------
    >>> import spatialising as sp
    >>> round(float(400 * sp.sim.sherrington_kirkpatrick(400).var()), 1)
    1.0
    """
    n = as_count(n, "n")
    upper = np.triu(np.random.default_rng(rng).normal(0, n**-0.5, (n, n)), 1)
    return upper + upper.T


def hopfield(n: int, n_patterns: int, *, rng: Seed = 0) -> NDArray[np.float64]:
    """The dense network W Wᵀ / n that stores `n_patterns` random patterns of ±1, without diagonal.

    Examples
    --------
    >>> import spatialising as sp
    >>> abs(sp.sim.hopfield(2, 1)).tolist()
    [[0.0, 0.5], [0.5, 0.0]]
    """
    shape = as_count(n, "n"), as_count(n_patterns, "n_patterns")
    patterns = np.random.default_rng(rng).choice([-1.0, 1.0], shape)
    weights = patterns @ patterns.T / n
    np.fill_diagonal(weights, 0)
    return weights


def _adjacency(generate: Callable[[Any], Any], scale: bool, rng: Seed) -> sparse.csr_array:
    """The matrix of ``generate(igraph.Graph)``, drawn under `rng`."""
    import igraph

    seed = int(np.random.default_rng(rng).integers(2**63))
    with _igraph_generator:
        igraph.set_random_number_generator(random.Random(seed))
        try:
            graph = generate(igraph.Graph)
        finally:
            igraph.set_random_number_generator(random)  # igraph's default; it has no getter
    edges = np.array(graph.get_edgelist(), dtype=np.int32).reshape(-1, 2)
    half = sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), shape=(graph.vcount(),) * 2)
    matrix = half + half.T
    return scale_graph(matrix) if scale and matrix.nnz else matrix
