"""A damaged file gives an error that names it: never zeros, a crash or half a result."""

import os
import shutil

import anndata as ad
import h5py
import numpy as np
import pytest
from scipy import sparse
from storage import LAYOUTS, read_lazy, stored, write
from tools import tissue

import spatialising as sp
from spatialising._matrix import Matrix


def assert_refused(adata, match="Could not read the expression from"):
    def contents():
        return list(map(list, (adata.obs.columns, adata.var.columns, adata.obsp, adata.uns)))

    before = contents()
    with pytest.raises(OSError, match=match):
        sp.tl.ising_select(adata, "domain")
    assert contents() == before


def with_lazy_x(path, derived):
    """Only X is lazy, so that nothing else notices the damage first."""
    adata, X = tissue(), read_lazy(path).X
    adata.X = X.map_blocks(lambda chunk: chunk, meta=X._meta) if derived else X
    return adata


def written(path, layout, **options):
    adata = tissue()
    adata.X = LAYOUTS[layout](adata.X.toarray())
    return write(adata, path, **options)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("how", ["backed", "lazy", "derived"])
def test_h5ad_cut_short_after_it_was_opened(how, layout, tmp_path):
    path = written(tmp_path / "cut.h5ad", layout)
    backed = ad.read_h5ad(path, backed="r")
    adata = backed if how == "backed" else with_lazy_x(path, how == "derived")
    os.truncate(path, path.stat().st_size // 4)
    assert_refused(adata, "cut.h5ad.*truncated")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_h5ad_cut_short_between_passes(layout, tmp_path):
    path = written(tmp_path / "cut.h5ad", layout)
    matrix = Matrix(ad.read_h5ad(path, backed="r").X)
    assert matrix.moments.finite.all()
    os.truncate(path, path.stat().st_size // 4)
    with pytest.raises(OSError, match=r"cut\.h5ad.*truncated"):
        matrix.read([0])


@pytest.mark.parametrize("derived", [False, True])
@pytest.mark.parametrize("part", ["data", "indices", "indptr"])
@pytest.mark.parametrize("damage", ["halved", "emptied", "deleted"])
def test_damaged_chunk_of_sparse_zarr(damage, part, derived, tmp_path):
    path = written(tmp_path / "a.zarr", "csr")
    adata = with_lazy_x(path, derived)
    chunk = next(file for file in (path / "X" / part).rglob("0") if file.is_file())
    if damage == "deleted":
        chunk.unlink()
    else:
        os.truncate(chunk, chunk.stat().st_size // 2 if damage == "halved" else 0)
    assert_refused(adata)


def test_damaged_chunk_of_dense_zarr(tmp_path):
    path = written(tmp_path / "a.zarr", "dense")
    adata = with_lazy_x(path, derived=False)
    chunk = next(file for file in (path / "X").rglob("*0") if file.is_file())
    os.truncate(chunk, chunk.stat().st_size // 2)
    assert_refused(adata)


def test_garbled_chunk_of_compressed_h5ad(tmp_path):
    path = written(tmp_path / "a.h5ad", "csr", compression="gzip")
    with h5py.File(path, "r+") as file:
        file["X/data"].id.write_direct_chunk((0,), b"not what gzip wrote")
    assert_refused(ad.read_h5ad(path, backed="r"), r"/X in .*a\.h5ad")


@pytest.mark.parametrize("derived", [False, True])
@pytest.mark.parametrize(("part", "value"), [("indices", 10**6), ("indices", -1), ("indptr", -5)])
def test_structure_that_points_outside_the_matrix(part, value, derived, tmp_path):
    path = written(tmp_path / "a.h5ad", "csr")
    with h5py.File(path, "r+") as file:
        file["X"][part][7] = value
    assert_refused(with_lazy_x(path, derived), part)


def test_file_removed_after_it_was_opened(tmp_path):
    path = written(tmp_path / "gone.h5ad", "csr")
    adata = with_lazy_x(path, derived=False)
    path.unlink()
    assert_refused(adata, "gone.h5ad")


@pytest.mark.parametrize("derived", [False, True])
@pytest.mark.parametrize("layout", ["dense", "csr"])
def test_zarr_removed_after_it_was_opened(layout, derived, tmp_path):
    path = written(tmp_path / "gone.zarr", layout)
    adata = with_lazy_x(path, derived)
    shutil.rmtree(path)
    assert_refused(adata, "gone.zarr")


@pytest.mark.parametrize(
    ("change", "cause"), [(lambda chunk: 1 // 0, "ZeroDivision"), (lambda c: c[1:], "shape")]
)
def test_chunks_that_fail_or_are_not_as_declared(change, cause, tmp_path):
    adata = stored(tissue(), "rows-csr", tmp_path)
    adata.X = adata.X.map_blocks(change, meta=sparse.csr_matrix((0, 0), dtype=np.float32))
    assert_refused(adata, f"dask array.*{cause}")
