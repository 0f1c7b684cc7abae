"""Fixtures for all tests. Those named `tool`, `fitter` and `follow_up` run once a function."""

import os
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from tools import SELECT, TOOLS, snapshot, tissue

import spatialising as sp

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    phases=[Phase.explicit, Phase.generate],  # shrinking a failure takes minutes of fits
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_generate_tests(metafunc):
    """`@pytest.mark.needs("layer")` leaves out the functions that lack that option."""
    needs = [name for mark in metafunc.definition.iter_markers("needs") for name in mark.args]
    for name, kinds in {"tool": (True, False), "fitter": (False,), "follow_up": (True,)}.items():
        if name in metafunc.fixturenames:
            chosen = [tool for tool in TOOLS if tool.is_follow_up in kinds and tool.takes(*needs)]
            metafunc.parametrize(name, chosen, ids=lambda tool: tool.name)


def pytest_addoption(parser):
    parser.addoption("--every-form", action="store_true", help="every input form on every function")


def pytest_collection_modifyitems(config, items):
    """Deal the forms of one kind of input among the functions, which all share one reader.

    Every function meets each kind, and `ising_select` meets each form.
    """
    if config.getoption("--every-form"):
        return
    kinds = defaultdict(lambda: defaultdict(list))
    for item in items:
        tool = item.callspec.params.get("tool") if hasattr(item, "callspec") else None
        if tool not in (None, SELECT):
            kinds[item.path, item.originalname][tool.name].append(item)
    spare = set()
    for by_tool in kinds.values():
        for turn, forms in enumerate(by_tool.values()):
            step = min(len(forms), len(by_tool))
            spare |= set(forms) - set(forms[turn % step :: step])
    config.hook.pytest_deselected(items=list(spare))
    items[:] = [item for item in items if item not in spare]


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*options): only for functions with these options")
    # anndata 0.12 says this at every write_zarr.
    config.addinivalue_line("filterwarnings", "ignore:Writing zarr v2 data:UserWarning")


@pytest.fixture
def adata():
    return tissue()


@pytest.fixture(scope="session")
def _selected():
    return sp.tl.ising_select(tissue(), "domain", copy=True)


@pytest.fixture
def selected(_selected):
    """`adata` after the default selection."""
    return _selected.copy()


@pytest.fixture(scope="session")
def _clean_outcomes():
    return {}


@pytest.fixture
def clean(tool, _clean_outcomes):
    """What `tool` gives on the untouched `adata`."""
    if tool.name not in _clean_outcomes:
        _clean_outcomes[tool.name] = tool(tissue())
    return _clean_outcomes[tool.name]


@pytest.fixture
def refuses(fitter, monkeypatch):
    """Check that `fitter` refuses before any fitting, says why, and changes nothing."""

    def check(adata, match, *arguments, **options):
        before = snapshot(adata)
        with monkeypatch.context() as patch:
            patch.setattr("spatialising._matrix.ColumnStore.__init__", _must_not_fit)
            with pytest.raises((ValueError, KeyError, TypeError), match=match):
                fitter(adata, *arguments, **options)
        assert snapshot(adata) == before

    return check


def _must_not_fit(*arguments, **options):
    pytest.fail("The fit began.")


@pytest.fixture
def scanpy_log(tmp_path):
    """A function that returns what has been written to scanpy's log."""
    import scanpy as sc

    verbosity, logfile = sc.settings.verbosity, sc.settings.logfile
    with (tmp_path / "log.txt").open("w", encoding="utf-8") as file:
        sc.settings.logfile, sc.settings.verbosity = file, "warning"
        yield lambda: (tmp_path / "log.txt").read_text(encoding="utf-8")
        sc.settings.logfile, sc.settings.verbosity = logfile, verbosity


@pytest.fixture(scope="session")
def real_data():
    if "SPATIALISING_DATA" not in os.environ:
        pytest.skip("SPATIALISING_DATA names no folder of real data")
    return Path(os.environ["SPATIALISING_DATA"])
