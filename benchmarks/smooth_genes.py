"""Count the markers and the smooth decoys that `ising_select` takes, from small sections to large.

    python benchmarks/smooth_genes.py [sizes] [options] [DATA_FOLDER]

With a folder, decoys are also added to the MERFISH and STARmap sections in it. Exits non-zero if
the defaults take a tenth of the decoys at any size.
"""

import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import scanpy as sc
from measure import header, row
from scipy import sparse

import spatialising as sp

N_DECOYS, N_WAVES = 100, 256
SIZES = {2000: 5, 8000: 3, 30_000: 2, 100_000: 1}  # cells, and sections of that size
# The tissue, and the decoys' length scale as a share of its side.
TISSUES = {
    "Hexagonal, 4-fold markers": ({}, 0.12),
    "Scattered, 1.5-fold markers": ({"layout": "scattered", "fold_change": 1.5}, 0.08),
    "Square, 2.5-fold, 5% strays": (
        {"layout": "square", "fold_change": 2.5, "label_noise": 0.05},
        0.2,
    ),
    "Scattered, 3-fold, 20% strays": (
        {"layout": "scattered", "fold_change": 3, "label_noise": 0.2},
        0.05,
    ),
    "Eight sharp domains, 2-fold": ({"n_domains": 8, "beta": 6, "fold_change": 2}, 0.15),
}
OPTIONS = {
    "Defaults": {},
    "`k=6`": {"k": 6},
    "`k=6, max_beta=None`": {"k": 6, "max_beta": None},
    "Potts": {"multiclass": "potts"},
    "`robustness=0.5`": {"robustness": 0.5},
    "`max_genes=3`": {"max_genes": 3},
    "Against a reference": {"reference": "domain_0"},
    "A graph of six neighbours, no positions": {"connectivity_key": "six"},
    "A graph of three neighbours, no positions": {"connectivity_key": "three"},
    "A graph of one neighbour, no positions": {"connectivity_key": "one"},
}
REAL = {
    "merfish_hypothalamus_2sections": ["Cell_class"],
    "starmap_mpfc_3sections": ["layer", "cell_type"],
}


def with_decoys(adata, length_scale, rng, slides=None):
    """Add log counts from Gaussian fields, drawn anew on each slide, that ignore the labels."""
    fields = np.empty((adata.n_obs, N_DECOYS))
    slides = np.zeros(adata.n_obs) if slides is None else slides
    for slide in np.unique(slides):
        positions = adata.obsm["spatial"][slides == slide]
        unit = positions / np.ptp(positions, axis=0).max()
        angles = unit @ rng.normal(0, 1 / length_scale, (2, N_WAVES))
        waves = np.cos(angles + rng.uniform(0, 2 * np.pi, N_WAVES))
        fields[slides == slide] = waves @ rng.normal(0, (2 / N_WAVES) ** 0.5, (N_WAVES, N_DECOYS))
    decoys = sparse.csr_matrix(np.log1p(rng.poisson(np.exp(fields)), dtype=np.float32))
    var = pd.DataFrame(index=[*adata.var_names, *(f"decoy_{j}" for j in range(N_DECOYS))])
    X = sparse.hstack([adata.X, decoys], "csr")
    return anndata.AnnData(X, adata.obs, var, obsm={"spatial": adata.obsm["spatial"]})


def simulate(n_cells, tissue, length_scale, seed):
    rng = np.random.default_rng([n_cells, seed])
    adata = sp.sim.tissue(n_cells, 100, n_decoys=0, rng=rng, **tissue)
    slides = adata.obs["slide"].to_numpy() if "slide" in adata.obs else None
    return with_decoys(adata, length_scale, rng, slides)


def shares(adata, **options):
    """Of the markers and of the decoys, those selected."""
    sp.tl.ising_select(adata, "domain", **options)
    chosen = adata.var["ising_selected"]
    return [chosen[adata.var_names.str.startswith(kind)].mean() for kind in ("marker", "decoy")]


def percent(found):
    return "{:.0%} / {:.0%}".format(*np.mean(found, axis=0))


def sizes():
    header("Markers / decoys selected", *(f"{n:,} cells" for n in SIZES))
    worst = 0
    for name, setting in TISSUES.items():
        found = [
            [shares(simulate(n, *setting, seed)) for seed in range(count)]
            for n, count in SIZES.items()
        ]
        row(name, *map(percent, found))
        worst = max(worst, *(np.mean(some, axis=0)[1] for some in found))
    if worst >= 0.1:
        sys.exit(f"The defaults took {worst:.0%} of the decoys.")


def options():
    header("30,000 cells, 2-fold markers", "Markers / decoys selected")
    tissue = {"fold_change": 2, "layout": "scattered"}
    sections = [simulate(30_000, tissue, 0.12, seed) for seed in (10, 11)]
    for name, chosen in OPTIONS.items():
        copies = [adata.copy() for adata in sections]
        if key := chosen.get("connectivity_key"):
            for adata in copies:
                k = {"one": 1, "three": 3, "six": 6}[key]
                adata.obsp[key] = sp.model.knn_graph(adata.obsm.pop("spatial"), k)
        row(name, percent([shares(adata, **chosen) for adata in copies]))
    for adata in sections:
        adata.obs["cut"] = pd.Categorical(np.random.default_rng(0).integers(10, size=adata.n_obs))
    row("Ten serial sections", percent([shares(adata, library_key="cut") for adata in sections]))
    slides = [simulate(7500, tissue | {"n_slides": 4}, 0.12, seed) for seed in (10, 11)]
    row("Four slides", percent([shares(adata, library_key="slide") for adata in slides]))


def real(folder):
    """Shuffled decoys are not smooth, and show how many BIC admits by chance."""
    header("Labels", "Cells", "Real genes", "Decoys", "Shuffled decoys")
    for name, keys in REAL.items():
        adata, rng = anndata.read_h5ad(folder / f"{name}.h5ad"), np.random.default_rng(1)
        sc.pp.normalize_total(adata)
        sc.pp.log1p(adata)
        adata = with_decoys(adata, 0.12, rng, adata.obs["section"].to_numpy())
        shuffled = adata.copy()
        decoys = adata.X[rng.permutation(adata.n_obs), -N_DECOYS:]
        shuffled.X = sparse.hstack([adata.X[:, :-N_DECOYS], decoys], "csr")
        for key in keys:
            for version in adata, shuffled:
                sp.tl.ising_select(version, key, library_key="section")
            smooth, rough = (version.var["ising_selected"] for version in (adata, shuffled))
            counts = smooth.iloc[:-N_DECOYS], smooth.iloc[-N_DECOYS:], rough.iloc[-N_DECOYS:]
            row(f"{name.split('_')[0]}: {key}", f"{adata.n_obs:,}", *map(sum, counts))


if __name__ == "__main__":
    sc.settings.verbosity = "error"
    parts = {"sizes": sizes, "options": options}
    for name in sys.argv[1:] or parts:
        parts[name]() if name in parts else real(Path(name))
