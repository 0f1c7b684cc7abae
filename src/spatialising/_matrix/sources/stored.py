"""A matrix in an HDF5 or zarr file, and how to read no more of it than a request needs."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import zarr
from scipy import sparse

from spatialising._matrix.blocks import Block, Indices, as_block, float_type

from .base import Request
from .damage import check_complete, check_indices, check_present, reading

# Reading this many entries costs about as much as starting another read.
_ENTRIES_A_READ = 2**14


@dataclass(frozen=True)
class Stored:
    """Where a matrix lies: a dense array, or a group with `data`, `indices` and `indptr`."""

    open: Callable[[], AbstractContextManager[Any]]
    name: str  # for messages
    is_zarr: bool = False

    @contextmanager
    def element(self) -> Iterator[Any]:
        with reading(self.name), self.open() as element:
            check_present(element)
            yield element

    def check(self) -> None:
        with self.element() as element:
            check_complete(element)

    def check_reach(self) -> None:
        """The part of `check` that is cheap enough for every task."""
        with self.element():
            pass

    def portable(self) -> "Stored | None":
        """The same matrix as another process can open it, if one can."""
        if self.is_zarr:
            return self
        with self.element() as element:
            file, path = element.file, Path(element.file.filename).resolve()
            # A writer locks others out, and the path may no longer lead to the open file.
            if file.mode != "r" or file.driver != "sec2" or not _is_at(file, path):
                return None
            return replace(self, open=partial(_open_hdf5, path, element.name))


def is_stored(X: Any) -> bool:
    """Whether X is an array in a file, or one of anndata's handles on a sparse matrix there."""
    is_dense = isinstance(X, h5py.Dataset | zarr.Array)
    return is_dense or isinstance(getattr(X, "group", None), h5py.Group | zarr.Group)


def stored(X: Any) -> Stored:
    """A matrix that is open already."""
    element = getattr(X, "group", X)
    with reading("its file"):
        is_hdf5 = isinstance(element, h5py.HLObject)
        name = f"{element.name} in {element.file.filename}" if is_hdf5 else str(element.store_path)
    return Stored(partial(nullcontext, element), name, not is_hdf5)


def stored_at(path: Path, name: str) -> Stored:
    """A matrix in an HDF5 file, which is opened for each read."""
    return Stored(partial(_open_hdf5, path, name), f"{name} in {path}")


def read_dense(matrix: Stored, request: Request) -> Block:
    with matrix.element() as array:
        width = array.shape[1]
        wanted = np.arange(width) if request.columns.kept is None else request.columns.kept
        gap = array.chunks[1] if array.chunks else _ENTRIES_A_READ
        stretches, kept = _stretches(np.arange(width + 1), wanted, gap)
        values = _joined([array[request.rows.stored, start:stop] for start, stop in stretches])
    return as_block(values).take(request.rows.kept, kept)


def read_sparse(matrix: Stored, by_rows: bool, pointers: np.ndarray, request: Request) -> Block:
    """`pointers` are those of the request's runs, and count from the start of the matrix."""
    kept = [strip.kept for strip in request]
    across, along = (0, 1) if by_rows else (1, 0)
    shape = [strip.stored.stop - strip.stored.start for strip in request]
    wanted = kept[across]
    wanted = np.arange(shape[across]) if wanted is None else wanted
    with matrix.element() as group:
        arrays = _uncached(group, "data"), _uncached(group, "indices")
        gap = max(_ENTRIES_A_READ, decoded_together(arrays[0]))
        stretches, kept[across] = _stretches(pointers, wanted, gap)
        entries = [slice(int(pointers[start]), int(pointers[stop])) for start, stop in stretches]
        values, indices = (_joined([array[part] for part in entries]) for array in arrays)
        lengths = _joined([np.diff(pointers[start : stop + 1]) for start, stop in stretches])
        shape[across] = len(lengths)
        index_type = sparse.get_index_dtype([indices], max(len(values), *shape))
        indices = indices.astype(index_type, copy=False)
        check_indices(indices, shape[along])
        values = values.astype(float_type(values.dtype), copy=False)
        parts = values, indices, np.append(0, lengths.cumsum()).astype(index_type)
        block = (sparse.csr_array if by_rows else sparse.csc_array)(parts, shape=tuple(shape))
    return as_block(block).take(*kept)


def decoded_together(array: Any) -> int:
    """How many entries of a one-dimensional array must be read to get at one."""
    is_plain = isinstance(array, h5py.Dataset) and array.compression is None
    return 1 if is_plain else array.chunks[0]


def _uncached(group: Any, name: str) -> Any:
    """HDF5's cache of chunks would only hold a second copy of the block."""
    if not isinstance(group, h5py.Group):
        return group[name]
    access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
    access.set_chunk_cache(0, 0, 1.0)
    return h5py.Dataset(h5py.h5d.open(group.id, name.encode(), access))


def _stretches(pointers: np.ndarray, wanted: np.ndarray, gap: int) -> tuple[list[Any], Indices]:
    """Stretches of runs that hold the `wanted` ones, and where those lie once they are joined.

    Run i holds the entries from ``pointers[i]`` on. A skip of under `gap` entries does not pay.
    """
    breaks = np.flatnonzero(pointers[wanted[1:]] - pointers[wanted[:-1] + 1] >= gap)
    starts, stops = wanted[np.append(0, breaks + 1)], wanted[np.append(breaks, -1)] + 1
    stretches = list(zip(starts.tolist(), stops.tolist(), strict=True))
    held = np.concatenate([np.arange(*stretch) for stretch in stretches])
    return stretches, None if len(held) == len(wanted) else held.searchsorted(wanted)


def _joined(pieces: list[np.ndarray]) -> np.ndarray:
    return np.hstack(pieces) if len(pieces) > 1 else pieces[0]


def _is_at(file: h5py.File, path: Path) -> bool:
    return path.exists() and os.path.samestat(path.stat(), os.fstat(file.id.get_vfd_handle()))


@contextmanager
def _open_hdf5(path: Path, name: str) -> Iterator[Any]:
    with h5py.File(path, "r") as file:
        yield file[name]
