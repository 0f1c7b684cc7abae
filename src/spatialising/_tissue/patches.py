"""A tissue cut into nested patches, from a few cells each up to the whole."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy import sparse

from .graph import orient, split_slides
from .nearest import mix

_BITS = 16  # of each coordinate
_LEAST_CELLS = 4  # in the finest patches, on average
_REACH = 2  # edges; at 1, the levels of a graph lie too close together
_FEWEST_PATCHES = 12  # fewer say too little of how a gene varies among them


class Patches:
    """Each cell's finest patch, and for each level the coarser patch that each of its own joins.

    The last level is the whole tissue. What varies within the patches of one level, but not within
    those of the level before, is one *scale*; the first scale lies within the finest patches.
    """

    def __init__(self, joins: list[np.ndarray]) -> None:
        joins = [join for join in joins if join.max() + 1 >= _FEWEST_PATCHES or join is joins[0]]
        if joins[-1].any():
            joins.append(np.zeros(joins[-1].max() + 1))
        self.of_cell, *self._joins = (join.astype(np.int32) for join in joins)
        self._merges = [_membership(join) for join in self._joins]
        self.sizes = list(self.totals(np.bincount(self.of_cell).astype(np.float32)))
        self.degrees_of_freedom = -np.diff([len(self.of_cell), *map(len, self.sizes)])

    def add(self, values: np.ndarray, rows: slice) -> np.ndarray:
        """The sums over each finest patch of `values`, which belong to these `rows`."""
        return _membership(self.of_cell[rows], len(self.sizes[0])) @ values

    def totals(self, sums: np.ndarray) -> Iterator[np.ndarray]:
        """From `sums` over the finest patches, those of every level."""
        yield sums
        for merge in self._merges:
            sums = merge @ sums
            yield sums

    def spread(self, by_level: list[np.ndarray], rows: slice) -> Iterator[np.ndarray]:
        """From a value for each patch of each level, those of the patches that hold `rows`."""
        patch = self.of_cell[rows]
        yield by_level[0].take(patch)
        for values, join in zip(by_level[1:], self._joins, strict=True):
            patch = join.take(patch)
            yield values.take(patch)

    def squares_by_scale(self, sums: np.ndarray, squares: np.ndarray | float) -> np.ndarray:
        """Split the cells' sum of `squares` about the mean, as an analysis of variance does."""
        between = [
            np.einsum("i...,i...,i->...", total, total, 1 / size, dtype=np.float64)
            for total, size in zip(self.totals(sums), self.sizes, strict=True)
        ]
        return -np.diff([np.broadcast_to(squares, between[0].shape), *between], axis=0)


def patches_in_space(positions: np.ndarray, slides: np.ndarray | None = None) -> Patches:
    """The squares (or cubes) of a grid on each slide, which double in width from level to level."""
    n, n_axes = positions.shape
    of_cell, squares, owners, count = np.empty(n, np.int32), [], [], 0
    for slide, cells in enumerate(filter(len, split_slides(slides, n))):
        keys = _z_order(positions, cells)
        distinct = _distinct(np.sort(keys))
        while len(distinct) > max(len(cells) / _LEAST_CELLS, 1):
            keys >>= n_axes
            distinct >>= n_axes
            distinct = _distinct(distinct)
        of_cell[cells] = distinct.searchsorted(keys) + count
        count += len(distinct)
        squares.append(distinct)
        owners.append(np.full(len(distinct), slide))
    joins, square, owner = [of_cell], np.concatenate(squares), np.concatenate(owners)
    while square.any():
        square >>= n_axes
        is_first = np.r_[True, (np.diff(square) != 0) | (np.diff(owner) != 0)]
        if not is_first.all():
            joins.append(is_first.cumsum() - 1)
            square, owner = square[is_first], owner[is_first]
    return Patches(joins)


def patches_on_graph(graph: sparse.csr_array, ranks: np.ndarray | None = None) -> Patches:
    """Without positions: each node joins the one within reach that draws the lowest lot.

    The patches then do the same. The lots go by the nodes' distinct `ranks`, or else by their rows.
    """
    lots = (np.arange(graph.shape[0]) if ranks is None else ranks).astype(np.uint32)
    joins: list[np.ndarray] = []
    edges = sparse.csr_array((graph.data != 0, graph.indices, graph.indptr), graph.shape)
    while True:
        lots, has_edges = mix(lots + np.uint32(1)), np.diff(edges.indptr) > 0
        for _ in range(_REACH):
            lowest = np.minimum.reduceat(lots[edges.indices], edges.indptr[:-1][has_edges])
            lots[has_edges] = np.minimum(lots[has_edges], lowest)
        distinct = _distinct(np.sort(lots))
        if joins and len(distinct) == len(lots):
            return Patches(joins)
        joins.append(distinct.searchsorted(lots).astype(np.int32))
        members = _membership(joins[-1]).astype(bool)
        lots, edges = distinct, sparse.csr_array(members @ (edges @ members.T))


def _z_order(positions: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Keys that interleave the coordinates' bits, so that a square's cells share a prefix."""
    table = _spread_bits(positions.shape[1])
    side = max(np.ptp(axis[cells]) for axis in positions.T) or 1.0
    keys = np.zeros(len(cells), table.dtype)
    for coordinate in positions.T:
        axis = coordinate[cells].astype(np.float64, copy=False)
        axis -= axis.min()
        axis /= side
        orient(axis)
        axis *= 2**_BITS
        steps = np.rint(axis, out=axis).clip(max=2**_BITS - 1, out=axis).astype(np.uint16)
        del axis
        keys <<= 1
        keys |= table[steps]
    return keys


@cache
def _spread_bits(gap: int) -> np.ndarray:
    values = np.arange(2**_BITS, dtype=np.min_scalar_type(2 ** (gap * _BITS) - 1))
    return np.bitwise_or.reduce([(values >> bit & 1) << gap * bit for bit in range(_BITS)])


def _distinct(rising: np.ndarray) -> np.ndarray:
    return rising[np.r_[True, rising[1:] != rising[:-1]]]


def _membership(patch: np.ndarray, n_patches: int | None = None) -> sparse.csc_array:
    parts = np.ones(len(patch), np.float32), patch, np.arange(len(patch) + 1, dtype=np.int32)
    return sparse.csc_array(parts, shape=(n_patches or int(patch.max()) + 1, len(patch)))
