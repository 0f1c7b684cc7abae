"""Synthetic sections in the shapes of three technologies, for the speed benchmarks.

Expression is float32 CSR, log-normalised. Genes are correlated through 16 latent programmes, half
of them smooth in space. Each of eight groups has 20 markers and fills a few regions of the slide.
"""

import anndata as ad
import numpy as np
import pandas as pd
from scipy import optimize, sparse
from scipy.spatial import KDTree

SHAPES = {
    "Visium": (4_000, 18_000, 0.30),
    "Visium HD": (50_000, 5_000, 0.06),
    "Xenium": (200_000, 400, 0.18),
}


def section(n_cells, n_genes, density, *, n_groups=8, strays=0.1, rng=0):
    """`strays` is the share of cells that lie outside their group's regions."""
    rng = np.random.default_rng(rng)
    positions = rng.random((n_cells, 2))
    groups = KDTree(rng.random((3 * n_groups, 2))).query(positions)[1] % n_groups
    groups = np.where(rng.random(n_cells) < strays, rng.integers(n_groups, size=n_cells), groups)
    waves = np.cos(positions @ rng.normal(0, 8, (2, 8)) + rng.uniform(0, 6, 8)) * 2**0.5
    programmes = np.hstack([waves, rng.normal(size=(n_cells, 8)), np.eye(n_groups)[groups]])
    effects = np.zeros((n_groups, n_genes))
    for row in effects:
        row[rng.choice(n_genes, 20, replace=False)] = rng.uniform(0.3, 1.5, 20)
    loadings = np.vstack([rng.normal(0, 0.1, (16, n_genes)), effects]).astype(np.float32)
    baseline = rng.normal(0, 1.2, n_genes).astype(np.float32)

    def rates(rows):
        return np.exp(programmes[rows].astype(np.float32) @ loadings + baseline)

    sample = rates(slice(200))
    depth = optimize.brentq(lambda x: -np.expm1(-x * sample).mean() - density, 1e-6, 1e3)
    step = max(1, 2**22 // n_genes)
    blocks = []
    for start in range(0, n_cells, step):
        counts = rng.poisson(depth * rates(slice(start, start + step))).astype(np.float32)
        counts *= depth * sample.sum(axis=1).mean() / np.maximum(counts.sum(axis=1)[:, None], 1)
        blocks.append(sparse.csr_matrix(np.log1p(counts)))
    obs = pd.DataFrame({"group": pd.Categorical(groups.astype(str))}).rename(index=str)
    return ad.AnnData(sparse.vstack(blocks), obs, obsm={"spatial": 1000 * positions})
