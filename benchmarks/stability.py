"""How well selection frequency separates markers from decoys, and what resampling costs.

    python benchmarks/stability.py [separation] [cost]

Each row of the first table pools five simulated sections. Fails if 50 resamples cost over 20 fits.
"""

import sys
import time

import pandas as pd
import scanpy as sc
from measure import header, row
from shapes import SHAPES, section
from sklearn.metrics import roc_auc_score

import spatialising as sp

SETTINGS = {
    "default": ({}, {}),
    "weak markers (2-fold)": ({"fold_change": 2}, {}),
    "sharp domains": ({"beta": 6}, {}),
    "no test, no neighbour term": ({}, {"drop_smooth": False, "max_beta": 0}),
    "12 slides of 500 spots": ({"n_obs": 500, "n_slides": 12}, {"library_key": "slide"}),
}


def genes_of(seed, tissue, options):
    adata = sp.sim.tissue(**{"n_obs": 3000, "n_genes": 1000, "n_decoys": 300} | tissue, rng=seed)
    sp.tl.ising_select(adata, "domain", **options)
    sp.tl.ising_stability(adata)
    return adata.var[adata.var["kind"] != "background"]


def separation():
    """Among selected genes, where the selection alone can no longer tell the two kinds apart."""
    header("Sections", "Markers selected", "Median", "≥ 0.9", "Decoys", "Median", "≥ 0.9", "AUC")
    for name, setting in SETTINGS.items():
        genes = pd.concat([genes_of(seed, *setting) for seed in range(5)])
        genes = genes[genes["ising_selected"]]
        is_marker, frequency = genes["kind"] == "marker", genes["ising_frequency"]
        auc = roc_auc_score(is_marker, frequency) if is_marker.nunique() == 2 else "-"
        kinds = frequency[is_marker], frequency[~is_marker]
        row(name, *(cell for f in kinds for cell in (len(f), f.median(), (f >= 0.9).sum())), auc)


def cpu_seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def cost():
    genes_of(0, {}, {})  # compiles
    header("Shape", "Cells × genes", "One fit (CPU s)", "50 resamples (CPU s)", "Fits")
    for name, shape in {"Small": (2000, 500, 0.2), **SHAPES}.items():
        adata = section(*shape)
        fit = cpu_seconds(sp.tl.ising_select, adata, "group")
        resamples = cpu_seconds(sp.tl.ising_stability, adata)
        row(name, "{:,} × {:,}".format(*adata.shape), fit, resamples, resamples / fit)
        if resamples > 20 * fit:
            sys.exit("50 resamples cost more than 20 fits.")


if __name__ == "__main__":
    sc.settings.verbosity = "error"
    parts = {"separation": separation, "cost": cost}
    for name in sys.argv[1:] or parts:
        parts[name]()
