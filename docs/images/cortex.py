"""Draw cortex.png: SPATIALISING_DATA=FOLDER python docs/images/cortex.py"""

import os
from pathlib import Path

import matplotlib.pyplot as plt
import scanpy as sc

import spatialising as sp

adata = sc.read_h5ad(Path(os.environ["SPATIALISING_DATA"], "visium_dlpfc_151673.h5ad"))
sc.pp.normalize_total(adata)
sc.pp.log1p(adata)
sp.tl.ising_select(adata, "layer")
sp.pl.spatial(adata, img=False, show=False)
plt.savefig(Path(__file__).with_suffix(".png"), dpi=100)
