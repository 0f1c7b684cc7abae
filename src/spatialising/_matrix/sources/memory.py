"""Blocks as views of a matrix in memory."""

from contextlib import nullcontext
from typing import Any

from scipy import sparse

from spatialising._matrix.blocks import Block, as_block

from .base import Request, Source, grid
from .local import LocalRunner


class MemorySource(Source):
    def __init__(self, X: Any) -> None:
        self._whole, self.dtype = as_block(X), X.dtype
        self.takes_any_rows = X.format == "csr" if sparse.issparse(X) else X.flags.c_contiguous
        if sparse.issparse(X):
            self.row_edges, self.column_edges = grid(X.shape, X.indptr, X.format == "csr")
            self.n_bytes = X.data.nbytes + X.indices.nbytes
        else:
            self.row_edges, self.column_edges = grid(X.shape, None)
            self.n_bytes = X.nbytes

    def runner(self) -> nullcontext[LocalRunner]:
        return nullcontext(LocalRunner(self._load))

    def _load(self, request: Request) -> Block:
        rows, columns = request
        return self._whole.window(rows.stored, columns.stored).take(rows.kept, columns.kept)
