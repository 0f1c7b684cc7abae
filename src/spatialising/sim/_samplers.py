"""Draws from the Ising and Potts models on any graph."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spatialising._runtime.threads import parallel_map, threads
from spatialising.model._checks import as_count, as_graph, as_labels, as_number
from spatialising.model._network.gibbs import random_spins, run_ising_chains, sweep_potts

Seed = int | np.random.Generator | None

_DRAWS_A_BATCH = 2**15  # enough work for one thread, with a random stream of its own


def gibbs(
    graph: Any,
    beta: float,
    field: ArrayLike | None = None,
    *,
    n_samples: int = 1,
    n_sweeps: int = 200,
    initial: ArrayLike | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
) -> NDArray[np.int8]:
    """Draw independent samples from the Ising model, exp(β/2 · yᵀAy + field · y).

    Parameters
    ----------
    graph
        The symmetric matrix A, dense or sparse, with a zero diagonal. It is used as given.
    beta
        The coupling.
    field
        One number, or one for each node.
    n_samples
        Each sample is the last state of a chain of its own.
    n_sweeps
        How often each node is redrawn. Near or above the critical β, chains need many more.
    initial
        Labels to start from: one vector, or one for each sample. By default they are random.
    rng
        A seed or generator. The result does not depend on `n_jobs`.
    n_jobs
        Threads; by default, all cores.

    Returns
    -------
    Labels ±1 of shape ``(n_samples, N)``. They are int8: convert them before a matrix product
    with other small integers.

    Examples
    --------
    >>> import spatialising as sp
    >>> sp.sim.gibbs([[0, 1], [1, 0]], 0.5, field=[20, -20], n_samples=2).tolist()
    [[1, -1], [1, -1]]
    """
    graph, beta = as_graph(graph), as_number(beta, "beta")
    shape = (as_count(n_samples, "n_samples"), graph.shape[0])
    n_sweeps = as_count(n_sweeps, "n_sweeps")
    field = _finite(_spread(0.0 if field is None else field, shape[1:], "field"))
    rng = np.random.default_rng(rng)
    if initial is None:
        spins = random_spins(shape, rng)
    else:
        spins = _spread(as_labels(initial, "initial", many=True), shape, "initial").astype(np.int8)
    with threads(n_jobs):
        run_ising_chains(graph, beta, field, spins, n_sweeps, rng)
    return spins


def potts(
    graph: Any,
    beta: float,
    field: ArrayLike | None = None,
    *,
    n_classes: int | None = None,
    n_samples: int = 1,
    n_sweeps: int = 200,
    initial: ArrayLike | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
) -> NDArray[np.intp]:
    """Draw independent samples from the Potts model.

    Given the rest, node i takes class c with probability proportional to
    exp 2(field[i, c] + β Σ_j A_ij [y_j = c]). With two classes this is `gibbs` with the field
    ``field[:, 1] - field[:, 0]``.

    Parameters
    ----------
    field
        Shape ``(N, n_classes)``, or ``(n_classes,)`` for the same at every node.
    n_classes
        By default, the length of the last axis of `field`.
    graph, beta, n_samples, n_sweeps, initial, rng, n_jobs
        As in `gibbs`.

    Returns
    -------
    Classes 0 to ``n_classes - 1``, of shape ``(n_samples, N)``.

    Examples
    --------
    >>> import spatialising as sp
    >>> sp.sim.potts([[0, 1], [1, 0]], 0.5, field=[[0, 0, 20], [0, 20, 0]]).tolist()
    [[2, 1]]
    """
    graph, beta = as_graph(graph), as_number(beta, "beta")
    shape = (as_count(n_samples, "n_samples"), graph.shape[0])
    n_sweeps = as_count(n_sweeps, "n_sweeps")
    if n_classes is None and field is not None and np.ndim(field):
        n_classes = np.shape(field)[-1]
        if np.shape(field) == shape[1:]:
            raise ValueError(
                f"field has one value for each of the {shape[1]} nodes, but needs a column for "
                "each class. If there really are that many classes, pass n_classes."
            )
    n_classes = as_count(n_classes, "n_classes (or the number of columns of field)", 2)
    fields = _finite(_spread(0.0 if field is None else field, (shape[1], n_classes), "field"))
    rng = np.random.default_rng(rng)
    if initial is None:
        initial = rng.integers(n_classes, size=shape)
    elif not np.isin(initial, np.arange(n_classes)).all():
        raise ValueError(f"initial must hold classes from 0 to {n_classes - 1}.")
    codes = _spread(initial, shape, "initial").astype(np.intp, order="C")
    batches = np.array_split(codes, min(len(codes), 1 + codes.size // _DRAWS_A_BATCH))
    streams = map(np.random.default_rng, rng.integers(2**63, size=len(batches)))
    chains = list(zip(batches, streams, strict=True))
    with threads(n_jobs):
        for _ in range(n_sweeps):
            parallel_map(lambda chain: sweep_potts(graph, beta, fields, *chain), chains)
    return codes


def _spread(values: ArrayLike, shape: tuple[int, ...], name: str) -> NDArray:
    """Repeat `values` along the leading axes of `shape` that it lacks."""
    values = np.asarray(values)
    if values.shape != shape[max(0, len(shape) - values.ndim) :]:
        raise ValueError(f"{name} must have shape {shape}, not {values.shape}.")
    return np.broadcast_to(values, shape)


def _finite(field: NDArray) -> NDArray[np.float64]:
    field = np.array(field, dtype=np.float64, order="C")
    if not np.isfinite(field).all():
        raise ValueError("field has NaN or infinite values.")
    return field
