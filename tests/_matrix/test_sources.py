"""Whatever holds X, a `Matrix` gives what NumPy gives on the dense array."""

import anndata as ad
import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from scipy import sparse
from storage import FILES, LAYOUTS, STORAGES, chunked, read_lazy, stored, write

from spatialising._matrix import ColumnStore, Matrix
from spatialising._runtime.threads import threads


@pytest.fixture(scope="module")
def X():
    """Large enough for several blocks, with empty rows and columns."""
    rng = np.random.default_rng(0)
    values = rng.random((2500, 640), np.float32)
    values[values < 0.5] = 0
    values[:3] = values[-2:] = values[:, :2] = values[:, -1:] = 0
    return values


def assert_acts_as(matrix, expected):
    rng = np.random.default_rng(1)
    right = rng.normal(size=(len(expected), 24)).astype(np.float32)
    product = matrix.transpose_dot(lambda rows: np.hsplit(right[rows], 3), 24, np.float32)
    np.testing.assert_allclose(product, right.T.astype(float) @ expected, atol=2e-3, rtol=1e-4)
    np.testing.assert_allclose(matrix.moments.mean, expected.mean(0, float), atol=1e-9)
    np.testing.assert_allclose(matrix.moments.sd, expected.std(0, float), atol=1e-9)
    np.testing.assert_array_equal(matrix.moments.n_entries, np.count_nonzero(expected, axis=0))
    columns = rng.integers(expected.shape[1], size=9)
    np.testing.assert_array_equal(matrix.read(columns).toarray(), expected[:, columns])


@pytest.mark.parametrize("storage", STORAGES)
def test_every_storage_whole_and_in_part(X, storage, tmp_path):
    adata = stored(ad.AnnData(X), storage, tmp_path)
    rows, columns = np.r_[0:5, 700:1000:3, 2300:2500], np.r_[0:9, 100:150:7, 600:640]
    with threads(2):
        assert_acts_as(Matrix(adata.X), X)
        assert_acts_as(Matrix(adata.X, rows, columns), X[rows][:, columns])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_compressed_files_of_integers(X, layout, tmp_path):
    counts = (9 * X).astype(np.int16)
    path = write(ad.AnnData(LAYOUTS[layout](counts)), tmp_path / "a.h5ad", compression="lzf")
    assert_acts_as(Matrix(ad.read_h5ad(path, backed="r").X), counts)


@pytest.mark.parametrize("storage", FILES[:3] + FILES[-3:])
@pytest.mark.parametrize("values", [np.zeros((4, 3)), np.ones((4, 1)), np.ones((1, 3))])
def test_files_with_next_to_nothing(values, storage, tmp_path):
    assert_acts_as(Matrix(stored(ad.AnnData(values), storage, tmp_path).X), values)


def test_zarr_opened_directly(X, tmp_path):
    assert_acts_as(Matrix(zarr.create_array(tmp_path / "d", data=X, chunks=(700, 90))), X)
    path = write(ad.AnnData(sparse.csc_matrix(X)), tmp_path / "a.zarr")
    assert_acts_as(Matrix(ad.io.sparse_dataset(zarr.open_group(path)["X"])), X)


@pytest.mark.parametrize("storage", ["lazy_h5ad-csr", "lazy_zarr-csc", "lazy_h5ad-dense"])
def test_what_is_done_to_a_lazy_array_is_not_skipped(X, storage, tmp_path):
    lazy = stored(ad.AnnData(X), storage, tmp_path).X
    assert_acts_as(Matrix(lazy.map_blocks(lambda chunk: 2 * chunk, meta=lazy._meta)), 2 * X)
    assert_acts_as(Matrix(lazy[100:2000, 5:]), X[100:2000, 5:])


def test_chunks_that_are_empty_or_of_mixed_formats(X):
    kinds = [sparse.coo_array, sparse.csc_array, np.asarray, sparse.csr_matrix]

    def convert(chunk, block_id):
        return kinds[sum(block_id) % 4](chunk)

    array = da.from_array(X, ((0, 100, 100, 0, 100, 2200, 0), (600, 0, 40)))
    assert_acts_as(Matrix(array.map_blocks(convert, meta=sparse.csr_array(X[:0, :0]))), X)


