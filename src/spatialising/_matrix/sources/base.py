"""What a source is: it cuts X into a grid, and has a runner work on chosen blocks of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from spatialising._matrix.blocks import Block, Indices

T = TypeVar("T")

# A block is worth a task, yet its temporaries are small.
FEWEST_ENTRIES, MOST_ENTRIES = 2**17, 2**22


class Strip(NamedTuple):
    """Rows or columns of the grid: where they lie in X and in a view, and which the view keeps."""

    stored: slice
    viewed: slice
    kept: Indices


class Request(NamedTuple):
    """One block of the grid."""

    rows: Strip
    columns: Strip


Job = tuple[Request, Callable[[Block], T]]


class Band(NamedTuple):
    """Blocks that share some rows of a right-hand side, which is large and so is made late."""

    requests: Sequence[Request]
    rows: slice
    right: Callable[[], np.ndarray]

    def made(self) -> "Band":
        """The same, with its right-hand side made now."""
        return self._replace(right=partial(np.asarray, self.right()))

    def within(self, request: Request) -> slice:
        """The request's rows among the band's."""
        rows, top = request.rows.viewed, self.rows.start
        return slice(rows.start - top, rows.stop - top)


class Runner(Protocol):
    """The two kinds of pass. Neither's result depends on which thread or worker does what."""

    def map(self, jobs: Sequence[Job[T]]) -> Iterator[T]:
        """Each function of its block, in order."""

    def add_products(self, bands: Sequence[Band], total: np.ndarray) -> None:
        """Add Xᵀ R to `total`, which is (groups of lanes, columns, lanes)."""


class Source(ABC):
    row_edges: np.ndarray
    column_edges: np.ndarray
    n_bytes: int
    dtype: np.dtype
    takes_any_rows: bool = False  # whether scattered rows cost no more than consecutive ones

    @abstractmethod
    def runner(self) -> AbstractContextManager[Runner]:
        """For one pass, which counts only if leaving the context raises nothing."""


def grid(
    shape: tuple[int, int],
    pointers: np.ndarray | None,
    by_rows: bool = True,
    count: int = 12,
    at_least: int = 2 * FEWEST_ENTRIES,
) -> tuple[np.ndarray, np.ndarray]:
    """Row and column edges of about `count` blocks of whole runs, with even numbers of entries."""
    n_runs, run_length = shape if by_rows else shape[::-1]
    if pointers is None:
        pointers = np.arange(n_runs + 1) * run_length
    total = int(pointers[-1])
    size = max(min(total // count, MOST_ENTRIES), at_least)
    inner = np.searchsorted(pointers, np.arange(size, total - size // 2, size))
    edges = np.unique([0, *inner, n_runs]), np.array([0, run_length])
    return edges if by_rows else edges[::-1]
