"""The one partition of a tissue: each slide halved at its median, again and again.

Cuts follow the slide's own axes and its cells' ranks, so neither row order, unit, rotation nor
uneven density decides them. One frame serves the whole slide: the principal axis of a nearly round
node would swing with every cell that is dropped.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from spatialising._runtime.compile import kernel
from spatialising._runtime.threads import parallel_map

from .graph import split_slides

_ROUNDING = 1e-4  # a slide's asymmetry below this may be floating-point noise
_TILT = 1e-3 * np.pi  # of the frame, so that no row of a lattice ties at a median
_WIDER = 1.1  # a later axis is cut only if its variance is clearly larger: squares would tie
_LANDMARKS = 6  # twice the dimensions that a tissue can have
_CELLS_A_PLANE = 50  # with fewer, the third axis is a measurement


@dataclass(frozen=True)
class Tree:
    """Slide s has ``2 ** depths[s]`` leaves, which are numbered on from the slide before.

    The deepest slides come first, so the leaves under any node of height h share ``leaf >> h``.
    Cells at one position are never parted, which can leave a leaf empty.
    """

    leaf: np.ndarray  # of each cell
    depths: np.ndarray

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of cells in each leaf."""
        return np.bincount(self.leaf, minlength=np.sum(1 << self.depths))


def bisect(positions: np.ndarray, slides: np.ndarray | None, leaf_size: float) -> Tree:
    """Halve each slide until its leaves hold `leaf_size` cells, within a factor of √2."""
    members = sorted(split_slides(slides, len(positions)), key=len, reverse=True)
    depths = np.log2(np.array(list(map(len, members))) / leaf_size).round().clip(0).astype(int)
    firsts, leaf = np.cumsum(1 << depths) - (1 << depths), np.zeros(len(positions), np.int32)

    def halve(slide: int) -> None:
        cells, found = members[slide], np.zeros(len(members[slide]), np.int32)
        if depths[slide]:
            axes = _in_own_frame(positions.take(cells, axis=0))
            _halve(axes, depths[slide], np.arange(len(cells), dtype=np.int32), found)
        leaf[cells] = firsts[slide] + found

    parallel_map(halve, range(len(members)))
    return Tree(leaf, depths)


def spatial_blocks(positions: np.ndarray, slides: np.ndarray | None, count: float) -> np.ndarray:
    """Number the cells by about `count` compact blocks of even size. None spans two slides.

    The numbers follow the slides' sizes, and their codes where the sizes tie.
    """
    leaf = bisect(positions, slides, len(positions) / count).leaf
    return (np.cumsum(np.bincount(leaf) > 0) - 1)[leaf]


def flatten(positions: np.ndarray, slides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Take a stack's planes for serial sections, as their spacing is often in another unit."""
    if positions.shape[1] == 3:
        n_values = [len(np.unique(axis)) for axis in positions.T]
        across = 2 - int(np.argmin(n_values[::-1]))
        if n_values[across] * _CELLS_A_PLANE <= len(positions):
            planes = np.unique(positions[:, across], return_inverse=True)[1]
            return np.delete(positions, across, axis=1), planes * (slides.max() + 1) + slides
    return positions, slides


def lay_out(graph: sparse.csr_array, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Stand-ins for positions and slides: hops to far-flung landmarks, and the graph's pieces.

    The nodes' distinct `ranks` break the ties between landmarks, and number the pieces.
    """
    by_rank = np.argsort(ranks)
    graph = graph[by_rank][:, by_rank]
    n_pieces, pieces = connected_components(graph, directed=False)
    starts = np.searchsorted(np.sort(pieces), np.arange(n_pieces))
    hops = np.full((_LANDMARKS, len(pieces)), graph.shape[0], np.float64)
    for row in hops:
        farthest = np.lexsort((-hops.min(axis=0), pieces))[starts]
        row[:] = dijkstra(graph, indices=farthest, unweighted=True, min_only=True)
    back = np.argsort(by_rank)
    return hops.T[back], pieces[back]


def _in_own_frame(points: np.ndarray) -> np.ndarray:
    """Coordinates along the principal axes, one row an axis, each pointing to its longer tail."""
    axes = np.ascontiguousarray(points.T, np.float64)
    axes -= axes.mean(axis=1, keepdims=True)
    axes /= abs(axes).max() or 1.0
    spreads, directions = np.linalg.eigh(axes @ axes.T)
    if len(axes) > 1 and spreads[-2] < (1 - _ROUNDING) * spreads[-1]:
        axes = directions.T[::-1] @ axes
    skew = np.einsum("ai,ai,ai->a", axes, axes, axes)
    signs = np.where(skew < -_ROUNDING * spreads[-1], -1, 1)
    return (np.eye(len(axes)) + _TILT) * signs @ axes


@kernel
def _halve(axes: np.ndarray, depth: int, cells: np.ndarray, leaf: np.ndarray) -> None:
    """Fill in each cell's `leaf`. The columns of `axes`, and `cells`, end up in that order."""
    edges = np.zeros(2**depth + 1, np.int64)
    edges[-1] = len(cells)
    scratch = np.empty(len(cells))
    for height in range(depth, 0, -1):
        for first in range(0, 2**depth, 2**height):
            start, stop = edges[first], edges[first + 2**height]
            middle = start
            if stop > start:
                along = axes[_widest(axes, start, stop)]
                median = _median(along[start:stop], scratch)
                for i in range(start, stop):  # without a branch, which would be mispredicted
                    is_below = along[i] < median
                    cells[i], cells[middle] = cells[middle], cells[i]
                    for a in range(len(axes)):
                        axes[a, i], axes[a, middle] = axes[a, middle], axes[a, i]
                    middle += is_below
            edges[first + 2 ** (height - 1)] = middle
    for number in range(2**depth):
        for i in range(edges[number], edges[number + 1]):
            leaf[cells[i]] = number


@kernel
def _widest(axes: np.ndarray, start: int, stop: int) -> int:
    best, widest = 0, 0.0
    for a in range(len(axes)):
        total = squares = 0.0
        for i in range(np.uint64(start), np.uint64(stop)):
            gap = axes[a, i] - axes[a, start]
            total += gap
            squares += gap * gap
        spread = squares - total * total / (stop - start)
        if spread > _WIDER * widest:
            best, widest = a, spread
    return best


@kernel
def _median(values: np.ndarray, scratch: np.ndarray) -> float:
    """The upper median, by a quickselect without branches."""
    count, rank = len(values), len(values) // 2
    for i in range(count):
        scratch[i] = values[i]
    while True:
        a, b, c = scratch[count // 4], scratch[count // 2], scratch[3 * count // 4]
        pivot = max(min(a, b), min(max(a, b), c))
        n_below = n_above = 0
        for i in range(count):
            n_below += scratch[i] < pivot
            n_above += scratch[i] > pivot
        if n_below <= rank < count - n_above:
            return pivot
        side = -1.0 if rank < n_below else 1.0
        rank -= 0 if rank < n_below else count - n_above
        kept = 0
        for i in range(count):
            value = scratch[kept] = scratch[i]
            kept += side * (value - pivot) > 0
        count = kept
