import re
from functools import partial
from pathlib import Path

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pytest
import scanpy as sc

import spatialising as sp

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^   (\w+\.\w+)$", (DOCS / "api.md").read_text("utf-8"), re.MULTILINE)
    public = [f"{module}.{name}" for module in sp.__all__ for name in getattr(sp, module).__all__]
    assert sorted(listed) == sorted(public)


def test_the_links_of_the_readme_lead_somewhere():
    """sphinx checks those of the manual."""
    links = re.findall(r"\]\(([\w/.]+)[)#]", (ROOT / "README.md").read_text("utf-8"))
    assert links
    assert [link for link in links if not (ROOT / link).exists()] == []


def counts(**options):
    tissue = sp.sim.tissue(**options)
    tissue.X = tissue.layers.pop("counts")
    return tissue


def imaged_cortex():
    """Two layers with a marker each, and astrocytes, which have one too and prefer L1."""
    cells = counts(n_obs=600, n_genes=40, n_domains=2, n_markers=1, layout="scattered", n_slides=2)
    rng, obs = np.random.default_rng(0), cells.obs
    obs["layer"], obs["section"] = obs["domain"].cat.rename_categories(["L1", "L6"]), obs["slide"]
    obs[["x", "y"]] = cells.obsm.pop("spatial")
    is_astrocyte = rng.random(len(obs)) < np.where(obs["layer"] == "L1", 0.7, 0.2)
    obs["cell_type"] = np.where(is_astrocyte, "Astro", "Neuron")
    cells.X = cells.X.toarray()
    cells.X[:, -1] = rng.poisson(np.where(is_astrocyte, 8, 1))
    cells.var_names = [*cells.var_names[:-1], "Aqp4"]
    return cells


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a page's examples, with simulated tissue in place of the files that they read."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plt, "show", plt.close)
    monkeypatch.setattr(sc, "read_visium", lambda _: counts(n_obs=400, n_genes=60, fold_change=8))
    monkeypatch.setattr(ad, "read_h5ad", lambda _: imaged_cortex())
    # The default method spends many seconds on compiling UMAP.
    monkeypatch.setattr(sc.pp, "neighbors", partial(sc.pp.neighbors, method="gauss"))
    plt.switch_backend("agg")

    def run(page, **names):
        blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
        exec("\n".join(blocks), names)
        return names

    yield run
    plt.close("all")


def test_the_examples_of_the_guide_run(run, tmp_path):
    names = run("guide.md")
    adata, cells = names["adata"], names["cells"]
    assert {"rank_genes_groups", "ising", "ising_leiden", "papers"} <= set(adata.uns)
    assert (tmp_path / "coefficients.pdf").read_bytes().startswith(b"%PDF")
    assert sp.get.markers(cells)["Astro"][0] == "Aqp4"
    assert cells.uns["rank_genes_groups"]["names"]["L6"][0] == "marker_1"

    sp.tl.ising_select(cells, "layer", library_key="section")
    assert "Aqp4" in sp.get.markers(cells)["L1"]
    assert "Aqp4" not in sp.get.markers(cells, key="beyond")["L1"]
    assert "marker_0" in sp.get.markers(cells, key="beyond")["L1"]


def test_split_counts_give_clusters_of_noise_no_genes(run):
    adata = sp.sim.tissue(400, 50)
    adata.X = np.random.default_rng(0).poisson(3, adata.shape).astype(np.float32)
    adata.layers["counts"] = adata.X.copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    adata.obs["leiden"] = adata.obs["domain"].cat.rename_categories(list("0123"))
    names = run("markers.md", adata=adata, sc=sc, sp=sp)

    def n_found(key):
        return len(sc.get.rank_genes_groups_df(adata, None, key=key, pval_cutoff=0.05))

    adata.layers["half"] = names["half"]
    sp.tl.rank_genes_groups(adata, "split", layer="half", key_added="circular")
    assert n_found("split") <= 1
    assert n_found("circular") >= 20
