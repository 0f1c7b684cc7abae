"""Where blocks come from: memory, a file, or dask, whose tasks may run on a cluster."""

import sys
from typing import Any

import numpy as np
from scipy import sparse

from .base import Band, Request, Source, Strip
from .memory import MemorySource

__all__ = ["Band", "Request", "Source", "Strip", "check_file", "open_source"]


def open_source(X: Any) -> Source:
    if isinstance(X, np.ndarray) or (sparse.issparse(X) and X.format in ("csr", "csc")):
        return MemorySource(X)
    from .file import FileSource
    from .stored import is_stored, stored

    if is_stored(X):
        return FileSource(stored(X))
    if "dask.array" in sys.modules and isinstance(X, sys.modules["dask.array"].Array):
        from .dask_array import open_dask_array

        return open_dask_array(X)
    raise TypeError(
        "Expression must be a NumPy array or a CSR or CSC matrix, in memory, in an h5ad or zarr "
        f"file or in dask, not {type(X).__name__}."
    )


def check_file(file: Any) -> None:
    """Refuse an open HDF5 file that has been cut short, from which HDF5 would read zeros."""
    from .stored import stored

    stored(file).check()
