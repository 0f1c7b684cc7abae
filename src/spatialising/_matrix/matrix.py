"""X as the statistics see it: moments, sums, products and a few columns, each in one pass."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cached_property, partial
from itertools import groupby, pairwise
from operator import methodcaller
from typing import Any

import numpy as np
from scipy import sparse

from spatialising._runtime.lanes import aligned_zeros
from spatialising._runtime.threads import parallel_map

from .blocks import PASS_WIDTH, Block, Indices, float_type
from .kernels import TILE
from .moments import Moments, PowerSums
from .scale import Scale, Survey
from .sources import Band, Request, Strip, open_source
from .sums import (
    Sums,
    add_rows,
    empty_survey,
    join_surveys,
    precision,
    squares_about_mean,
    sum_block,
    survey_block,
)

Piece = tuple[int, slice, sparse.csc_array]  # its first row, its columns, and their entries
RightSide = Callable[[slice], Iterator[np.ndarray]]  # gives some rows, a few lanes at a time

_SPAN = 8 * TILE
_FEWEST_LANES = 96  # for CSC that is 384 bytes a row, about what a fit holds anyway


class Matrix:
    """A view of the `rows` and `columns` of X, given as sorted indices. X is never copied."""

    def __init__(self, X: Any, rows: Indices = None, columns: Indices = None) -> None:
        if len(getattr(X, "shape", "XY")) != 2:
            raise ValueError(f"Expression must have two dimensions, not shape {X.shape}.")
        self._source = open_source(X)
        if self._source.dtype.kind not in "biuf":
            raise TypeError(f"Expression must hold real numbers, not {self._source.dtype}.")
        self.dtype = float_type(self._source.dtype)
        self._rows = np.arange(X.shape[0]) if rows is None else np.asarray(rows)
        self._columns = np.arange(X.shape[1]) if columns is None else np.asarray(columns)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self._rows), len(self._columns)

    def take_rows(self, rows: np.ndarray) -> "Matrix":
        """The view of some of this view's rows."""
        view = copy(self)
        view._rows = self._rows[rows]
        return view._forgetting()

    @cached_property
    def survey(self) -> Survey:
        """What tells the scale of X. After `sums` it costs no pass."""
        survey = empty_survey(self.shape[0])
        for request, part in self._map(survey_block, self._columns):
            survey = join_surveys(survey, request.rows.viewed, part)
        return survey

    def sums(
        self,
        classes: Sequence[np.ndarray],
        groups: np.ndarray,
        weights: np.ndarray | None = None,
        *,
        scale: Scale | None = None,
        log_base: float | None = None,
    ) -> Sums:
        """Add up the rows by each of `classes` and by `groups`, which give each row a code.

        One of `classes` can have several columns, to put a row in several classes. `weights` has
        a column for each of all those columns.

        Without a `scale`, the first block suggests one, and the pass is repeated if the whole of X
        says otherwise. A cell's total counts the columns outside the view too.
        """
        add_up = partial(self._sums, classes, groups, weights)
        if scale is not None or "survey" in vars(self):
            return add_up(scale or Scale.of(self.survey, log_base))
        with self._source.runner() as runner:
            first = next(runner.map([(self._requests(self._columns)[0], survey_block)]))
        guessed = add_up(Scale.of(first, log_base))
        scale = Scale.of(self.survey, log_base)
        return guessed if scale == guessed.scale else add_up(scale)

    @cached_property
    def moments(self) -> Moments:
        d = self.shape[1]
        total = PowerSums(np.zeros(d), np.zeros((5, d)), np.zeros(d, np.int64))
        with np.errstate(invalid="ignore", over="ignore"):  # `finite` reports these
            for request, part in self._map(_power_sums, self._columns):
                columns = request.columns.viewed
                if not total.sums[0, columns.start]:
                    total.shift[columns] = part.shift
                total.sums[:, columns] += part.about(total.shift[columns])
                total.n_entries[columns] += part.n_entries
            return total.moments(float(np.finfo(self.dtype).eps))

    def read(self, columns: Sequence[int] | np.ndarray) -> sparse.csc_array:
        """Some columns, in the order given, with sorted rows and no repeated entries."""
        wanted, order = np.unique(np.asarray(columns, dtype=np.intp), return_inverse=True)
        if not (len(wanted) and self.shape[0]):
            return sparse.csc_array((self.shape[0], len(order)), dtype=self.dtype)
        bands: dict[int, list[Any]] = {}
        for _, band, piece in self.pieces(wanted):
            bands.setdefault(band.start, []).append(piece)
        stacked = [sparse.vstack(bands.pop(left), "csc") for left in list(bands)]
        result = sparse.hstack(stacked, "csc") if len(stacked) > 1 else stacked[0]
        return result if np.array_equal(wanted, columns) else result[:, order]

    def pieces(self, columns: np.ndarray) -> Iterator[Piece]:
        """Sorted columns as they are read, block by block from the top of X down."""
        for request, piece in self._map(methodcaller("to_scipy"), self._columns[columns]):
            yield request.rows.viewed.start, request.columns.viewed, piece

    @property
    def lanes_per_pass(self) -> int:
        """How many right-hand sides `transpose_dot` takes while staying small beside X."""
        tallest = int(np.diff(self._source.row_edges).max(initial=TILE))
        rows_held = min(2 * tallest, self.shape[0])  # a band is made while the last is in use
        n_bytes = max(self._source.n_bytes, 8 * int(self.moments.n_entries.sum()))
        lanes = int(np.clip(n_bytes // 6, 2**23, 2**30)) // (4 * (rows_held + self.shape[1]))
        return max(lanes // PASS_WIDTH * PASS_WIDTH, _FEWEST_LANES)

    def transpose_dot(self, right: RightSide, n_lanes: int, dtype: Any) -> np.ndarray:
        """Xᵀ R, as (`n_lanes`, columns). R is never held whole where X comes in bands of rows."""
        n_groups = -(-n_lanes // PASS_WIDTH)
        pack = partial(_pack, right, n_groups, dtype)
        bands = []
        # Residuals come in whole tiles, so blocks that start in the same one share them.
        for _, group in groupby(self._requests(self._columns), _tile):
            requests = list(group)
            rows = slice(requests[0].rows.viewed.start, requests[-1].rows.viewed.stop)
            bands.append(Band(requests, rows, partial(pack, rows)))
        total = np.zeros((n_groups, self.shape[1], PASS_WIDTH), dtype)
        with self._source.runner() as runner:
            runner.add_products(bands, total)
        for part in total:  # transposed in place, as for many genes this is the largest array
            part.reshape(PASS_WIDTH, -1)[:] = part.T.copy()
        return total.reshape(-1, self.shape[1])[:n_lanes]

    def _map(
        self, function: Callable[[Block], Any], columns: np.ndarray
    ) -> Iterator[tuple[Request, Any]]:
        requests = self._requests(columns)
        with self._source.runner() as runner:
            results = runner.map([(request, function) for request in requests])
            yield from zip(requests, results, strict=True)

    def _sums(
        self,
        classes: Sequence[np.ndarray],
        groups: np.ndarray,
        weights: np.ndarray | None,
        scale: Scale,
    ) -> Sums:
        (n, d), firsts = self.shape, np.cumsum([0, *(codes.max() + 1 for codes in classes)])
        stacked = np.column_stack([codes + int(firsts[i]) for i, codes in enumerate(classes)])
        weights = np.broadcast_to(np.float32(1), stacked.shape) if weights is None else weights
        totals = self._totals_beyond_blocks() if scale.kind == "counts" else None
        blocks, jobs = self._in_order_of(stacked[:, 0]), []
        for rows, request in blocks:
            given = stacked[rows], weights[rows], groups[rows], scale
            jobs.append(
                (request, partial(sum_block, *given, None if totals is None else totals[rows]))
            )

        by_class = np.zeros((firsts[-1], d), precision(scale, self.dtype))
        by_group, powers, survey = (
            np.zeros((groups.max() + 1, 4 * d)),
            np.zeros((d, 4)),
            empty_survey(n),
        )
        with self._source.runner() as runner, np.errstate(invalid="ignore", over="ignore"):
            for (rows, request), part in zip(blocks, runner.map(jobs), strict=True):
                columns = request.columns.viewed
                add_rows(part.by_class, part.classes, by_class, columns.start)
                add_rows(part.by_group, part.groups, by_group, 4 * columns.start)
                powers[columns] += part.powers
                survey = join_surveys(survey, rows, part.survey)
        self.survey = survey
        squares = squares_about_mean(powers, n, self.dtype)
        tables = np.split(by_class, firsts[1:-1])
        return Sums(scale, tables, squares, *(by_group[:, k::4] for k in range(4)))

    def _totals_beyond_blocks(self) -> np.ndarray | None:
        """Each row's total over all of X, unless every block holds whole rows and so knows it."""
        edges = self._source.column_edges
        if len(edges) == 2 and self.shape[1] == edges[-1]:
            return None
        whole = copy(self)
        whole._columns = np.arange(edges[-1])
        return (self if self.shape[1] == edges[-1] else whole._forgetting()).survey.totals

    def _in_order_of(self, codes: np.ndarray) -> list[tuple[slice | np.ndarray, Request]]:
        """The blocks with their rows. Where it is free, rows go by their code, so that each block
        adds to few sums."""
        requests = self._requests(self._columns)
        if not self._source.takes_any_rows:
            return [(request.rows.viewed, request) for request in requests]
        order = np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
        everything = slice(0, self._source.row_edges[-1])
        blocks: list[tuple[slice | np.ndarray, Request]] = []
        for (_, viewed, _), columns in requests:
            rows = order[viewed]
            blocks.append((rows, Request(Strip(everything, viewed, self._rows[rows]), columns)))
        return blocks

    def _forgetting(self) -> "Matrix":
        for name in ("moments", "survey"):
            vars(self).pop(name, None)
        return self

    def _requests(self, columns: np.ndarray) -> list[Request]:
        """Every block that the view touches in these columns, from the top of X down."""
        down = _strips(self._source.row_edges, self._rows)
        across = _strips(self._source.column_edges, columns)
        return [Request(rows, strip) for rows in down for strip in across]


def _pack(right: RightSide, n_groups: int, dtype: Any, rows: slice) -> np.ndarray:
    """Some rows of a right-hand side, as (groups of lanes, rows, `PASS_WIDTH`)."""
    packed = aligned_zeros((n_groups, rows.stop - rows.start, PASS_WIDTH), dtype)

    def fill(top: int) -> None:
        start, stop, lane = max(top, rows.start), min(top + _SPAN, rows.stop), 0
        out = packed[:, start - rows.start : stop - rows.start]
        for lanes in right(slice(start, stop)):
            group, first = divmod(lane, PASS_WIDTH)
            out[group, :, first : first + lanes.shape[1]] = lanes
            lane += lanes.shape[1]

    parallel_map(fill, range(rows.start // TILE * TILE, rows.stop, _SPAN))
    return packed


def _strips(edges: np.ndarray, wanted: np.ndarray) -> list[Strip]:
    positions = np.searchsorted(wanted, edges).tolist()
    return [
        Strip(slice(a, b), slice(i, j), None if j - i == b - a else wanted[i:j] - a)
        for (a, b), (i, j) in zip(pairwise(edges.tolist()), pairwise(positions), strict=True)
        if j > i
    ]


def _power_sums(block: Block) -> PowerSums:
    with np.errstate(invalid="ignore", over="ignore"):
        return block.power_sums()


def _tile(request: Request) -> int:
    return request.rows.viewed.start // TILE
