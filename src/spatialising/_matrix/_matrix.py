"""X as the solver sees it: moments, products and a few columns, each in one pass."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cached_property, partial
from itertools import pairwise
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from spatialising._lanes import aligned_zeros

from ._blocks import PASS_WIDTH, Block, Indices, float_type, join
from ._moments import Moments, PowerSums
from ._sources import Band, Pass, Request, open_source

Piece = tuple[int, slice, sparse.csc_array]  # its first row, its columns, and their entries


class _Strip(NamedTuple):
    """Where a band of the grid lies in X and in the view, and what the view keeps of it."""

    stored: slice
    viewed: slice
    kept: Indices


class Matrix:
    """A view of the `rows` and `columns` of X, given as sorted indices. X is never copied."""

    def __init__(self, X: Any, rows: Indices = None, columns: Indices = None) -> None:
        if len(getattr(X, "shape", "XY")) != 2:
            raise ValueError(f"Expression must have two dimensions, not shape {X.shape}.")
        self._source = open_source(X)
        if X.dtype.kind not in "biuf":
            raise TypeError(f"Expression must hold real numbers, not {X.dtype}.")
        self.dtype = float_type(X.dtype)
        self._rows = np.arange(X.shape[0]) if rows is None else np.asarray(rows)
        self._columns = np.arange(X.shape[1]) if columns is None else np.asarray(columns)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self._rows), len(self._columns)

    def take_rows(self, rows: np.ndarray) -> "Matrix":
        """The view of some of this view's rows."""
        view = copy(self)
        view._rows = self._rows[rows]
        vars(view).pop("moments", None)
        return view

    @cached_property
    def moments(self) -> Moments:
        d = self.shape[1]
        total = PowerSums(np.zeros(d), np.zeros((5, d)), np.zeros(d, np.int64), True)
        is_counts = True
        with np.errstate(invalid="ignore", over="ignore"):  # `finite` reports these
            for columns, part in self._map(_power_sums, self._columns):
                if not total.sums[0, columns.start]:
                    total.shift[columns] = part.shift
                total.sums[:, columns] += part.about(total.shift[columns])
                total.n_entries[columns] += part.n_entries
                is_counts &= part.is_counts
            return total._replace(is_counts=is_counts).moments(float(np.finfo(self.dtype).eps))

    def read(self, columns: Sequence[int] | np.ndarray) -> sparse.csc_array:
        """Some columns, in the order given, with sorted rows and no repeated entries."""
        wanted, order = np.unique(np.asarray(columns, dtype=np.intp), return_inverse=True)
        if not (len(wanted) and self.shape[0]):
            return sparse.csc_array((self.shape[0], len(order)), dtype=self.dtype)
        bands: dict[int, list[Any]] = {}
        for _, band, piece in self.pieces(wanted):
            bands.setdefault(band.start, []).append(piece)
        result = join(list(bands.values()))
        return result if np.array_equal(wanted, columns) else result[:, order]

    def pieces(self, columns: np.ndarray) -> Iterator[Piece]:
        """Sorted columns as they are read, block by block from the top of X down."""
        tops: Counter[int] = Counter()
        for place, piece in self._map(methodcaller("to_scipy"), self._columns[columns]):
            yield tops[place.start], place, piece
            tops[place.start] += piece.shape[0]

    @property
    def lanes_per_pass(self) -> int:
        """How many right-hand sides `transpose_dot` takes while staying small beside X."""
        tallest = int(np.diff(self._source.row_edges).max())
        rows_held = min(3 * tallest, self.shape[0])  # a few bands are under way at once
        bytes_per_lane = 4 * (rows_held + 4 * self.shape[1])
        budget = np.clip(self._source.n_bytes // 6, 2**23, 2**30)
        return PASS_WIDTH * max(1, int(budget // (bytes_per_lane * PASS_WIDTH)))

    def transpose_dot(
        self, right: Callable[[slice], Iterator[np.ndarray]], n_lanes: int, dtype: Any
    ) -> np.ndarray:
        """Xᵀ R, as (`n_lanes`, columns). R is never held whole where X comes in bands of rows.

        `right` yields the given rows of R, a few lanes at a time.
        """
        n_groups = -(-n_lanes // PASS_WIDTH)

        def pack(rows: slice) -> tuple[np.ndarray]:
            packed = aligned_zeros((n_groups, rows.stop - rows.start, PASS_WIDTH), dtype)
            lane = 0
            for lanes in right(rows):
                group, first = divmod(lane, PASS_WIDTH)
                packed[group, :, first : first + lanes.shape[1]] = lanes
                lane += lanes.shape[1]
            return (packed,)

        total = np.zeros((n_groups, self.shape[1], PASS_WIDTH), dtype)
        hints = {"argument_bytes": n_groups * PASS_WIDTH * total.itemsize, "additive": True}
        for columns, part in self._map(_transpose_dot, self._columns, pack, **hints):
            total[:, columns] += part
        return total.transpose(0, 2, 1).reshape(-1, self.shape[1])[:n_lanes]

    def _map(
        self,
        function: Callable[..., Any],
        columns: np.ndarray,
        arguments: Callable[[slice], tuple[Any, ...]] = lambda rows: (),
        **hints: Any,
    ) -> Iterator[tuple[slice, Any]]:
        """One pass: the results on every block that the view touches, with their columns."""
        column_strips = _strips(self._source.column_edges, columns)
        bands = [
            Band(
                [Request(r.stored, c.stored, r.kept, c.kept, c.viewed) for c in column_strips],
                r.viewed.stop - r.viewed.start,
                partial(arguments, r.viewed),
            )
            for r in _strips(self._source.row_edges, self._rows)
            if column_strips
        ]
        return self._source.run(Pass(function, bands, **hints))


def _strips(edges: np.ndarray, wanted: np.ndarray) -> list[_Strip]:
    positions = np.searchsorted(wanted, edges).tolist()
    return [
        _Strip(slice(a, b), slice(i, j), None if j - i == b - a else wanted[i:j] - a)
        for (a, b), (i, j) in zip(pairwise(edges.tolist()), pairwise(positions), strict=True)
        if j > i
    ]


def _power_sums(block: Block) -> PowerSums:
    with np.errstate(invalid="ignore", over="ignore"):
        return block.power_sums()


def _transpose_dot(block: Block, right: np.ndarray) -> np.ndarray:
    return block.transpose_dot(right)
