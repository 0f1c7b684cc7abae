"""Errors and power of the marker test on real tissue, beside scanpy's Wilcoxon and t-test.

    python benchmarks/markers.py DATA_FOLDER [--draws 10] [--peer-draws 2] [--figure qq.png]

Errors come from labels that were drawn without a look at the expression, and power from the real
labels and from planted fold changes. It exits non-zero if our error rates miss their limits.
"""

import argparse
import sys
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scanpy as sc
from measure import header, row
from scipy import sparse
from tissues import logarithms, read_all

import spatialising as sp

OURS, METHODS = "spatialising", ["spatialising", "wilcoxon", "t-test"]
KINDS = ["shuffled", "mixed", "small", "large", "bands", "serial"]
FOLDS, PLANTED_SHARE = (1.25, 1.5, 2), 0.05
QUANTILES = np.geomspace(1e-4, 1, 60)


def run(method, tissue, adata, labels):
    """Each group of 20 cells or more, with its table of genes."""
    sizes = pd.Series(labels).value_counts()
    groups = [str(group) for group in sizes.index[sizes >= 20]]
    adata.obs["tested"] = pd.Categorical(np.asarray(labels).astype(str))
    if method == OURS:
        sp.tl.rank_genes_groups(adata, "tested", groups=groups, library_key=tissue.library_key)
    else:
        sc.tl.rank_genes_groups(adata, "tested", groups=groups, method=method)
    result = adata.uns["rank_genes_groups"]
    fields = ("names", "scores", "pvals", "pvals_adj")
    return {group: pd.DataFrame({f: result[f][group] for f in fields}) for group in groups}


def draw(tissue, kind, rng, n_groups=5):
    serial = kind == "serial"
    kind = rng.choice(["small", "large"]) if serial else kind
    options = {"n_groups": n_groups, "slides": tissue.slides, "serial": serial, "rng": rng}
    return sp.sim.null_labels(tissue.adata.obsm["spatial"], kind, **options)


def errors(tissue, method, n_draws):
    for kind in KINDS if tissue.library_key else KINDS[:-1]:
        rng = np.random.default_rng([*tissue.name.encode(), KINDS.index(kind)])
        for _ in range(n_draws):
            for genes in run(method, tissue, tissue.adata, draw(tissue, kind, rng)).values():
                below = np.sort(genes["pvals"]).searchsorted([0.001, *QUANTILES]) / len(genes)
                yield method, tissue.name, kind, genes["pvals_adj"].min() < 0.05, *below


def from_depth(tissue, method):
    rng = np.random.default_rng(0)
    labels = draw(tissue, "mixed", rng, 2)
    adata = logarithms(tissue.adata, sp.sim.thin(tissue.counts, labels == 0, rng=rng))
    return (run(method, tissue, adata, labels)["0"]["pvals_adj"] < 0.05).sum()


def planted(tissue, method, fold):
    """The share found of some common genes, which are thinned outside a meaningless region."""
    rng = np.random.default_rng(0)
    labels, counts = draw(tissue, "small", rng), tissue.counts.tocsc()
    common = np.flatnonzero(np.diff(counts.indptr) > 0.1 * counts.shape[0])
    genes = rng.choice(common, max(int(PLANTED_SHARE * len(common)), 5), replace=False)
    others = np.setdiff1d(np.arange(counts.shape[1]), genes)
    thinned = sp.sim.thin(counts[:, genes], labels != 0, 1 / fold, rng=rng)
    counts = sparse.hstack([thinned, counts[:, others]], "csr")[:, np.r_[genes, others].argsort()]
    table = run(method, tissue, logarithms(tissue.adata, counts), labels)["0"].set_index("names")
    return (table["pvals_adj"].reindex(tissue.adata.var_names[genes]) < 0.05).mean()


