"""Telling a damaged file from a sound one.

HDF5 reads zeros past the end of a file, and zarr reads zeros for a missing chunk. Either would give
a wrong result in silence, and an index out of range would crash the kernels.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np
import zarr

from spatialising._matrix.blocks import unsigned


class UnreadableError(OSError):
    """X could not be read."""


@contextmanager
def reading(where: str) -> Iterator[None]:
    """Give the many errors of codecs and stores one form, which names the file."""
    try:
        yield
    except (UnreadableError, MemoryError):
        raise
    except Exception as error:
        raise UnreadableError(
            f"Could not read the expression from {where}. A file may be truncated, damaged or out "
            f"of reach. ({type(error).__name__}: {error})"
        ) from error


def check_present(element: Any) -> None:
    """Refuse zarr whose folder was removed, or is not there on the machine of this worker."""
    store = getattr(element, "store", None)
    if isinstance(store, zarr.storage.LocalStore) and not (store.root / element.path).is_dir():
        raise FileNotFoundError(f"there is no folder {(store.root / element.path).resolve()}")


def check_complete(element: Any) -> None:
    """Refuse an HDF5 file that was cut short, or a sparse matrix in zarr that lacks chunks."""
    if isinstance(element, h5py.HLObject) and element.file.driver == "sec2":
        file = element.file.id
        found, expected = os.fstat(file.get_vfd_handle()).st_size, file.get_filesize()
        if found < expected and element.file.mode == "r":  # a writer may not have flushed yet
            raise OSError(f"the file has {found} of its {expected} bytes")
    if isinstance(element, zarr.Group) and isinstance(element.store, zarr.storage.LocalStore):
        for name in "data", "indices", "indptr":
            array: Any = element[name]
            if array.nchunks_initialized < array.nchunks and not _may_be_zeros(element, name):
                raise OSError(
                    f"chunks of {array.path} are missing. If they held only zeros, call "
                    "eliminate_zeros() on the matrix before writing it"
                )


def _may_be_zeros(group: Any, name: str) -> bool:
    """Whether a sound matrix could explain missing chunks: zarr leaves out those of zeros."""
    shape, n_entries = group.attrs["shape"], group["data"].size
    if name == "indptr":  # the first rows may be empty
        lengths = np.diff(group[name][...].astype(np.int64))
        return lengths.sum() == n_entries and ((lengths >= 0) & (lengths <= max(shape))).all()
    return min(*shape, n_entries) <= 1


def check_pointers(pointers: np.ndarray, n_runs: int, n_entries: int) -> None:
    ends_well = len(pointers) == n_runs + 1 and pointers[0] == 0 and pointers[-1] <= n_entries
    if not ends_well or (np.diff(pointers) < 0).any() or (n_entries and not pointers[-1]):
        raise ValueError(f"indptr does not describe {n_entries} stored entries")


def check_indices(indices: np.ndarray, run_length: int) -> None:
    if len(indices) and unsigned(indices).max() >= run_length:
        raise ValueError("indices point outside the matrix")
