"""Calls from threads and forked workers, under Ctrl-C, and with nowhere to write."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from threadpoolctl import threadpool_info
from tools import snapshot, tissue

import spatialising as sp
from spatialising._runtime import threads as _threads


def test_two_threads_get_what_one_gets(tool, clean):
    limits = [pool["num_threads"] for pool in threadpool_info()]
    with ThreadPoolExecutor(2) as pool:
        for outcome in pool.map(tool, [tissue(), tissue()]):
            tool.assert_same(outcome, clean)
    assert [pool["num_threads"] for pool in threadpool_info()] == limits


def test_two_threads_can_share_one_object(adata):
    def select(k):
        sp.tl.ising_select(adata, "domain", k, key_added=f"k{k}", n_jobs=2)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(select, (1, 6)))
    for k in (1, 6):
        alone = sp.tl.ising_select(tissue(), "domain", k, copy=True)
        assert list(adata.var[f"k{k}_coef"]) == pytest.approx(list(alone.var["ising_coef"]))


@pytest.mark.skipif(sys.platform != "linux", reason="fork is unsafe or absent elsewhere")
def test_a_forked_worker_gets_what_its_parent_gets(tool, adata, clean):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)  # others' threads
        with multiprocessing.get_context("fork").Pool(1) as pool:
            tool.assert_same(pool.apply_async(tool, (adata,)).get(120), clean)


def test_ctrl_c_stops_the_work_and_writes_nothing(tool, selected, monkeypatch):
    """The signal comes while the pool runs; what it had not begun must never begin."""
    before, threads_before = snapshot(selected), set(threading.enumerate())
    run, begun, once = _threads.parallel_map, [], threading.Lock()

    def work(item):
        begun.append(item)
        if once.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        threading.Event().wait(0.01)

    def read_after_long_work(*arguments, **options):
        run(work, range(1000))

    monkeypatch.setattr("spatialising._adata.read.cells.Cells.graph", read_after_long_work)
    monkeypatch.setattr("spatialising._matrix.Matrix.read", read_after_long_work)
    monkeypatch.setattr("spatialising._matrix.Matrix.sums", read_after_long_work)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs lack it
    arguments = () if tool.is_follow_up else ("domain",)
    try:
        with pytest.raises(KeyboardInterrupt):
            tool.function(selected, *arguments, n_jobs=2, **tool.arguments)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert len(begun) < 500
    assert snapshot(selected) == before
    assert not [t for t in set(threading.enumerate()) - threads_before if t.is_alive()]


def test_a_read_only_install_and_home_still_work(tmp_path):
    # A file in the place of a folder stops even root from writing there.
    package = tmp_path / "spatialising"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(sp.__file__).parent, package, ignore=ignore)
    for folder in {path.parent for path in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    before = sorted(tmp_path.rglob("*"))
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_"))}
    environment |= {"HOME": str(tmp_path / "home"), "NUMBA_OPT": "0"}
    script = f"""
import spatialising as sp
assert sp.__file__.startswith({str(package)!r})
adata = sp.sim.tissue(300, 10, n_domains=2, n_markers=1)
sp.tl.ising_select(adata, "domain")
print(sp.get.markers(adata)["domain_0"][0])
"""
    command = [sys.executable, "-W", "error", "-c", script]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["marker_0"], done.stderr
    assert sorted(tmp_path.rglob("*")) == before
