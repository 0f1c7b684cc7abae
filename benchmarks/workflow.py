"""Time re-clustering and tissue maps beside scanpy: the best of a few runs of each.

    python benchmarks/workflow.py DATA_FOLDER

The folder holds visium_breast_cancer_72genes.h5ad. Exits with 1 if a target is missed.
"""

import argparse
import io
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import scanpy as sc
from measure import header, row, seconds
from tissues import two_clusters

import spatialising as sp


def compare(name, ours, scanpys, limit):
    header("task", "seconds", "scanpy", "× scanpy", "at most")
    row(name, ours, scanpys, ours / scanpys, limit)
    return ours <= limit * scanpys


def leiden(adata, resolution=1.0):
    sc.tl.leiden(adata, resolution=resolution, flavor="igraph", n_iterations=2)


def breast_cancer(folder):
    adata = sc.read_h5ad(folder / "visium_breast_cancer_72genes.h5ad")
    adata.obs["cluster"] = two_clusters(adata)
    sp.tl.ising_select(adata, "cluster")
    genes = adata[:, adata.var["ising_selected"]].copy()
    genes.X = genes.X.toarray()
    scanpys = seconds(lambda: (sc.pp.neighbors(genes, use_rep="X"), leiden(genes)), 7)
    ours = seconds(lambda: sp.tl.recluster(adata), 7)
    ari = [sp.tl.recluster(adata, rng=i, copy=True).uns["ising_leiden"]["ari"] for i in range(20)]
    header("section", "genes", "ARI", "lowest of 20 seeds")
    row("breast cancer", genes.n_vars, ari[0], min(ari))
    return [min(ari) >= 0.9, compare("recluster, 3,798 spots", ours, scanpys, 2)]


def rendered(plot):
    def call():
        plot()
        plt.savefig(io.BytesIO(), format="png")
        plt.close()

    return call


def large_tissue():
    met = []
    header("cells to recluster", "genes", "seconds", "ARI")
    for n_cells in (50_000, 500_000):
        adata = sp.sim.tissue(n_cells, 100, n_domains=8, n_decoys=0, layout="scattered")
        sp.tl.ising_select(adata, "domain")
        taken = seconds(lambda adata=adata: sp.tl.recluster(adata), 2)
        ari, genes = adata.uns["ising_leiden"]["ari"], adata.uns["ising"]["selected_genes"]
        row(n_cells, len(genes), taken, ari)
    for name, color in {"labels": "domain", "a gene": genes[0]}.items():
        ours, scanpys = (
            seconds(rendered(plot), 2)
            for plot in (
                lambda color=color: sp.pl.spatial(adata, color, show=False),
                lambda color=color: sc.pl.embedding(adata, "spatial", color=color, show=False),
            )
        )
        met.append(compare(f"map of 500,000 cells to PNG, {name}", ours, scanpys, 1))
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    plt.switch_backend("agg")
    sys.exit(not all(breast_cancer(parser.parse_args().folder) + large_tissue()))
