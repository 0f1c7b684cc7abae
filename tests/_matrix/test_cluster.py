"""Selection on a real cluster, whose workers are processes on this machine."""

import os
import pickle
import signal
from contextlib import suppress
from pathlib import Path

import anndata as ad
import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy import sparse
from storage import read_lazy, run_every_tool, stored, write
from tools import SELECT, TOOLS, tissue

import spatialising as sp
from spatialising._matrix import Matrix


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as c,
    ):
        yield c


@pytest.fixture(scope="module")
def expected():
    return SELECT(tissue())


def forbid_reading_here(monkeypatch):
    """Every block is made by `as_block`, and the workers have their own."""
    for module in "stored", "dask_array":
        name = f"spatialising._matrix.sources.{module}.as_block"
        monkeypatch.setattr(name, lambda _: pytest.fail("The client held a block of X."))


@pytest.mark.parametrize("storage", ["backed-csc", "lazy_h5ad-dense", "lazy_zarr-csr"])
def test_workers_make_the_passes(client, storage, expected, tmp_path, monkeypatch):
    adata = stored(tissue(), storage, tmp_path)
    forbid_reading_here(monkeypatch)
    SELECT.assert_same(SELECT(adata), expected)


def test_x_persisted_on_the_workers(client, expected, tmp_path, monkeypatch):
    adata = stored(tissue(), "rows-dense", tmp_path)
    adata.X = adata.X.persist()
    forbid_reading_here(monkeypatch)
    SELECT.assert_same(SELECT(adata), expected)


def test_a_file_that_workers_cannot_open_is_read_here(client, expected, tmp_path):
    path = write(tissue(), tmp_path / "a.h5ad")
    SELECT.assert_same(SELECT(ad.read_h5ad(path, backed="r+")), expected)


def test_a_large_product_comes_back_as_one_small_sum(client, tmp_path, monkeypatch):
    """The residuals exceed what dask warns of, and what goes in one wave."""
    rng = np.random.default_rng(0)
    X = sparse.random_array((30_000, 200), density=0.3, format="csr", dtype=np.float32, rng=rng)
    right = rng.normal(size=(30_000, 320)).astype(np.float32)
    matrix = Matrix(read_lazy(write(ad.AnnData(X), tmp_path / "a.h5ad")).X)
    gather, received = Client.gather, []

    def noting(*arguments, **options):
        received.append(gather(*arguments, **options))
        return received[-1]

    monkeypatch.setattr(Client, "gather", noting)
    product = matrix.transpose_dot(lambda rows: np.hsplit(right[rows], 40), 320, np.float32)
    np.testing.assert_allclose(product, right.T @ X, atol=0.01)
    assert product.nbytes <= len(pickle.dumps(received)) < X.data.nbytes / 3


def test_a_damaged_file_is_reported_from_the_workers(client, tmp_path):
    adata = stored(tissue(), "lazy_zarr-csr", tmp_path)
    chunk = next(file for file in tmp_path.glob("*/X/data/**/*") if file.name == "0")
    os.truncate(chunk, 20)
    with pytest.raises(OSError, match=r"Could not read the expression from .*\.zarr/X"):
        sp.tl.ising_select(adata, "domain")
    assert "ising" not in adata.uns


@pytest.mark.parametrize("layout", ["dense", "csr"])
def test_zarr_that_the_workers_do_not_see_is_not_read_as_zeros(
    client, layout, tmp_path, monkeypatch
):
    """A relative path leads nowhere for them, as any path does without a shared file system."""
    monkeypatch.chdir(tmp_path)
    adata = tissue()
    adata.X = stored(adata, f"lazy_zarr-{layout}", Path()).X
    with pytest.raises(OSError, match=r"there is no folder .*\.zarr/X"):
        sp.tl.ising_select(adata, "domain")


def test_every_tool(client, tmp_path, monkeypatch):
    expected, adata = run_every_tool(tissue()), stored(tissue(), "lazy_h5ad-csr", tmp_path)
    forbid_reading_here(monkeypatch)
    found = run_every_tool(adata)
    for tool in TOOLS:
        tool.assert_same(found[tool.name], expected[tool.name])


def test_losing_a_worker_in_the_middle_of_a_product(client, tmp_path, monkeypatch):
    adata, trigger = stored(tissue(), "both-csr", tmp_path), tmp_path / "trigger"
    undisturbed, workers = SELECT(adata), set(client.run(os.getpid).values())

    def end_this_worker_once(chunk):
        assert os.getpid() in workers or not trigger.exists()
        with suppress(FileNotFoundError):
            trigger.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return chunk

    transpose_dot, calls = Matrix.transpose_dot, []

    def armed(*arguments):
        calls.append(None)
        if len(calls) == 1:
            trigger.touch()
        return transpose_dot(*arguments)

    monkeypatch.setattr(Matrix, "transpose_dot", armed)
    adata.X = adata.X.map_blocks(end_this_worker_once, meta=adata.X._meta)
    assert SELECT(adata) == undisturbed
    client.wait_for_workers(2)
    assert len(workers - set(client.run(os.getpid).values())) == 1
