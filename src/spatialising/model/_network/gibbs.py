"""Gibbs sweeps of the Ising and Potts models, for the samplers and for label repair."""

import numpy as np
from numpy import float32, int32, uint32, uint64
from numpy.typing import NDArray
from scipy import sparse

from spatialising._runtime.compile import kernel
from spatialising._runtime.threads import parallel_map

_CHAINS_PER_BLOCK = 128
# Edge visits between two returns to Python, where Ctrl-C is noticed.
_WORK_PER_CALL = 10**9


def random_spins(shape: tuple[int, int], rng: np.random.Generator) -> NDArray[np.int8]:
    """Independent labels ±1 to start chains from."""
    return 2 * rng.integers(2, size=shape, dtype=np.int8) - 1


def run_ising_chains(
    graph: sparse.csr_array,
    beta: float,
    field: NDArray[np.float64],
    spins: NDArray[np.int8],
    n_sweeps: int,
    rng: np.random.Generator,
) -> None:
    """Advance each row of `spins` (chains × nodes) by `n_sweeps`, in place.

    Every chain has a random stream of its own, so threads and blocks do not change the result.
    """
    streams = rng.integers(1, 2**32, (len(spins), 4), dtype=uint32)
    model = (*_unsigned(graph), (2 * beta * graph.data).astype(float32), float32(2 * field))
    blocks = [slice(i, i + _CHAINS_PER_BLOCK) for i in range(0, len(spins), _CHAINS_PER_BLOCK)]
    states = [(spins[block].T.copy(), streams[block].T.copy()) for block in blocks]
    work_per_sweep = (graph.nnz + 10 * len(field)) * max(16, states[0][0].shape[1])
    step = max(1, _WORK_PER_CALL // work_per_sweep)
    for done in range(0, n_sweeps, step):
        count = min(step, n_sweeps - done)
        parallel_map(lambda state: _ising_sweeps(*model, *state, count), states)  # noqa: B023
    for block, (state, _) in zip(blocks, states, strict=True):
        spins[block] = state.T


def sweep_potts(
    graph: sparse.csr_array,
    beta: float,
    field: NDArray[np.float64],
    codes: NDArray[np.intp],
    rng: np.random.Generator,
) -> NDArray[np.float64]:
    """Redraw every entry of `codes` (chains × nodes) once, in place; `field` is nodes × classes.

    Returns the probabilities that the last chain's nodes were drawn from. Their average over
    sweeps estimates the marginals with less noise than the draws do.
    """
    uniforms, conditionals = rng.random(codes.shape), np.empty(field.shape)
    _potts_sweep(*_unsigned(graph), graph.data, beta, field, codes, uniforms, conditionals)
    return conditionals


def _unsigned(graph: sparse.csr_array) -> tuple[NDArray, NDArray]:
    """Row pointers and columns that spare the kernels numba's test for negative indices."""
    return graph.indptr.astype(uint64), graph.indices.astype(uint32)


@kernel
def _exp(x: float32) -> float32:
    """exp to a relative 4e-6, clamped to e^±40. Unlike `np.exp`, numba can vectorise it."""
    power = min(max(x, float32(-40)), float32(40)) * float32(1 / np.log(2))
    whole = np.floor(power + float32(0.5))
    r = (power - whole) * float32(np.log(2))
    series = float32(1 / 6) + r * (float32(1 / 24) + r * float32(1 / 120))
    series = float32(1) + r * (float32(1) + r * (float32(1 / 2) + r * series))
    return series * int32((int32(whole) + 127) << 23).view(float32)


@kernel
def _ising_sweeps(
    indptr: NDArray,
    indices: NDArray,
    weights: NDArray,
    field: NDArray,
    spins: NDArray,
    streams: NDArray,
    n_sweeps: int,
) -> None:
    """Sweep chains that are the columns of `spins`, so that the inner loops run across chains."""
    n_nodes, n_chains = spins.shape
    log_odds = np.empty(n_chains, float32)
    uniforms = np.empty(n_chains, float32)
    s0, s1, s2, s3 = streams[0], streams[1], streams[2], streams[3]
    for _ in range(n_sweeps):
        for node in range(n_nodes):
            for chain in range(n_chains):  # xoshiro128+ (Blackman and Vigna)
                a, b, c, d = s0[chain], s1[chain], s2[chain], s3[chain]
                uniforms[chain] = (float32(int32(uint32(a + d) >> 9)) + float32(0.5)) * float32(
                    2**-23
                )
                c, d = uint32(c ^ a), uint32(d ^ b)
                s0[chain], s1[chain] = a ^ d, b ^ c
                s2[chain], s3[chain] = c ^ (b << 9), (d << 11) | (d >> 21)
                log_odds[chain] = field[node]
            for edge in range(indptr[node], indptr[node + 1]):
                weight, neighbour = weights[edge], indices[edge]
                for chain in range(n_chains):
                    log_odds[chain] += weight * float32(spins[neighbour, chain])
            for chain in range(n_chains):
                up = uniforms[chain] * (float32(1) + _exp(-log_odds[chain])) < float32(1)
                spins[node, chain] = 1 if up else -1


@kernel
def _potts_sweep(
    indptr: NDArray,
    indices: NDArray,
    weights: NDArray,
    beta: float,
    field: NDArray,
    codes: NDArray,
    uniforms: NDArray,
    conditionals: NDArray,
) -> None:
    n_nodes, n_classes = field.shape
    for chain in range(len(codes)):
        for node in range(n_nodes):
            row = conditionals[node]
            for c in range(n_classes):
                row[c] = field[node, c]
            for edge in range(indptr[node], indptr[node + 1]):
                row[codes[chain, indices[edge]]] += beta * weights[edge]
            largest = row[0]
            for c in range(n_classes):
                largest = max(largest, row[c])
            total = 0.0
            for c in range(n_classes):
                row[c] = np.exp(2 * (row[c] - largest))
                total += row[c]
            drawn, cumulative = 0, 0.0
            for c in range(n_classes):
                row[c] /= total
                cumulative += row[c]
                drawn += cumulative <= uniforms[chain, node]
            codes[chain, node] = min(drawn, n_classes - 1)
