"""Run a panel designer with its defaults, on one thread: python panel_genes.py NAME CELLS RESULT

The result holds its CPU seconds, and tiers of rankings: each tier is used up before the next.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import anndata
import nsforest
import spapros


def run_spapros(adata):
    # Its `n` only cuts the final ranking, so one run serves every size.
    selector = spapros.se.ProbesetSelector(adata, "label", genes_key=None, verbosity=0, n_jobs=1)
    selector.select_probeset()
    return [[selector.probeset.sort_values("gene_nr").index.tolist()]]


def run_nsforest(adata):
    """It has no size: each group's markers come first, and then its ten best binary genes."""
    adata = nsforest.pp.prep_binary_scores(nsforest.pp.prep_medians(adata, "label"), "label")
    with tempfile.TemporaryDirectory() as folder:
        table = nsforest.nsforesting.NSForest(adata, "label", n_jobs=1, output_folder=folder)
    table = table.sort_values("f_score", ascending=False)
    return [table["NSForest_markers"].tolist(), table["binary_genes"].tolist()]


name, cells, result = sys.argv[1:]
adata, start = anndata.read_h5ad(cells), time.process_time()
tiers = {"spapros": run_spapros, "NS-Forest": run_nsforest}[name](adata)
Path(result).write_text(json.dumps({"seconds": time.process_time() - start, "tiers": tiers}))
