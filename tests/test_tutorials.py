import json
import os
import re
import runpy
from pathlib import Path

import pytest

TUTORIALS = Path(__file__).parents[1] / "tutorials"
each_notebook = pytest.mark.parametrize(
    "path", sorted(TUTORIALS.glob("*.ipynb")), ids=lambda path: path.stem
)


def test_the_quickstart_finds_every_marker(capsys):
    adata = runpy.run_path(str(TUTORIALS / "quickstart.py"))["adata"]
    markers = adata.var_names[adata.var["kind"] == "marker"]
    assert set(markers) <= set(capsys.readouterr().out.split())


@each_notebook
def test_is_stored_small_with_its_outputs_and_no_local_path(path):
    assert path.stat().st_size < 1_500_000
    cells = [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell["outputs"]]
    pictures = [output.get("data", {}).pop("image/png", None) for output in outputs]
    assert any(pictures)
    assert not re.findall(r"(?<![\w<])/\w+/[\w./]+", json.dumps(outputs))


@each_notebook
def test_runs(path):
    pytest.importorskip("nbclient")
    pytest.importorskip("ipykernel")
    folder = os.environ.get("SPATIALISING_DATA")
    for name in set(re.findall(r"\w+\.h5ad", path.read_text(encoding="utf-8"))):
        if not (folder and Path(folder, name).exists()):
            pytest.skip(f"SPATIALISING_DATA names no folder with {name}")
    runpy.run_path(str(TUTORIALS / "execute.py"))["execute"](path)
