"""The real tissues that the benchmarks read from a data folder, with their labels and slides."""

from pathlib import Path
from typing import NamedTuple

import anndata
import numpy as np
import scanpy as sc

# The start of a file's name: its columns of labels. A column "section" holds the slides.
LABELS = {
    "cosmx_lung": ["region"],
    "merfish_hypothalamus": ["Cell_class"],
    "merfish_lung": ["cell_type"],
    "st_arthritis": ["region"],
    "st_olfactory_bulb": ["layer"],
    "starmap": ["layer", "cell_type"],
    "visium_breast_cancer": ["annot_type"],
    "visium_dlpfc": ["layer"],
    "xenium": ["cluster"],
}


class Tissue(NamedTuple):
    name: str
    adata: anndata.AnnData  # as normalised logarithms
    counts: object  # None if the file has none
    labels: list[str]  # none for a file that is not listed above
    library_key: str | None

    @property
    def slides(self):
        return self.adata.obs[self.library_key] if self.library_key else None


def logarithms(adata, counts):
    """A copy of `adata` with what scanpy's usual steps make of `counts`."""
    result = anndata.AnnData(
        counts.copy(), adata.obs.copy(), adata.var.copy(), obsm=dict(adata.obsm)
    )
    sc.pp.normalize_total(result)
    sc.pp.log1p(result)
    return result


def read(path):
    """A tissue without its unlabelled and empty cells."""
    adata = anndata.read_h5ad(path)
    labels = next((keys for start, keys in LABELS.items() if path.stem.startswith(start)), [])
    is_filled = np.ravel(adata.X.sum(axis=1)) > 0
    adata = adata[is_filled & adata.obs[labels].notna().all(axis=1)].copy()
    counts = None if (adata.X.data % 1).any() else adata.X
    if counts is not None:
        adata = logarithms(adata, counts)
    elif adata.X.max() > 20:
        sc.pp.log1p(adata)
    return Tissue(path.stem, adata, counts, labels, "section" if "section" in adata.obs else None)


def read_all(folder, pattern="*"):
    sc.settings.verbosity = "error"
    return map(read, sorted(Path(folder).glob(f"{pattern}.h5ad")))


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
