import re
from pathlib import Path

import matplotlib.pyplot as plt

import spatialising as sp

DOCS = Path(__file__).parents[1] / "docs"


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^   (\w+\.\w+)$", (DOCS / "api.md").read_text("utf-8"), re.MULTILINE)
    public = [f"{module}.{name}" for module in sp.__all__ for name in getattr(sp, module).__all__]
    assert sorted(listed) == sorted(public)


def test_the_examples_of_the_guide_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plt, "show", plt.close)
    plt.switch_backend("agg")
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "guide.md").read_text("utf-8"), re.DOTALL)
    adata = sp.sim.tissue(500, 30, n_domains=3)  # stands in for the reading and clustering
    adata.obs["leiden"] = adata.obs["domain"]
    blocks[0] = blocks[0][blocks[0].index("sp.tl.") :]
    exec("\n".join(blocks), {"adata": adata, "sp": sp})
    plt.close()
    assert {"ising", "joint", "ising_panel", "repaired", "ising_leiden"} <= set(adata.uns)
    assert (tmp_path / "coefficients.pdf").read_bytes().startswith(b"%PDF")
