"""Blocks as views of a matrix in memory."""

from typing import Any

from scipy import sparse

from .._blocks import Block, as_block
from ._base import Pass, Request, Results, grid, run_on_threads


class MemorySource:
    def __init__(self, X: Any) -> None:
        self._whole = as_block(X)
        if sparse.issparse(X):
            self.row_edges, self.column_edges = grid(X.shape, X.indptr, X.format == "csr")
            self.n_bytes = X.data.nbytes + X.indices.nbytes
        else:
            self.row_edges, self.column_edges = grid(X.shape, None)
            self.n_bytes = X.nbytes

    def run(self, job: Pass) -> Results:
        return run_on_threads(job, self._load)

    def _load(self, request: Request) -> Block:
        block = self._whole.window(request.rows, request.columns)
        return block.take(request.kept_rows, request.kept_columns)
