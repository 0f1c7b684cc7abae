"""Every way in which X can lie outside memory, each made from an object in memory."""

import warnings

import anndata as ad
import dask.array as da
import numpy as np
from scipy import sparse
from tools import TOOLS

LAYOUTS = {"dense": np.asarray, "csr": sparse.csr_matrix, "csc": sparse.csc_matrix}
FILES = [f"{how}-{layout}" for how in ("backed", "lazy_h5ad", "lazy_zarr") for layout in LAYOUTS]
CHUNKED = [f"{how}-{layout}" for how in ("rows", "columns", "both") for layout in LAYOUTS]
STORAGES = FILES + CHUNKED


def dense(X):
    return X.toarray() if sparse.issparse(X) else X


def chunked(X, how, layout):
    """X in dask, in chunks of uneven sizes."""
    n, d = X.shape
    chunks = (-1 if how == "columns" else n // 7 + 1, -1 if how == "rows" else d // 3 + 1)
    convert = LAYOUTS[layout]
    array = da.from_array(dense(X), chunks)
    return array.map_blocks(convert, meta=convert(np.zeros((0, 0), X.dtype)))


def write(adata, path, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # anndata announces changes to its zarr defaults
        (adata.write_zarr if path.suffix == ".zarr" else adata.write_h5ad)(path, **options)
    return path


def read_lazy(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ad.experimental.read_lazy(path)


def stored(adata, storage, folder):
    """A copy of `adata` whose X is held as `storage` says."""
    how, layout = storage.split("-")
    adata = adata.copy()
    if storage in CHUNKED:
        adata.X = chunked(adata.X, how, layout)
        return adata
    adata.X = LAYOUTS[layout](dense(adata.X))
    path = write(adata, folder / f"{storage}.{'zarr' if how == 'lazy_zarr' else 'h5ad'}")
    return ad.read_h5ad(path, backed="r") if how == "backed" else read_lazy(path)


def run_every_tool(adata):
    """The outcome of each function of `sp.tl`, all following one selection."""
    outcomes = {}
    for tool in TOOLS:
        if tool.is_follow_up:
            tool.function(adata, **tool.arguments)
            outcomes[tool.name] = tool.outcome(adata)
        else:
            outcomes[tool.name] = tool(adata)
    return outcomes
