"""Blocks from the chunks of a dask array."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from dask.array import Array
from dask.delayed import Delayed, delayed
from scipy import sparse

from spatialising._matrix.blocks import Block, as_block

from .base import Request, Source, grid
from .damage import check_indices, check_pointers
from .file import FileSource
from .stored import Stored, is_stored, stored, stored_at
from .tasks import TaskRunner

# dask does not know how full sparse chunks are. This only steers the sizes of batches.
_ASSUMED_DENSITY = 1 / 10


def open_dask_array(X: Array) -> Source:
    """An array that is just what `read_lazy` gave is read from its file.

    That takes blocks of the right size in bytes and single columns of CSC, where anndata's chunks
    are a thousand rows or columns whatever they hold.
    """
    files = dict(_files_behind(X))
    return FileSource(files[X.name]) if X.name in files else DaskSource(X, list(files.values()))


class DaskSource(Source):
    """A block is one chunk wide, and as many chunks tall as make it worth a task."""

    def __init__(self, X: Array, files: list[Stored]) -> None:
        if np.isnan(X.shape).any():
            raise ValueError("The dask array's shape is unknown. Call compute_chunk_sizes() on it.")
        self._files = files
        self._folders = [file for file in files if file.is_zarr]
        self._check_files()
        self._chunks, self.dtype = X.to_delayed(), X.dtype
        self._edges = [np.cumsum([0, *sizes]) for sizes in X.chunks]
        n, d = X.shape
        is_sparse = sparse.issparse(X._meta)
        entries_a_row = int(np.ceil(d * _ASSUMED_DENSITY)) if is_sparse else d
        self.n_bytes = n * entries_a_row * (X.dtype.itemsize + 4 * is_sparse)
        wished = grid((n, entries_a_row), None, count=24)[0]
        self.row_edges = np.unique(self._edges[0][self._edges[0].searchsorted(wished)])
        self.column_edges = np.unique(self._edges[1])

    @contextmanager
    def runner(self) -> Iterator[TaskRunner]:
        yield TaskRunner(self._load, self.n_bytes)
        self._check_files()

    def _load(self, request: Request) -> Delayed:
        rows, columns = self._edges
        j = columns.searchsorted(request.columns.stored.start, "right") - 1
        first, last = rows.searchsorted([request.rows.stored.start, request.rows.stored.stop])
        chunks = [self._chunks[i, j] for i in range(first, last) if rows[i + 1] > rows[i]]
        return delayed(partial(_as_one_block, request, self._folders))(*chunks)

    def _check_files(self) -> None:
        for file in self._files:
            file.check()


def _as_one_block(request: Request, folders: list[Stored], *chunks: Any) -> Block:
    for folder in folders:
        folder.check_reach()
    if any(map(sparse.issparse, chunks)):
        pieces = [_compressed(chunk) for chunk in chunks]
        whole = sparse.vstack(pieces, pieces[0].format) if len(pieces) > 1 else pieces[0]
    else:
        whole = np.vstack(chunks) if len(chunks) > 1 else np.asarray(chunks[0])
    shape = tuple(strip.stored.stop - strip.stored.start for strip in request)
    if whole.shape != shape:
        raise ValueError(f"chunks of shape {whole.shape} were declared as {shape}")
    return as_block(whole).take(request.rows.kept, request.columns.kept)


def _compressed(chunk: Any) -> Any:
    if getattr(chunk, "format", None) not in ("csr", "csc"):
        return sparse.csr_array(chunk)
    n_runs, run_length = chunk.shape if chunk.format == "csr" else chunk.shape[::-1]
    check_pointers(chunk.indptr, n_runs, len(chunk.indices))
    check_indices(chunk.indices[: chunk.nnz], run_length)
    return chunk


def _files_behind(X: Array) -> Iterator[tuple[str, Stored]]:
    """The layers of X's graph that read a file, with what they read.

    anndata has no public way to ask. A layer that is not recognised is simply computed by dask.
    """
    for name, layer in getattr(X.dask, "layers", {}).items():
        if name.startswith("original-") and isinstance(layer.get(name), zarr.Array):
            yield name, stored(layer[name])
        for reader, _ in getattr(layer, "indices", ()):
            if isinstance(reader, partial) and _is_anndatas(reader):
                source, element = reader.args
                if isinstance(source, Path):
                    yield name, stored_at(source, element)
                elif is_stored(source):
                    yield name, stored(source)


def _is_anndatas(reader: partial[Any]) -> bool:
    origin = [getattr(reader.func, part, "") for part in ("__module__", "__name__")]
    is_known = origin == ["anndata._io.specs.lazy_methods", "make_dask_chunk"]
    return is_known and len(reader.args) == 2 and not reader.keywords
