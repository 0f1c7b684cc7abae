"""What a source is: it cuts X into a grid, and runs a function on chosen blocks."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from spatialising._threads import parallel_map, parallel_stream

from .._blocks import Block, Indices

Results = Iterator[tuple[slice, Any]]


class Request(NamedTuple):
    """One block of the grid, and which of its rows and columns are wanted."""

    rows: slice
    columns: slice
    kept_rows: Indices
    kept_columns: Indices
    place: slice  # of the kept columns among all that the pass wants


class Pass(NamedTuple):
    """``function(block, *arguments())`` on the blocks of each band of rows."""

    function: Callable[..., Any]
    bands: Sequence["Band"]
    argument_bytes: int = 0  # for each row
    additive: bool = False  # only the sum of the results at each place is wanted


class Band(NamedTuple):
    """Blocks side by side. They share their arguments, which can be large and so are made late."""

    requests: Sequence[Request]
    n_rows: int
    arguments: Callable[[], tuple[Any, ...]]


class Source(Protocol):
    row_edges: np.ndarray
    column_edges: np.ndarray
    n_bytes: int

    def run(self, job: Pass) -> Results:
        """Each request's place and result, from the top of X down."""


def grid(
    shape: tuple[int, int], pointers: np.ndarray | None, by_rows: bool = True, count: int = 12
) -> tuple[np.ndarray, np.ndarray]:
    """Row and column edges of blocks of whole runs, each with about as many stored entries."""
    n_runs, run_length = shape if by_rows else shape[::-1]
    if pointers is None:
        pointers = np.arange(n_runs + 1) * run_length
    total = int(pointers[-1])
    # Enough blocks to share among threads and keep temporaries small, yet worth a task each.
    size = int(np.clip(total // count, 2**18, 2**22))
    inner = np.searchsorted(pointers, np.arange(size, total - size // 2, size))
    edges = np.unique([0, *inner, n_runs]), np.array([0, run_length])
    return edges if by_rows else edges[::-1]


def run_on_threads(job: Pass, load: Callable[[Request], Block]) -> Results:
    """Run a pass in this process, on a grid that is cut along one axis only."""

    def run_request(request: Request, arguments: tuple[Any, ...]) -> tuple[slice, Any]:
        return request.place, job.function(load(request), *arguments)

    if len(job.bands) > 1:
        return parallel_stream(lambda b: run_request(b.requests[0], b.arguments()), job.bands)
    if not job.bands:
        return iter(())
    requests, shared = job.bands[0].requests, job.bands[0].arguments()
    spread = parallel_stream if len(requests) > 1 else parallel_map
    return iter(spread(lambda request: run_request(request, shared), requests))
