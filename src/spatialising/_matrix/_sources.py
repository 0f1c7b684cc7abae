"""Where blocks come from. A source cuts X into a grid and runs a function on chosen blocks."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from scipy import sparse

from spatialising._threads import parallel_map, parallel_stream

from ._blocks import Indices, as_block

R = TypeVar("R")


class Request(NamedTuple):
    """One block of the grid, and which of its rows and columns are wanted."""

    rows: slice
    columns: slice
    kept_rows: Indices
    kept_columns: Indices
    arguments: Callable[[], tuple[Any, ...]] = tuple  # made late, since they can be large


class Source(Protocol):
    row_edges: np.ndarray
    column_edges: np.ndarray
    n_bytes: int
    in_memory: bool

    def map(self, function: Callable[..., R], requests: Sequence[Request]) -> Iterator[R]:
        """``function(block, *arguments)`` for each request, in order."""


def open_source(X: Any) -> Source:
    if isinstance(X, np.ndarray) or (sparse.issparse(X) and X.format in ("csr", "csc")):
        return MemorySource(X)
    raise TypeError(
        f"Expression must be a NumPy array or a CSR or CSC matrix, not {type(X).__name__}."
    )


def grid(
    shape: tuple[int, int], pointers: np.ndarray | None, by_rows: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Row and column edges of blocks of whole runs, each with about as many stored entries."""
    n_runs, run_length = shape if by_rows else shape[::-1]
    if pointers is None:
        pointers = np.arange(n_runs + 1) * run_length
    total = int(pointers[-1])
    # Enough blocks to share among threads and keep temporaries small, yet worth a task each.
    size = np.clip(total // 12, 2**18, 2**22)
    inner = np.searchsorted(pointers, np.arange(size, total - size // 2, size))
    edges = np.unique([0, *inner, n_runs]), np.array([0, run_length])
    return edges if by_rows else edges[::-1]


class MemorySource:
    in_memory = True

    def __init__(self, X: Any) -> None:
        self._whole = as_block(X)
        if sparse.issparse(X):
            self.row_edges, self.column_edges = grid(X.shape, X.indptr, X.format == "csr")
            self.n_bytes = X.data.nbytes + X.indices.nbytes
        else:
            self.row_edges, self.column_edges = grid(X.shape, None)
            self.n_bytes = X.nbytes

    def map(self, function: Callable[..., R], requests: Sequence[Request]) -> Iterator[R]:
        def run(request: Request) -> R:
            block = self._whole.window(request.rows, request.columns)
            block = block.take(request.kept_rows, request.kept_columns)
            return function(block, *request.arguments())

        return iter((parallel_stream if len(requests) > 1 else parallel_map)(run, requests))
