"""Each point's k nearest, by a k-d tree. Points that tie for the last places share their weight.

SciPy's tree needs the number of neighbours in advance, which ties make unknown.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from spatialising._runtime.compile import kernel
from spatialising._runtime.threads import once, parallel_map

# Distances within this share of the k-th are tied: pixel rounding must not pick the neighbours.
# The excess keeps floating-point noise from deciding between, say, 50 and 51 pixels.
_TIE = 0.02 + 1e-6
_MOST_TIES = 36  # beyond k. Where more tie, lots decide, so that the graph stays sparse.
_LEAF = 16  # points. Only those at one position make a larger leaf.
_EDGES_A_TASK = 2**19
_NO_LOTS = np.empty(0, np.int64)


class _Tree(NamedTuple):
    """Node i holds ``points[start[i] : stop[i]]``. Its children are `child[i]` and the next."""

    points: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    child: np.ndarray  # 0 for a leaf
    axis: np.ndarray
    cut: np.ndarray  # the first child has the points up to here on `axis`
    box: np.ndarray  # the lowest and the highest corner


def nearest_weights(
    points: np.ndarray, k: int, draw_lots: Callable[[], np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, columns and weights of the edges from more than `k` points. A row sums to `k`.

    `draw_lots` gives a random integer for each point, and is called only if too many tie.
    """
    n, order = len(points), np.arange(len(points), dtype=np.int32)
    padded = np.zeros((n, 3))
    # Scaling by a power of 2 is exact, and keeps the squares in range.
    padded[:, : points.shape[1]] = np.ldexp(points, -np.frexp(abs(points).max())[1])
    tree, lots = _Tree(padded, *_build(padded, order)), once(draw_lots)
    for node in np.flatnonzero((tree.child == 0) & (tree.stop - tree.start > k + _MOST_TIES + 1)):
        crowd = order[tree.start[node] : tree.stop[node]]
        crowd[:] = crowd[np.lexsort((crowd, lots()[crowd]))]
    size = _EDGES_A_TASK // (2 * k + _MOST_TIES)

    def join(first: int) -> tuple[np.ndarray, ...]:
        task = *tree, order, first, min(first + size, n), k
        return _join(*task, _NO_LOTS) or _join(*task, lots())

    parts = parallel_map(join, range(0, n, size))
    counts, columns, weights = map(np.concatenate, zip(*parts, strict=True))
    return order.repeat(counts), columns, weights


@kernel
def _build(points: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, ...]:
    """Cut each box in the middle of its longest side, rearranging `points` and `order` to suit."""
    room = 2 * len(points)  # of which only the part that is used takes memory
    start, stop = np.empty(room, np.int32), np.empty(room, np.int32)
    child, axis = np.empty(room, np.int32), np.empty(room, np.int32)
    cut, box = np.empty(room), np.empty((room, 2, 3))
    start[0], stop[0], node, n_nodes = 0, len(points), 0, 1
    while node < n_nodes:
        first, last = np.uint64(start[node]), np.uint64(stop[node])
        child[node], along, longest = 0, 0, 0.0
        for a in range(3):
            low = high = points[first, a]
            for i in range(first, last):
                low, high = min(low, points[i, a]), max(high, points[i, a])
            box[node, 0, a], box[node, 1, a] = low, high
            if high - low > longest:
                along, longest = a, high - low
        if last - first > _LEAF and longest > 0:
            middle = box[node, 0, along] + longest / 2
            if middle >= box[node, 1, along]:  # neighbouring floats have nothing between them
                middle = box[node, 0, along]
            split = first
            for i in range(first, last):  # always swapping spares a branch that would mispredict
                is_low = points[i, along] <= middle
                for a in range(3):
                    points[i, a], points[split, a] = points[split, a], points[i, a]
                order[i], order[split] = order[split], order[i]
                split += np.uint64(is_low)
            child[node], axis[node], cut[node] = n_nodes, along, middle
            start[n_nodes], stop[n_nodes] = first, split
            start[n_nodes + 1], stop[n_nodes + 1] = split, last
            n_nodes += 2
        node += 1
    return start[:node], stop[:node], child[:node], axis[:node], cut[:node], box[:node]