def test_a_scheduler_that_shares_no_memory_gets_its_arguments_in_waves(X):
    calls, right = [], np.random.default_rng(0).normal(size=(len(X), 1600)).astype(np.float32)

    def scheduler(graph, keys, **options):
        calls.append(keys)
        return dask.get(graph, keys)

    with dask.config.set(scheduler=scheduler):
        matrix = Matrix(chunked(X, "both", "dense"))
        product = matrix.transpose_dot(lambda rows: np.hsplit(right[rows], 200), 1600, np.float32)
    assert len(calls) > 1
    np.testing.assert_allclose(product, right.T @ X, atol=2e-3)


def test_only_the_chunks_of_the_genes_wanted_are_computed(X):
    computed = set()

    def note(chunk, block_id):
        computed.add(block_id[1])
        return chunk

    array = da.from_array(X, (500, 64)).map_blocks(note, meta=X[:0, :0])
    np.testing.assert_array_equal(Matrix(array).read([70, 600]).toarray(), X[:, [70, 600]])
    assert computed == {1, 9}


@pytest.mark.parametrize("storage", ["backed-csc", "lazy_h5ad-csc"])
def test_only_the_genes_wanted_are_read_from_csc(X, storage, tmp_path, monkeypatch):
    matrix, sizes = Matrix(stored(ad.AnnData(X), storage, tmp_path).X), []
    read = h5py.Dataset.__getitem__
    monkeypatch.setattr(
        h5py.Dataset, "__getitem__", lambda *call: (sizes.append(read(*call).size), read(*call))[1]
    )
    np.testing.assert_array_equal(matrix.read([7, 90, 400]).toarray(), X[:, [7, 90, 400]])
    assert sum(sizes) == 2 * np.count_nonzero(X[:, [7, 90, 400]])


@pytest.mark.parametrize("is_lazy", [False, True])
def test_entries_beyond_two_to_the_31(X, is_lazy, tmp_path):
    """Full rows come first. They are never written, so that the file stays small."""
    tail, (n, d) = sparse.csr_array(X), X.shape
    n_full = 2**31 // d - 500
    start = n_full * d
    assert start < 2**31 < start + tail.nnz
    with h5py.File(tmp_path / "X.h5", "w") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0"})
        group.attrs["shape"] = n_full + n, d
        group["indptr"] = np.r_[0:start:d, start + tail.indptr.astype(np.int64)]
        for name, values in {"data": tail.data, "indices": tail.indices}.items():
            array = group.create_dataset(name, (start + tail.nnz,), values.dtype, chunks=(2**18,))
            array[start:] = values
    with h5py.File(tmp_path / "X.h5") as file:
        big = (ad.experimental.read_elem_lazy if is_lazy else ad.io.sparse_dataset)(file["X"])
        assert_acts_as(Matrix(big, rows=n_full + np.arange(n)), X)


def test_a_lazy_array_does_not_need_its_file_to_stay_open(X, tmp_path):
    adata = read_lazy(write(ad.AnnData(sparse.csr_matrix(X)), tmp_path / "a.h5ad"))
    adata.file.close()
    assert_acts_as(Matrix(adata.X), X)


def test_an_array_that_differs_each_time_it_is_computed_is_refused(X):
    rng = np.random.default_rng(0)

    def thinned(chunk):
        return chunk * (rng.random(chunk.shape) < 0.5)

    store = ColumnStore(Matrix(da.from_array(X, 500).map_blocks(thinned, meta=X[:0, :0])))
    with pytest.raises(ValueError, match="changed while"):
        store.fetch(np.arange(5, 20))


def test_what_is_no_matrix_is_refused(X):
    with pytest.raises(TypeError, match="not lil_array"):
        Matrix(sparse.lil_array((3, 3)))
    array = da.from_array(X, 500)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        Matrix(array[array[:, 5] > 0])
