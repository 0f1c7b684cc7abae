import json
import re
import runpy
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import scanpy as sc

import spatialising as sp

TUTORIALS = Path(__file__).parents[1] / "tutorials"
each_notebook = pytest.mark.parametrize(
    "path", sorted(TUTORIALS.glob("*.ipynb")), ids=lambda path: path.stem
)


def code_cells(path):
    return [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]


def write_stand_ins(folder):
    """Small simulated files with the names that the notebooks expect of the real ones."""
    breast = sp.sim.tissue(600, 60, n_domains=2, fold_change=8)
    breast.write_h5ad(folder / "visium_breast_cancer_72genes.h5ad")

    cortex = sp.sim.tissue(800, 40, n_domains=3)
    cortex.X = cortex.X.expm1()
    cortex.obs["layer"] = cortex.obs["domain"].cat.rename_categories(["L4", "L5", "WM"])
    cortex.write_h5ad(folder / "visium_dlpfc_151673.h5ad")

    classes = ["Astrocyte", "Excitatory", "Microglia", "Pericytes", "OD Mature 4"]
    merfish = sp.sim.tissue(500, 60, n_domains=len(classes), n_slides=2)
    merfish.X = merfish.X.expm1()
    merfish.obs["Cell_class"] = merfish.obs["domain"].cat.rename_categories(classes)
    merfish.obs["Bregma"] = merfish.obs.pop("slide")
    merfish.var_names = ["Gad1", "Slc17a6", "Esr1", *merfish.var_names[3:]]
    merfish.write_h5ad(folder / "merfish_hypothalamus_2sections.h5ad")


def test_the_quickstart_lists_every_marker_and_passes_fewer_decoys_than_wilcoxon(capsys):
    genes = runpy.run_path(str(TUTORIALS / "quickstart.py"))["adata"].var
    assert set(genes.index[genes["kind"] == "marker"]) <= set(capsys.readouterr().out.split())
    decoys = genes[genes["kind"] == "decoy"]
    assert 10 * decoys["spatialising"].sum() < decoys["Wilcoxon"].sum()


@each_notebook
def test_is_stored_small_with_its_outputs_and_no_local_path(path):
    assert path.stat().st_size < 1_500_000
    cells = code_cells(path)
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell["outputs"]]
    pictures = [output.get("data", {}).pop("image/png", None) for output in outputs]
    assert any(pictures)
    assert not re.findall(r"(?<![\w<])/\w+/[\w./]+", json.dumps(outputs))


@each_notebook
def test_runs_on_simulated_stand_ins(path, tmp_path, monkeypatch, request):
    write_stand_ins(tmp_path)
    monkeypatch.setenv("SPATIALISING_DATA", str(tmp_path))
    request.addfinalizer(partial(setattr, sc.settings, "verbosity", sc.settings.verbosity))
    monkeypatch.setattr(plt, "show", plt.close)
    plt.switch_backend("agg")
    names = {}
    for cell in code_cells(path):
        exec("".join(cell["source"]), names)
    assert np.all(names["adata"].uns["ising"]["groups"]["n_selected"] > 0)


@each_notebook
@pytest.mark.usefixtures("real_data")
def test_runs_on_the_real_data(path):
    pytest.importorskip("nbclient")
    pytest.importorskip("ipykernel")
    runpy.run_path(str(TUTORIALS / "execute.py"))["execute"](path)