@kernel
def _join(
    points: np.ndarray,
    start: np.ndarray,
    stop: np.ndarray,
    child: np.ndarray,
    axis: np.ndarray,
    cut: np.ndarray,
    box: np.ndarray,
    order: np.ndarray,
    first: int,
    last: int,
    k: int,
    lots: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The edges of some points: their number, ends and weights. None if that needs `lots`."""
    room, n_edges = (last - first) * (2 * k + _MOST_TIES), 0
    counts = np.empty(last - first, np.int32)
    ends, weights = np.empty(room, np.int32), np.empty(room)
    found, squares, least = np.empty(len(points), np.int32), np.empty(len(points)), np.empty(k)
    waiting, gaps = np.empty(len(child), np.int32), np.empty(len(child))
    for i in range(first, last):
        # Find all within reach, which shrinks to just beyond the k-th distance.
        least[:], reach, n_found = np.inf, np.inf, 0
        waiting[0], gaps[0], n_waiting = 0, 0, 1
        while n_waiting:
            n_waiting -= 1
            node = np.uint64(waiting[n_waiting])
            if gaps[n_waiting] > reach or _square_to_box(points, i, box, node) > reach:
                continue
            while child[node]:
                gap = points[i, np.uint64(axis[node])] - cut[node]
                waiting[n_waiting], gaps[n_waiting] = child[node] + (gap <= 0), gap * gap
                node, n_waiting = np.uint64(child[node] + (gap > 0)), n_waiting + 1
            size = stop[node] - start[node]
            if size > k + _MOST_TIES + 1 and start[node] <= i < stop[node]:
                for j in range(k):  # a crowd at one position stands in a ring, in order of lots
                    found[j], squares[j] = start[node] + (i - start[node] + j + 1) % size, 0
                least[:], reach, n_found = 0, 0, k
                break
            for j in range(np.uint64(start[node]), np.uint64(stop[node])):
                square = 0.0
                for a in range(3):
                    square += (points[j, a] - points[i, a]) ** 2
                if square <= reach and j != i:
                    found[n_found], squares[n_found], n_found = j, square, n_found + 1
                    reach = _insert(least, square) * (1 + _TIE) ** 2

        # Those clearly nearer than the k-th take a place each, and the tied share the rest.
        before, n_tied, nearer = n_edges, 0, least[k - 1] * (1 - _TIE) ** 2
        for j in range(n_found):
            if squares[j] < nearer:
                ends[n_edges], weights[n_edges], n_edges = order[found[j]], 1, n_edges + 1
            elif squares[j] <= reach:
                found[n_tied], n_tied = order[found[j]], n_tied + 1
        places = k - (n_edges - before)
        if n_tied > k + _MOST_TIES:
            if not len(lots):
                return None
            n_tied = _draw(found[:n_tied], lots, order[i], least[:places])
        for j in range(n_tied):
            ends[n_edges], weights[n_edges], n_edges = found[j], places / n_tied, n_edges + 1
        counts[i - first] = n_edges - before
    return counts, ends[:n_edges].copy(), weights[:n_edges].copy()


@register_jitable(inline="always")
def _square_to_box(points: np.ndarray, i: int, box: np.ndarray, node: np.uint64) -> float:
    square = 0.0
    for a in range(3):
        square += max(box[node, 0, a] - points[i, a], points[i, a] - box[node, 1, a], 0.0) ** 2
    return square


@register_jitable(inline="always")
def _insert(least: np.ndarray, value: float) -> float:
    """Keep the smallest values in rising order, and return the last of them."""
    place = len(least) - 1
    if value < least[place]:
        while place and least[place - 1] > value:
            least[place], place = least[place - 1], place - 1
        least[place] = value
    return least[len(least) - 1]


@register_jitable
def _draw(tied: np.ndarray, lots: np.ndarray, own: int, least: np.ndarray) -> int:
    """Move the ``len(least)`` winners to the front. Each pair has its own lot, so none is a hub."""
    least[:], n_drawn = np.inf, 0
    for other in tied:
        _insert(least, float(lots[other] ^ lots[own]))
    for other in tied:
        if float(lots[other] ^ lots[own]) <= least[-1] and n_drawn < len(least):
            tied[n_drawn], n_drawn = other, n_drawn + 1
    return n_drawn