def power(tissue, method):
    for key in tissue.labels:
        for genes in run(method, tissue, tissue.adata, tissue.adata.obs[key]).values():
            found = genes["pvals_adj"] < 0.05
            yield method, tissue.name, found.sum(), (found & (genes["scores"] > 0)).sum()


def qq_plot(nulls, path):
    figure, panels = plt.subplots(1, 3, figsize=(10, 3.4), sharey=True, layout="constrained")
    for method, panel in zip(METHODS, panels, strict=True):
        for kind, rows in nulls[nulls["method"] == method].groupby("kind", sort=False):
            panel.loglog(QUANTILES, rows.iloc[:, 5:].mean(), label=kind)
        panel.plot(QUANTILES, QUANTILES, "k:", label="valid below this")
        panel.set(title=method, xlabel="p", ylim=(1e-5, 1))
    panels[0].set_ylabel("share of p-values below p")
    panels[0].legend(frameon=False, fontsize=8)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--draws", type=int, default=10, help="of each kind of null, a tissue")
    parser.add_argument("--peer-draws", type=int, default=2, help="the same for scanpy; 0 skips it")
    parser.add_argument("--figure", help="where to save the QQ plot")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    methods = METHODS if arguments.peer_draws else [OURS]
    nulls, real, depth, found = [], [], [], []
    for tissue in read_all(arguments.folder):
        for method in methods:
            nulls += errors(
                tissue, method, arguments.draws if method == OURS else arguments.peer_draws
            )
            real += power(tissue, method)
            if tissue.counts is not None:
                depth.append((method, from_depth(tissue, method)))
                found.append((method, *(planted(tissue, method, fold) for fold in FOLDS)))
    nulls = pd.DataFrame(nulls, columns=["method", "tissue", "kind", "any", "tail", *QUANTILES])
    real = pd.DataFrame(real, columns=["method", "tissue", "genes", "higher"])
    rates = nulls.groupby(["kind", "method"])["any"].mean()
    overall = nulls.groupby("method")[["any", "tail"]].mean()
    depth, found = (pd.DataFrame(rows).groupby(0).mean() for rows in (depth, found))
    has_gene = (real["higher"] > 0).groupby(real["method"]).agg(["sum", "size"])

    header("", *methods)
    row("Meaningless groups with a gene at 5% FDR", *(f"{overall['any'][m]:.1%}" for m in methods))
    for kind in [kind for kind in KINDS if kind in rates]:
        row(f"– {kind}", *(f"{rates[kind, m]:.1%}" for m in methods))
    row("Their p-values below 0.001", *(f"{overall['tail'][m]:.2%}" for m in methods))
    row("Genes from half the depth, a tissue", *(f"{depth[1][m]:.1f}" for m in methods))
    row("Real groups with a higher gene", *("{} of {}".format(*has_gene.loc[m]) for m in methods))
    for column, fold in enumerate(FOLDS, 1):
        row(f"Planted {fold}-fold genes found", *(f"{found[column][m]:.0%}" for m in methods))

    header(
        "Tissue", "Meaningless groups with a gene", "Worst kind", "Genes in real groups", "Higher"
    )
    counts = real[real["method"] == OURS].groupby("tissue")[["genes", "higher"]].sum()
    for name, rows in nulls[nulls["method"] == OURS].groupby("tissue"):
        by_kind = rows.groupby("kind")["any"].mean()
        worst = f"{by_kind.max():.0%} ({by_kind.idxmax()})"
        row(name, f"{rows['any'].mean():.1%}", worst, *counts.reindex([name], fill_value=0).iloc[0])
    if arguments.figure:
        qq_plot(nulls, arguments.figure)
    limits = [
        overall["any"][OURS] / 0.07,
        rates[:, OURS].max() / 0.15,
        overall["tail"][OURS] / 0.002,
    ]
    sys.exit("An error rate is over its limit." if max(*limits, depth[1][OURS]) > 1 else 0)


if __name__ == "__main__":
    main()
