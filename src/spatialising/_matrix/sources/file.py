"""Blocks read from an HDF5 or zarr file, here or on the workers of a cluster."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from spatialising._matrix.blocks import Block

from .base import FEWEST_ENTRIES, MOST_ENTRIES, Request, Runner, Source, grid
from .damage import check_pointers
from .local import LocalRunner
from .stored import Stored, decoded_together, read_dense, read_sparse

# Each thread holds a block and its temporaries, so a file is cut finer than a matrix in memory.
_N_BLOCKS = 128
_ENTRIES_A_SUM = 16  # a block of rows adds to a sum for every column
_CHUNKS_A_BLOCK = 12  # it shares the last with the next block, which decodes that again


class FileSource(Source):
    def __init__(self, matrix: Stored) -> None:
        self._matrix, self._pointers = matrix, None
        matrix.check()
        with matrix.element() as element:
            if hasattr(element, "shape"):
                self.row_edges, self.column_edges = grid(element.shape, None, count=_N_BLOCKS)
                self.n_bytes, self.dtype = element.size * element.dtype.itemsize, element.dtype
                if element.chunks:  # a chunk that two blocks share would be decoded twice
                    inner = self.row_edges[:-1] // element.chunks[0] * element.chunks[0]
                    self.row_edges = np.union1d(inner, self.row_edges[-1:])
                return
            attributes, arrays = element.attrs, (element["data"], element["indices"])
            kind = attributes.get("encoding-type") or attributes["h5sparse_format"]
            n, d = map(int, attributes.get("shape", attributes.get("h5sparse_shape")))
            self._by_rows = "csr" in str(kind)
            self._pointers = element["indptr"][...].astype(np.int64)
            n_entries = min(array.size for array in arrays)
            check_pointers(self._pointers, n if self._by_rows else d, n_entries)
            self.n_bytes = n_entries * sum(array.dtype.itemsize for array in arrays)
            self.dtype = arrays[0].dtype  # asking anndata would keep HDF5's chunk cache alive
            chunk = decoded_together(arrays[0])
        worthwhile = max(_CHUNKS_A_BLOCK * chunk, _ENTRIES_A_SUM * d * self._by_rows)
        at_least = max(FEWEST_ENTRIES, min(worthwhile, MOST_ENTRIES), chunk)
        edges = grid((n, d), self._pointers, self._by_rows, _N_BLOCKS, at_least)
        self.row_edges, self.column_edges = edges

    @contextmanager
    def runner(self) -> Iterator[Runner]:
        if _has_cluster() and (portable := self._matrix.portable()):
            from dask import delayed

            from .tasks import TaskRunner

            yield TaskRunner(lambda r: delayed(self._reader(portable, r))(), self.n_bytes)
        else:
            yield LocalRunner(lambda request: self._reader(self._matrix, request)())
        self._matrix.check()

    def _reader(self, matrix: Stored, request: Request) -> Callable[[], Block]:
        if self._pointers is None:
            return partial(read_dense, matrix, request)
        runs = (request.rows if self._by_rows else request.columns).stored
        pointers = self._pointers[runs.start : runs.stop + 1]
        return partial(read_sparse, matrix, self._by_rows, pointers, request)


def _has_cluster() -> bool:
    if "distributed" not in sys.modules:  # then there is no client, and dask may not be installed
        return False
    from .tasks import has_cluster

    return has_cluster()
