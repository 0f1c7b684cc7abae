import gzip
import json
from pathlib import Path

import anndata
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from tools import TOOLS, tissue

import spatialising as sp


def saved(adata, path):
    if path.suffix == ".h5ad":
        adata.write_h5ad(path)
        return anndata.read_h5ad(path)
    adata.write_zarr(path)
    return anndata.read_zarr(path)


def assert_equal(found, expected):
    if isinstance(expected, dict):
        assert set(found) == set(expected)
        for key in expected:
            assert_equal(found[key], expected[key])
    elif isinstance(expected, pd.DataFrame):
        assert list(found.columns) == list(expected.columns)
        assert_equal(*({n: np.array(list(c)) for n, c in t.items()} for t in (found, expected)))
    else:
        np.testing.assert_array_equal(found, expected)
        assert np.shape(found) == np.shape(expected)


def draw_everything(adata):
    plt.switch_backend("agg")
    follow_ups = {"ising_leiden": sp.pl.recluster, "panel_score": sp.pl.panel}
    plots = [sp.pl.path, sp.pl.criterion, sp.pl.coefficients, sp.pl.spatial, sp.pl.stability]
    plots += [plot for key, plot in follow_ups.items() if key in adata.uns]
    for plot in plots + [sp.pl.denoise] * ("denoise" in adata.uns["ising"]):
        assert plot(adata, show=False) is not None
        plt.close("all")


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
@pytest.mark.parametrize("is_empty", [False, True], ids=["genes", "empty"])
def test_everything_comes_back_from_disk(adata, tmp_path, suffix, is_empty):
    names = np.array(["L2/3", "CD4+ T", "Слой", "tiny"])
    adata.obs["domain"] = pd.Categorical(names[np.r_[3, adata.obs["domain"].cat.codes[1:]]])
    adata.obs["depth"] = np.arange(300) % 7
    options = {"lambdas": [9, 10], "max_beta": None} if is_empty else {"covariates": ("depth",)}
    sp.tl.ising_select(adata, "domain", groups=set(names), mask_obs=np.arange(300) < 290, **options)
    for tool in TOOLS[1:]:
        if not (is_empty and tool.name == "recluster"):
            tool.function(adata, *([] if tool.is_follow_up else ["domain"]), **tool.arguments)
    assert (len(adata.uns["ising"]["selected_genes"]) == 0) == is_empty

    back = saved(adata, tmp_path / f"result{suffix}")
    assert_equal(dict(back.uns), dict(adata.uns))
    pd.testing.assert_frame_equal(
        *(sp.get.ising_genes(a, selected_only=False) for a in (back, adata))
    )
    assert sp.get.markers(back) == sp.get.markers(adata)
    if suffix == ".h5ad":
        draw_everything(back)
    sp.tl.ising_stability(back, n_resamples=2)
    assert list(back.var["ising_frequency"]) == list(adata.var["ising_frequency"])
    sp.tl.ising_select(back, "domain")
    assert "ising_frequency" not in back.var


def test_a_newer_format_is_refused():
    adata = sp.tl.ising_select(tissue(), "domain", copy=True)
    adata.uns["ising"]["params"]["format_version"] = 2
    with pytest.raises(ValueError, match=r"format version 2.*Upgrade"):
        sp.get.markers(adata)


def from_text(entry):
    """Tables are {"table": columns} and arrays are lists."""
    if isinstance(entry, dict) and "table" in entry:
        return pd.DataFrame(entry["table"], entry.get("index"))
    if isinstance(entry, dict):
        return {key: from_text(value) for key, value in entry.items()}
    return np.array(entry) if isinstance(entry, list) else entry


def test_a_result_of_format_1_still_opens():
    # Release 0.1.0 wrote this file's contents. Never regenerate it: add one for each new format.
    text = (Path(__file__).parent / "format_1.json").read_text(encoding="utf-8")
    adata = anndata.AnnData(**from_text(json.loads(text)))
    assert sp.get.markers(adata) == {"L2/3": ["up"], "L5": ["down"]}
    genes = sp.get.ising_genes(adata, "L5", selected_only=False)
    assert list(genes["selected"]) == [True, True, False]
    assert genes[["logfoldchanges", "frequency"]].notna().all(axis=None)
    draw_everything(adata)
    for tool in TOOLS:
        if tool.name == "ising_stability":
            with pytest.raises(ValueError, match=r"earlier release.*ising_select again"):
                tool.function(adata, **tool.arguments)
        elif tool.is_follow_up:
            tool.function(adata, **tool.arguments)


def test_a_file_with_every_result_of_format_1_still_opens(tmp_path):
    # Release 0.1.0 saved it after running each of its tools, and gave the figures below.
    packed = Path(__file__).parent / "format_1_all_tools.h5ad.gz"
    (tmp_path / "old.h5ad").write_bytes(gzip.decompress(packed.read_bytes()))
    adata = anndata.read_h5ad(tmp_path / "old.h5ad")
    assert sp.get.markers(adata)["L2/3"] == ["marker_0", "background_3"]
    best = sp.get.ising_genes(adata).loc[0, ["coef", "logfoldchanges", "pct_nz_group", "frequency"]]
    assert list(best) == pytest.approx([2.02239, 2.02305, 0.98182, 1], abs=1e-4)
    draw_everything(adata)
    sp.tl.recluster(adata)
    sp.tl.ising_denoise(adata)
    sp.tl.score_panel(adata, "domain")
    sp.tl.ising_select(adata, "domain")
    assert "ising_leiden" not in adata.uns
