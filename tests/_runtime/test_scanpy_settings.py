import subprocess
import sys
from functools import partialmethod

import pytest
import scanpy as sc
from tqdm import tqdm

import spatialising as sp
from spatialising._adata import progress_bar
from spatialising._runtime import scanpy_settings as _settings


@pytest.fixture
def _long_fit(monkeypatch):
    monkeypatch.setattr(_settings, "_SECONDS_BEFORE_BAR", 0)
    monkeypatch.setattr(tqdm, "monitor_interval", 0)
    monkeypatch.setattr(tqdm, "__init__", partialmethod(tqdm.__init__, disable=False))


def test_the_log_follows_scanpys_verbosity(adata, scanpy_log):
    sp.tl.ising_select(adata, "domain")
    sc.settings.verbosity = "error"
    sp.tl.ising_select(adata, "domain", lambdas=10)
    assert scanpy_log() == ""
    sc.settings.verbosity = "info"
    sp.tl.ising_select(adata, "domain")
    row = adata.uns["ising"]["groups"].iloc[0]
    assert f"'domain_0': {row['n_selected']} genes, β = {row['beta']:.2f}" in scanpy_log()
    assert "ising_selected" not in scanpy_log()
    sc.settings.verbosity = "hint"
    sp.tl.ising_select(adata, "domain")
    assert "added var['ising_selected']" in scanpy_log()


def test_without_scanpy_only_warnings_show_and_it_stays_unimported():
    script = """
import sys, warnings
with warnings.catch_warnings(record=True):  # old zarr warns on import, whatever the filters
    from spatialising._adata import log
log("info", "quiet")
log("warning", "loud")
assert "scanpy" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (done.returncode, done.stderr.split()) == (0, [b"WARNING:", b"loud"])


def test_threads_follow_scanpys_setting_only_once_it_is_set():
    script = """
import os
os.process_cpu_count, os.sched_getaffinity = lambda: 32, lambda _: set(range(32))
from spatialising._runtime.scanpy_settings import scanpy_threads
from spatialising._runtime.threads import thread_count
def report(n_jobs=None):
    with scanpy_threads(n_jobs):
        print(thread_count())
report()
import scanpy as sc
report()
sc.settings.n_jobs = 4
report()
report(3)
"""
    alone, untouched, *chosen = subprocess.check_output([sys.executable, "-c", script]).split()
    assert (untouched, chosen) == (alone, [b"4", b"3"])


def test_a_short_wait_shows_no_bar(capsys, monkeypatch):
    monkeypatch.setattr(_settings, "_SECONDS_BEFORE_BAR", 1e6)
    with progress_bar("working") as progress:
        progress(0.5)
    assert capsys.readouterr().err == ""


@pytest.mark.usefixtures("_long_fit", "scanpy_log")  # which restores the verbosity
def test_a_long_fit_shows_a_bar_unless_scanpy_is_silent(adata, capsys):
    sp.tl.ising_select(adata, "domain")
    assert "selecting genes" in capsys.readouterr().err
    sc.settings.verbosity = "error"
    sp.tl.ising_select(adata, "domain")
    assert capsys.readouterr().err == ""


@pytest.mark.usefixtures("_long_fit")
def test_parts_of_the_work_share_the_bar(capsys):
    with progress_bar("working") as progress:
        progress.part(1, 2)(0.5)
    assert "working:  75%" in capsys.readouterr().err


@pytest.mark.usefixtures("_long_fit")
def test_the_bar_can_be_disabled_as_by_tqdm_disable(capsys, monkeypatch):
    monkeypatch.setattr(tqdm, "__init__", partialmethod(tqdm.__init__, disable=True))
    with progress_bar("working") as progress:
        progress(0.2)
        progress(0.9)
    assert capsys.readouterr().err == ""
