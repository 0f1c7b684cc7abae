"""Check the default selection on real Visium sections. Exits non-zero if a check fails.

    python benchmarks/real_tissue.py DATA_FOLDER

The folder holds visium_breast_cancer_72genes.h5ad (log-normalised) and any number of
visium_dlpfc_*.h5ad (counts, with the layers in obs["layer"]). The 72 breast cancer genes were
picked on that same section, mostly as cluster markers.
"""

import argparse
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import scanpy as sc
import squidpy as sq
from scipy import sparse
from scipy.spatial.distance import cdist

import spatialising as sp

PAPER_GENES = {"CRISP3", "SLITRK6", "IGLC2"}
CORTEX_GENES = {"PCP4", "HPCAL1", "MBP"}
N_DECOYS = 300
LENGTH_SCALE = 0.12  # of the decoys' fields, as a share of the section's side

failures = []


def check(passed, what):
    print(f"  {'ok  ' if passed else 'FAIL'} {what}")
    if not passed:
        failures.append(what)


def selected(adata):
    return list(adata.uns["ising"]["selected_genes"])


def two_clusters(adata):
    """Leiden on the 50 genes of largest variance, at a resolution that gives two clusters."""
    top = adata[:, np.argsort(-adata.X.toarray().var(axis=0))[:50]].copy()
    sc.pp.pca(top)
    sc.pp.neighbors(top, use_rep="X_pca")
    low, high = 1e-4, 1.0
    for _ in range(30):
        resolution = np.sqrt(low * high)
        sc.tl.leiden(top, resolution=resolution, flavor="igraph", n_iterations=2)
        count = top.obs["leiden"].nunique()
        if count == 2:
            return top.obs["leiden"]
        low, high = (resolution, high) if count < 2 else (low, resolution)
    raise RuntimeError("No resolution gives two clusters.")


def breast_cancer(path):
    adata = anndata.read_h5ad(path)
    adata.obs["cluster"] = two_clusters(adata)
    print(f"{path.stem}: clusters of {adata.obs['cluster'].value_counts().tolist()} spots")
    for k in (1, 2, 3):
        sp.tl.ising_select(adata, "cluster", k)
        genes, beta = selected(adata), adata.uns["ising"]["beta"][0]
        passed = len(genes) <= 15 and set(genes) >= PAPER_GENES
        check(passed, f"k={k}: β={beta:.2f}, {len(genes)} genes: {' '.join(genes)}")


def normalised(counts):
    adata = counts.copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    return adata


def with_decoys(counts, rng):
    """Add Poisson counts from smooth Gaussian fields that know nothing of the layers."""
    unit = counts.obsm["spatial"] / np.ptp(counts.obsm["spatial"], axis=0).max()
    covariance = np.exp(-cdist(unit, unit, "sqeuclidean") / (2 * LENGTH_SCALE**2))
    root = np.linalg.cholesky(covariance + 1e-6 * np.eye(len(unit)))
    decoys = rng.poisson(np.exp(root @ rng.normal(size=(len(unit), N_DECOYS))))
    # The decoys do not count towards depth, so that the real genes keep their values.
    real = normalised(counts)
    names = [*counts.var_names, *(f"decoy_{j}" for j in range(N_DECOYS))]
    X = sparse.hstack([real.X, sparse.csr_matrix(np.log1p(decoys, dtype=np.float32))], "csr")
    return anndata.AnnData(X, counts.obs, pd.DataFrame(index=names), obsm=dict(counts.obsm))


def check_signs(adata, graph):
    coef = adata.uns["ising"]["coefficients"].set_index(["group", "gene"])["coef"]
    mbp, pcp4 = coef.get(("WM", "MBP"), 0), coef.get(("L5", "PCP4"), 0)
    check(mbp > 0 and pcp4 > 0, f"{graph}: MBP {mbp:+.2f} for WM, PCP4 {pcp4:+.2f} for L5")


def cortex(path, seed):
    """Check one section, and return how many genes each of its layers got."""
    counts = anndata.read_h5ad(path)
    adata = normalised(counts)
    sp.tl.ising_select(adata, "layer")
    groups, genes = adata.uns["ising"]["groups"], selected(adata)
    by_layer = dict(zip(groups["group"], groups["n_selected"], strict=True))
    print(f"{path.stem}: {len(genes)} genes, by layer {by_layer}")
    check(groups["converged"].all(), "every fit converged")
    check(set(genes) >= CORTEX_GENES, f"selects {sorted(CORTEX_GENES & set(genes))} of 3 markers")
    rarest = (counts[:, genes].X.toarray() > 0).mean(axis=0).min(initial=1)
    check(rarest >= 0.01, f"the rarest selected gene is seen in {rarest:.1%} of spots")
    check_signs(adata, "k=1")

    sq.gr.spatial_neighbors_knn(adata, n_neighs=6)
    sp.tl.ising_select(adata, "layer", connectivity_key="spatial")
    check_signs(adata, "squidpy's six neighbours")

    noisy, decoys = with_decoys(counts, np.random.default_rng(seed)), []
    for options in ({}, {"max_beta": 0}):
        sp.tl.ising_select(noisy, "layer", **options)
        decoys.append(sum(gene.startswith("decoy_") for gene in selected(noisy)))
    check(7 * decoys[0] <= decoys[1], f"{decoys[0]} decoys, against {decoys[1]} with max_beta=0")
    return list(by_layer.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="of the decoys")
    arguments = parser.parse_args()
    sections = sorted(arguments.folder.glob("visium_dlpfc_*.h5ad"))
    if not sections:
        parser.error(f"{arguments.folder} holds no visium_dlpfc_*.h5ad")
    sc.settings.verbosity = "error"

    breast_cancer(arguments.folder / "visium_breast_cancer_72genes.h5ad")
    sizes = [size for path in sections for size in cortex(path, arguments.seed)]
    print("all cortex sections")
    filled = np.count_nonzero(sizes)
    check(4 * filled >= 3 * len(sizes), f"{filled} of {len(sizes)} layers have a gene")
    sys.exit(f"{len(failures)} checks failed" if failures else 0)


if __name__ == "__main__":
    main()
