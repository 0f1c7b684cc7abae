"""Every function on public files, as users load them. Needs the folder in SPATIALISING_DATA."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import scanpy as sc
from tools import TOOLS

import spatialising as sp


def run_everything(adata, labels_key, path, **options):
    """Run each function, save, and read and draw what comes back."""
    sp.tl.ising_select(adata, labels_key, **options)
    for tool in TOOLS[1:]:
        if tool.is_follow_up:
            tool.function(adata, **tool.arguments)
        else:
            genes = {"panels": "ising_panel"} if tool.name == "score_panel" else {}
            tool.function(adata, labels_key, **tool.arguments | genes | options)
        assert np.isfinite(list(tool.outcome(adata).values())).all()
    adata.write_h5ad(path / "result.h5ad")
    back = sc.read_h5ad(path / "result.h5ad")
    assert back.uns["ising"]["groups"].dropna(subset="beta")["converged"].all()
    assert sp.get.markers(back) == sp.get.markers(adata)
    plt.switch_backend("agg")
    for plot in (sp.pl.spatial, sp.pl.coefficients, sp.pl.stability):
        assert plot(back, show=False) is not None
        plt.close("all")
    return sp.get.markers(back)


@pytest.mark.filterwarnings("ignore:.*squidpy.read.visium")  # to which scanpy points
def test_a_space_ranger_folder(real_data, tmp_path):
    adata = sc.read_visium(real_data / "spaceranger_small")
    adata.var_names_make_unique()
    sc.pp.log1p(adata)
    # The folder has no annotation, so a gene that about half the spots express gives the labels.
    detected = adata.to_df() > 0
    gene = (detected.mean() - 0.5).abs().idxmin()
    adata.obs["status"] = np.where(detected[gene], "on", "off")
    assert run_everything(adata, "status", tmp_path)["on"][0] == gene


@pytest.mark.parametrize(
    ("file", "labels_key", "known"),
    [
        ("starmap_mpfc_3sections.h5ad", "layer", {"L2/3": "Cux2", "L5": "Etv1"}),
        ("merfish_hypothalamus_2sections.h5ad", "Cell_class", {"Inhibitory": "Gad1"}),
    ],
    ids=["STARmap", "MERFISH"],
)
def test_sections_that_share_their_coordinates(real_data, tmp_path, file, labels_key, known):
    adata = sc.read_h5ad(real_data / file)
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    with pytest.raises(ValueError, match="library_key='section'"):
        sp.tl.ising_select(adata, labels_key)
    markers = run_everything(adata, labels_key, tmp_path, library_key="section")
    sections = adata.obs["section"].to_numpy()
    first, second = adata.obsp["ising_connectivities"].nonzero()
    assert (sections[first] == sections[second]).all()
    for group, gene in known.items():
        assert gene in markers[group]
