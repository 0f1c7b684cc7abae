"""How far contamination can move the estimate of β (Theorem 2 of the paper on robustness)."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from spatialising._runtime.compile import kernel
from spatialising._solver.losses import binary_terms
from spatialising.model._checks import as_count, as_graph, as_labels, as_number, as_robustness

from .coupling import agreements, scores
from .gibbs import random_spins, run_ising_chains

_TABLE_SIZE = 2**16 + 1  # odd, so that an agreement of zero has its own entry
# Clean samples that estimate the curvature, and the Gibbs sweeps that each is burnt in for.
_CLEAN_SAMPLES, _BURN_IN = 64, 200


class Sensitivity(NamedTuple):
    """The result of `gross_error_sensitivity`."""

    lower_bound: float
    """The largest absolute influence that the search found."""
    labels: NDArray[np.int8]
    """The labels that have it."""


def influence(
    t: ArrayLike,
    graph: Any,
    beta: float,
    *,
    robustness: float = 0.0,
    y: ArrayLike | None = None,
    rng: int | np.random.Generator | None = 0,
) -> Any:
    """The rate at which the estimate of β moves as the labels `t` contaminate the model.

    Parameters
    ----------
    t
        The contaminating labels ±1: one vector, or one in each row.
    graph, robustness
        As in `estimate_beta`, for one α.
    beta
        The true coupling.
    y
        Clean samples, over which the curvature of the loss is averaged. By default, 64 are drawn
        from the model.
    rng
        A seed or generator for those draws.

    Returns
    -------
    One number for each vector in `t`.

    Examples
    --------
    Labels that alternate along a chain lower β, and the robust estimate less so.

    >>> import spatialising as sp
    >>> t, graph = [1, -1] * 50, sp.sim.lattice(100)
    >>> plain, robust = (sp.model.influence(t, graph, 1.0, robustness=a) for a in (0, 1))
    >>> bool(plain < robust < 0)
    True
    """
    t, beta, robustness = (
        as_labels(t, "t", many=True),
        as_number(beta, "beta"),
        as_robustness(robustness),
    )
    graph = as_graph(graph, t.shape[-1])
    curvature = _curvature(graph, beta, robustness, y, np.random.default_rng(rng))
    return -scores(agreements(t, graph), beta, robustness).sum(axis=-1) / curvature


def gross_error_sensitivity(
    graph: Any,
    beta: float,
    *,
    robustness: float = 0.0,
    y: ArrayLike | None = None,
    n_restarts: int = 8,
    n_sweeps: int = 300,
    rng: int | np.random.Generator | None = 0,
) -> Sensitivity:
    """A lower bound on the largest absolute `influence` of any labels.

    The maximum is over 2^N vectors, so it is searched for by simulated annealing.

    Parameters
    ----------
    graph, beta, robustness, y, rng
        As in `influence`.
    n_restarts, n_sweeps
        The number of searches in each direction, and the length of each.

    Examples
    --------
    >>> import spatialising as sp
    >>> worst = sp.model.gross_error_sensitivity(sp.sim.lattice(6), 0.5).labels
    >>> (worst * worst[0]).tolist()
    [1, -1, 1, -1, 1, -1]
    """
    graph, beta, robustness = as_graph(graph), as_number(beta, "beta"), as_robustness(robustness)
    n_restarts, n_sweeps = as_count(n_restarts, "n_restarts"), as_count(n_sweeps, "n_sweeps")
    rng = np.random.default_rng(rng)
    curvature = _curvature(graph, beta, robustness, y, rng)
    # The search reads the score from a table; what it finds is then evaluated exactly.
    reach = abs(graph).sum(axis=1).max()
    table = scores(np.linspace(-reach, reach, _TABLE_SIZE), beta, robustness)
    candidates = random_spins((2 * n_restarts, graph.shape[0]), rng)
    starts = agreements(candidates, graph)
    typical = np.abs(scores(starts, beta, robustness)).mean()
    temperatures = typical * np.append(np.geomspace(3, 0.01, n_sweeps), np.zeros(3))
    edges = graph.indptr, graph.indices, graph.data
    for labels, agreement, gain in zip(
        candidates, starts, [table, -table] * n_restarts, strict=True
    ):
        for temperature in temperatures:
            allowances = temperature * rng.standard_exponential(len(labels))
            _anneal_sweep(*edges, gain, reach, labels, agreement, allowances)
    found = np.abs(scores(agreements(candidates, graph), beta, robustness).sum(axis=1))
    return Sensitivity(float(found.max() / curvature), candidates[found.argmax()])


def _curvature(
    graph: sparse.csr_array,
    beta: float,
    robustness: float,
    y: ArrayLike | None,
    rng: np.random.Generator,
) -> float:
    """The expected second derivative of the summed loss in β."""
    n = graph.shape[0]
    if y is None:
        y = random_spins((_CLEAN_SAMPLES, n), rng)
        run_ising_chains(graph, beta, np.zeros(n), y, _BURN_IN, rng)
    labels = as_labels(y, many=True)
    if labels.shape[-1] != n:
        raise ValueError(f"graph has {n} nodes, but y has {labels.shape[-1]} labels.")
    agreement = agreements(labels, graph)
    curvature = n * np.mean(binary_terms(beta * agreement, robustness)[2] * agreement**2)
    if not curvature > 0:
        raise ValueError("The loss is flat in β: the graph has no edges, or β is far too large.")
    return float(curvature)


@kernel
def _look_up(table: NDArray, reach: float, value: float) -> float:
    """The nearest entry of a table that spans [-reach, reach]."""
    return table[int((value / reach + 1) * (len(table) // 2) + 0.5)]


@kernel
def _anneal_sweep(
    indptr: NDArray,
    indices: NDArray,
    weights: NDArray,
    gain: NDArray,
    reach: float,
    labels: NDArray,
    agreement: NDArray,
    allowances: NDArray,
) -> None:
    """Flip each label in turn unless Σ gain(agreement) would fall by more than its allowance."""
    for i in range(len(labels)):
        change = _look_up(gain, reach, -agreement[i]) - _look_up(gain, reach, agreement[i])
        for edge in range(indptr[i], indptr[i + 1]):
            j = indices[edge]
            after = agreement[j] - 2 * weights[edge] * labels[i] * labels[j]
            change += _look_up(gain, reach, after) - _look_up(gain, reach, agreement[j])
        if change > -allowances[i]:
            for edge in range(indptr[i], indptr[i + 1]):
                agreement[indices[edge]] -= 2 * weights[edge] * labels[i] * labels[indices[edge]]
            labels[i], agreement[i] = -labels[i], -agreement[i]
