"""Each point's k nearest, with near ties settled by lot."""

from functools import partial

import numpy as np
from scipy.spatial import KDTree

from spatialising._runtime.threads import parallel_map

# Distances within this share of the k-th are tied: pixel rounding must not pick the neighbours.
_TIE = 0.02
# How many cells beyond the k-th are looked at. The last step is the most that can tie.
_SEARCH_STEPS = (1, 8, 32, 256)
# Candidates held at once by a thread, which keeps its arrays in cache.
_BLOCK = 2**16
_NEVER = np.iinfo(np.uint32).max


def nearest_ranks(points: np.ndarray, k: int, seed: int) -> np.ndarray:
    """The rows of each point's `k` neighbours, for more than `k` points in coordinate order."""
    n = len(points)
    nearest = np.empty((n, k), dtype=np.int32)
    tags = mix(np.arange(n, dtype=np.uint32) + mix(np.array([seed % 2**32], dtype=np.uint32)))
    pending, visible = _join_crowds(points, tags, nearest)
    tree = KDTree(points[visible], balanced_tree=False, compact_nodes=False, leafsize=16)

    def settle(ranks: np.ndarray, extra: int) -> np.ndarray:
        """Choose for these points; return those whose ties may reach beyond `extra` more."""
        width = min(k + 1 + extra, tree.n)
        distance, found = tree.query(points.take(ranks, axis=0), width)
        found = visible.take(found)
        kth = distance[:, k, None]
        far = distance > kth * (1 + _TIE)
        own = found == ranks[:, None]
        # A sum is the same from both ends, as if each distance had been jittered.
        lot = mix(tags.take(found) + tags.take(ranks)[:, None]) // 2 + 1
        lot[distance < kth * (1 - _TIE)] = 0
        lot[far | own] = _NEVER
        best = lot.argmin(axis=1)[:, None] if k == 1 else lot.argsort(axis=1)[:, :k]
        nearest[ranks] = np.take_along_axis(found, best, axis=1)
        return ranks[~far[:, -1]] if width < tree.n else ranks[:0]

    steps = list(_SEARCH_STEPS)
    # On a lattice nearly every cell has ties, and the narrowest search would be wasted.
    probe = pending[:: max(1, len(pending) // 256)]
    if len(settle(probe, steps[0])) > len(probe) / 3:
        steps = steps[1:]
    for extra in steps:
        if len(pending):
            blocks = np.array_split(pending, 1 + len(pending) * (k + 1 + extra) // _BLOCK)
            pending = np.concatenate(parallel_map(partial(settle, extra=extra), blocks))
    return nearest


def _join_crowds(
    points: np.ndarray, tags: np.ndarray, nearest: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Join the points of each overfull position in a shuffled ring, since all their pairs tie.

    Returns the points that still need neighbours, and those to search: k + 1 of each crowd.
    """
    n, k = nearest.shape
    moved = np.logical_or.reduce([axis[1:] != axis[:-1] for axis in points.T])
    starts = np.flatnonzero(np.r_[True, moved])
    sizes = np.diff(starts, append=n)
    pending = np.repeat(sizes <= k + 1, sizes)
    sizes = sizes[sizes > k + 1]
    first, size = np.repeat(sizes.cumsum() - sizes, sizes), np.repeat(sizes, sizes)
    crowded = np.flatnonzero(~pending)
    ring = crowded[np.lexsort((tags[crowded], first))]
    place = np.arange(len(ring)) - first
    for step in range(k):
        nearest[ring, step] = ring[first + (place + step + 1) % size]
    visible = pending.copy()
    visible[ring[place <= k]] = True
    return np.flatnonzero(pending), np.flatnonzero(visible)


def mix(values: np.ndarray) -> np.ndarray:
    """Scramble 32-bit integers one to one, in place (MurmurHash3's finaliser)."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        values ^= values >> shift
        values *= np.uint32(factor)
    values ^= values >> 16
    return values
