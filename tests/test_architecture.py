import ast
import re
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import spatialising

ROOT = Path(spatialising.__file__).parent
FOUNDATION = {"_runtime"}
MAY_IMPORT = {
    "tl": {"_adata", "model", "_tissue", "_matrix"},
    "pl": {"get", "_adata"},
    "get": {"_adata", "model"},
    "sim": {"model", "_tissue"},
    "_adata": {"model", "_tissue", "_matrix"},
    "model": {"_solver", "_tissue", "_matrix"},
    "_tissue": set(),
    "_solver": {"_matrix"},
    "_matrix": set(),
}


def imports(layer):
    """The full names of all that a layer imports."""
    for path in [*ROOT.glob(f"{layer}.py"), *ROOT.glob(f"{layer}/**/*.py")]:
        package = ".".join(path.parent.relative_to(ROOT.parent).parts)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from ([*module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_run_one_way(layer):
    used = {name[1] for name in imports(layer) if name[0] == "spatialising"}
    assert used
    assert used <= MAY_IMPORT[layer] | FOUNDATION | {layer}


@pytest.mark.parametrize("layer", ["model", "_solver", "_tissue"])
def test_the_statistics_know_nothing_of_anndata(layer):
    assert not {name[0] for name in imports(layer)} & {"anndata", "spatialdata", "squidpy"}


def test_the_statistics_know_nothing_of_simd_lanes():
    assert not [name for name in imports("model") if "lanes" in name]


def test_the_page_shows_the_folders_that_exist():
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text(encoding="utf-8")
    tree = page.split("```")[1].removeprefix("text\nsrc/")
    folders = [path.parent.name for path in ROOT.rglob("__init__.py")]
    assert sorted(re.findall(r"(\w+)/", tree)) == sorted(folders)


def test_slow_libraries_are_imported_only_when_needed():
    code = "import sys, spatialising as sp; sp.tl.ising_select, sp.get.markers; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "spatialising.get" in loaded
    assert not set(loaded) & {"scanpy", "squidpy", "spatialdata", "matplotlib", "sklearn"}
