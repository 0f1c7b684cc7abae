"""Each point's k nearest, with near ties settled by lot.

A library's search returns a fixed number of neighbours, so finding all that tie takes repeated,
ever wider searches. This one gathers them on the way. The points are cut along x into strips of
equal counts, each sorted by y, and a search spreads outwards until no point can be near enough.
"""

from typing import Any

import numpy as np

from .._compile import kernel
from .._threads import parallel_map

# Distances within this share of the k-th are tied: pixel rounding must not pick the neighbours.
_TIE = 0.02
_NEARER, _FARTHER = (1 - _TIE) ** 2, (1 + _TIE) ** 2
_POINTS_A_TASK = 2**13


def nearest_ranks(points: np.ndarray, k: int, seed: int) -> np.ndarray:
    """The rows of each point's `k` neighbours, for more than `k` points in coordinate order."""
    n = len(points)
    nearest = np.empty((n, k), dtype=np.int32)
    tags = _mix(np.arange(n, dtype=np.uint32) + _mix(np.array([seed % 2**32], dtype=np.uint32)))
    is_pending, visible = _join_crowds(points, tags, nearest)
    padded = np.zeros((n, 3))
    padded[:, : points.shape[1]] = points
    size = _strip_size(padded, k)
    ranks, spans = _strips(padded, visible, size)
    padded, tags = padded.take(ranks, axis=0), tags.take(ranks)

    def search(queries: np.ndarray) -> None:
        scratch = np.empty(k + 1), np.empty(len(ranks)), np.empty(len(ranks), dtype=np.intp)
        _search(padded, size, spans, tags, ranks, queries, nearest, *scratch)

    pending = np.flatnonzero(is_pending.take(ranks))
    parallel_map(search, np.array_split(pending, 1 + len(pending) // _POINTS_A_TASK))
    return nearest


def _strip_size(points: np.ndarray, k: int) -> int:
    """How many points make a strip about a neighbourhood wide. It affects only the speed."""
    sample = np.sort(points[:: 1 + len(points) // 1000, :2], axis=0)
    # Typical gaps between quantiles measure the tissue, not strays or the space between pieces.
    length, height = np.median(np.diff(sample[:: 1 + len(sample) // 16], axis=0), axis=0)
    return k + 8 + int(np.sqrt(len(points) * (k + 8) * (height / length if height < length else 1)))


def _strips(points: np.ndarray, rows: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows, strip by strip, and the least and greatest x of each strip."""
    x, starts = points[rows, 0], np.arange(0, len(rows), size)
    y = np.full(len(starts) * size, np.inf)
    y[: len(rows)] = points[rows, 1]
    order = y.reshape(-1, size).argsort(axis=1) + starts[:, None]
    # Coordinate order rounds x, so a strip may reach a little way into the next.
    low = np.minimum.accumulate(np.minimum.reduceat(x, starts)[::-1])[::-1]
    high = np.maximum.accumulate(np.maximum.reduceat(x, starts))
    return rows.take(order.ravel()[: len(rows)]), np.column_stack([low, high])


@kernel
def _search(
    points: np.ndarray,
    size: int,
    spans: np.ndarray,
    tags: np.ndarray,
    ranks: np.ndarray,
    queries: np.ndarray,
    nearest: np.ndarray,
    least: np.ndarray,
    values: np.ndarray,
    found: np.ndarray,
) -> None:
    """Fill in the queries' rows of `nearest`. The last three arrays are scratch space."""
    k = nearest.shape[1]
    for query in queries:
        x, y, z = points[query, 0], points[query, 1], points[query, 2]
        for place in range(k + 1):  # the least squared distances so far, its own included
            least[place] = np.inf
        strip = left = right = query // size
        count, reach, gap = 0, np.inf, 0.0
        while gap * gap <= reach and gap < np.inf:
            first, end = strip * size, min(strip * size + size, len(points))
            up, width = (query, 0) if left == right else (first, end - first)
            while width > 1:  # bisect
                up += width // 2 * (points[up + width // 2, 1] < y)
                width -= width // 2
            for step in (1, -1):
                other, stop = (up, end) if step > 0 else (up - 1, first - 1)
                while other != stop:
                    dx, dy, dz = points[other, 0] - x, points[other, 1] - y, points[other, 2] - z
                    if gap * gap + dy * dy > reach and dy * step > 0:
                        break
                    distance = dx * dx + dy * dy + dz * dz
                    if distance <= reach:
                        values[count], found[count] = distance, other
                        count += other != query
                        previous = 0.0
                        for place in range(k + 1):  # an insertion without branches
                            current = least[place]
                            least[place], previous = min(current, max(previous, distance)), current
                        reach = least[k] * _FARTHER
                    other += step
            to_left = x - spans[left - 1, 1] if left > 0 else np.inf
            to_right = spans[right + 1, 0] - x if right + 1 < len(spans) else np.inf
            if to_left < to_right:
                strip = left = left - 1
            else:
                strip = right = right + 1
            gap = max(0.0, min(to_left, to_right))

        row, filled, tied, sure = ranks[query], 0, 0, least[k] * _NEARER
        for i in range(count):
            nearest[row, filled] = ranks[found[i]]
            filled += values[i] < sure
            found[tied] = found[i]
            tied += (values[i] >= sure) & (values[i] <= reach)
        for i in range(tied):
            # A sum is the same from both ends, as if each distance had been jittered.
            values[i] = _lot(np.uint32(tags[query] + tags[found[i]]))
        for place in range(filled, k):
            winner = 0
            for i in range(1, tied):
                winner = i if values[i] < values[winner] else winner
            nearest[row, place], values[winner] = ranks[found[winner]], np.inf


def _join_crowds(
    points: np.ndarray, tags: np.ndarray, nearest: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Join the points of each overfull position in a shuffled ring, since all their pairs tie.

    Returns a mask of the points that still need neighbours, and the rows to search among: k + 1
    of each crowd.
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
    return pending, np.flatnonzero(visible)


def _mix(values: Any) -> Any:
    """Scramble 32-bit integers one to one (MurmurHash3's finaliser), in arrays or one by one."""
    values = np.uint32((values ^ (values >> 16)) * np.uint32(0x85EBCA6B))
    values = np.uint32((values ^ (values >> 13)) * np.uint32(0xC2B2AE35))
    return values ^ (values >> 16)


_lot = kernel(_mix)
