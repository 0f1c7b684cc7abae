"""Synthetic sections in the shapes of three technologies, for the speed benchmarks.

Expression is float32 CSR, log-normalised. Each group fills a few regions of the slide, and drives a
programme that 8% of the genes respond to. The programmes overlap, and 16 weaker ones, half of them
smooth in space, correlate all genes.
"""

import anndata as ad
import numpy as np
import pandas as pd
from scipy import optimize, sparse
from scipy.spatial import KDTree

SHAPES = {
    "Visium": (4_500, 16_000, 0.25),
    "Visium HD": (60_000, 4_500, 0.06),
    "Xenium": (170_000, 450, 0.18),
}
RESPONDING = 0.08


def section(n_cells, n_genes, density, *, n_groups=12, strays=0.1, rng=0):
    """`strays` is the share of cells that lie outside their group's regions."""
    rng = np.random.default_rng(rng)
    positions = rng.random((n_cells, 2))
    groups = KDTree(rng.random((3 * n_groups, 2))).query(positions)[1] % n_groups
    groups = np.where(rng.random(n_cells) < strays, rng.integers(n_groups, size=n_cells), groups)
    waves = np.cos(positions @ rng.normal(0, 8, (2, 8)) + rng.uniform(0, 6, 8)) * 2**0.5
    programmes = np.hstack([waves, rng.normal(size=(n_cells, 8)), np.eye(n_groups)[groups]])
    responds = rng.random((n_groups, n_genes)) < RESPONDING
    effects = responds * rng.normal(0, 0.8, responds.shape)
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
