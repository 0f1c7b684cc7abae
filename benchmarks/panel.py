"""Held-out accuracy and cost of gene panels. Exits non-zero if a target is missed.

    python benchmarks/panel.py accuracy DATA_FOLDER    # needs `pip install cosg`
    python benchmarks/panel.py peers DATA_FOLDER       # needs micromamba; slow the first time
    python benchmarks/panel.py cost DATA_FOLDER
    python benchmarks/panel.py shapes

Genes are chosen, and a class-balanced logistic classifier is trained, without the held-out cells.
The classifier is set up here, so the figures do not rest on `sp.tl.score_panel`.
"""

import argparse
import sys
import time
import warnings
from functools import partial
from itertools import chain, islice, zip_longest
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import scanpy as sc
from measure import header, row, seconds
from peers import panels as designers
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import spatialising as sp

SIZES = [5, 10, 20, 40]
LAYOUTS = {"CSR": sparse.csr_matrix, "CSC": sparse.csc_matrix, "dense": np.asarray}
TARGETED = ["cortex layers", "STARmap layers", "STARmap cell types", "MERFISH cell types"]
FOR_PEERS = ["STARmap layers", "STARmap cell types"]  # small enough for their forests


def labelled(adata, labels, sections):
    """Just the labelled cells. `section` splits the graph, and `fold` is what gets held out."""
    obs = pd.DataFrame({"label": adata.obs[labels], "section": sections, "fold": sections})
    slim = anndata.AnnData(adata.X, obs, adata.var[[]], obsm={"spatial": adata.obsm["spatial"]})
    return slim[obs["label"].notna()].copy()


def normalised(adata):
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    return adata


def cortex(folder, sections):
    parts = [anndata.read_h5ad(folder / f"visium_dlpfc_{name}.h5ad") for name in sections]
    adata = normalised(anndata.concat(parts, index_unique="-"))
    return labelled(adata, "layer", adata.obs["sample"].astype("category"))


def starmap(folder, labels):
    adata = normalised(anndata.read_h5ad(folder / "starmap_mpfc_3sections.h5ad"))
    return labelled(adata, labels, adata.obs["section"])


def merfish(folder):
    adata = anndata.read_h5ad(folder / "merfish_hypothalamus_2sections.h5ad")
    adata = adata[adata.obs["Cell_class"] != "Ambiguous", ~adata.var_names.str.startswith("Blank")]
    return labelled(sc.pp.log1p(adata.copy(), copy=True), "Cell_class", adata.obs["section"])


def breast(folder, labels):
    """One section, so the folds are the two colours of an 8 × 8 chessboard."""
    adata = anndata.read_h5ad(folder / "visium_breast_cancer_72genes.h5ad")
    adata = labelled(adata, labels, "one")
    x, y = (pd.cut(axis, 8, labels=False) for axis in adata.obsm["spatial"].T)
    adata.obs["fold"] = (x + y) % 2
    return adata


def simulated(n_obs, n_genes, rare=False, **options):
    adata = sp.sim.tissue(n_obs, n_genes, n_slides=2, **options)
    adata = labelled(adata, "domain", adata.obs["slide"])
    if rare:
        first = np.flatnonzero(adata.obs["label"] == adata.obs["label"].cat.categories[0])
        adata = adata[np.setdiff1d(np.arange(adata.n_obs), np.delete(first, np.s_[::15]))].copy()
    return adata


def tissues(folder):
    return {
        "cortex layers": partial(cortex, folder, ["151673", "151675"]),
        "STARmap layers": partial(starmap, folder, "layer"),
        "STARmap cell types": partial(starmap, folder, "cell_type"),
        "MERFISH cell types": partial(merfish, folder),
        "cortex, other donor": partial(cortex, folder, ["151673", "151510"]),
        "breast, 4 regions": partial(breast, folder, "annot_type"),
        "breast, 20 regions": partial(breast, folder, "fine_annot_type"),
        "simulated, 7 domains": partial(simulated, 3000, 1000, n_domains=7, fold_change=2.5),
        "simulated, a rare group": partial(simulated, 3000, 1000, rare=True, n_domains=7),
        "simulated, 30 groups": partial(simulated, 4000, 1000, n_domains=30),
    }


def in_turn(rankings):
    """Each group's first gene, then each group's second, and so on."""
    genes = dict.fromkeys(chain.from_iterable(zip_longest(*rankings)))
    return [gene for gene in genes if gene is not None]


def ranked(adata, key):
    names = adata.uns[key]["names"]
    return in_turn(names[group] for group in names.dtype.names)


def panel(adata):
    sp.tl.ising_panel(adata, "label", max(SIZES), library_key="section")
    return list(adata.uns["ising_panel"]["selected_genes"])


def dissociated(adata):
    return panel(anndata.AnnData(adata.X, adata.obs, adata.var))


def wilcoxon(adata):
    sc.tl.rank_genes_groups(adata, "label", method="wilcoxon", n_genes=max(SIZES))
    return ranked(adata, "rank_genes_groups")


def cosg(adata):
    import cosg

    cosg.cosg(adata, groupby="label", key_added="cosg", n_genes_user=max(SIZES))
    return ranked(adata, "cosg")


def lasso(adata):
    """Each group's genes in the order in which they enter its lasso path, with no coupling."""
    rankings, graph = [], sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(adata.n_obs,) * 2)
    for group in adata.obs["label"].cat.categories:
        y = np.where(adata.obs["label"] == group, 1, -1)
        coef = sp.model.fit_path(adata.X, y, graph, max_beta=0).coef.toarray()
        entered = np.flatnonzero(coef.any(axis=0))
        step = (coef[:, entered] != 0).argmax(axis=0)
        rankings.append(adata.var_names[entered[np.lexsort((-abs(coef[step, entered]), step))]])
    return in_turn(rankings)


def designed(name, adata):
    tiers = designers.design(name, adata)["tiers"]
    return list(dict.fromkeys(chain.from_iterable(map(in_turn, tiers))))


OURS = {"ising_panel": panel, "without coordinates": dissociated}
METHODS = OURS | {"Wilcoxon": wilcoxon, "lasso": lasso, "COSG": cosg}


def splits(adata):
    for fold in np.unique(adata.obs["fold"]):
        train = adata[adata.obs["fold"] != fold]
        sizes = train.obs["label"].map(train.obs["label"].value_counts()).astype(int)
        # rank_genes_groups refuses a group of one cell.
        yield train[sizes > 1].copy(), adata[adata.obs["fold"] == fold].copy()


def macro_f1(train, test, genes):
    model = make_pipeline(
        StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=5000)
    )
    model.fit(train[:, genes].X.toarray(), train.obs["label"])
    truth, predicted = test.obs["label"], model.predict(test[:, genes].X.toarray())
    return f1_score(truth, predicted, labels=np.unique(truth), average="macro")


def compare(loaders, methods, n_folds=None):
    """Print and return the mean macro-F1 over the folds, by tissue and method and by size."""
    rows = []
    for tissue, load in loaders.items():
        for train, test in islice(splits(load()), n_folds):
            for method, choose in methods.items():
                genes = choose(train)
                if len(genes) < max(SIZES):
                    print(f"{method} gives only {len(genes)} genes on a fold of {tissue}.")
                rows += [(tissue, method, n, macro_f1(train, test, genes[:n])) for n in SIZES]
    table = pd.DataFrame(rows, columns=["tissue", "method", "genes", "f1"])
    table = table.pivot_table("f1", ["tissue", "method"], "genes", sort=False)
    print(table.round(3).to_string())
    return table


def accuracy(folder):
    table = compare(tissues(folder), METHODS)
    ours, theirs = (table.xs(method, level="method") for method in ("ising_panel", "Wilcoxon"))
    lead = (ours - theirs).loc[TARGETED, [10, 20]].to_numpy()
    print(
        f"Lead over Wilcoxon at 10 and 20 genes: mean {lead.mean():+.3f}, least {lead.min():+.3f}"
    )
    print("Lead over Wilcoxon with twice the genes:")
    print((ours - theirs.shift(-1, axis=1)).iloc[:, :-1].round(3).to_string())
    loss = (ours - table.xs("without coordinates", level="method")).mean(axis=1)
    print(f"Lost without coordinates, as a mean over the sizes:\n{loss.round(3).to_string()}")
    return lead.mean() >= 0.03 and lead.min() >= -0.01 and loss[TARGETED].max() <= 0.01


def peers(folder):
    designers.install()
    loaders = {name: tissues(folder)[name] for name in FOR_PEERS}
    methods = OURS | {name: partial(designed, name) for name in designers.NAMES}
    table = compare(loaders, methods, n_folds=1)  # each fold costs spapros many minutes
    header("CPU seconds a panel", "ising_panel", *designers.NAMES)
    for tissue, load in loaders.items():
        train, _ = next(splits(load()))
        theirs = (designers.design(name, train)["seconds"] for name in designers.NAMES)
        row(tissue, cpu_seconds(partial(panel, train)), *theirs)
    means = table.mean(axis=1).unstack()
    return (means[list(OURS)].min(axis=1) >= means[designers.NAMES].max(axis=1)).all()


def cpu_seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def cost(folder):
    large = {
        "simulated, 2 domains": partial(simulated, 10_000, 500, n_domains=2),
        "simulated, 4 domains": partial(simulated, 100_000, 500, n_domains=4),
    }
    print(f"{'':24}{'cells':>8}{'genes':>7}{'selection':>11}{'50 genes':>10}{'ratio':>7}")
    ratios = []
    for tissue, load in (tissues(folder) | large).items():
        adata = load()
        select = seconds(partial(sp.tl.ising_select, adata, "label", library_key="section"))
        choose = seconds(partial(sp.tl.ising_panel, adata, "label", 50, library_key="section"))
        ratios.append(choose / select)
        shape = f"{adata.n_obs:8}{adata.n_vars:7}"
        print(f"{tissue:24}{shape}{select:10.2f}s{choose:9.2f}s{ratios[-1]:7.1f}", flush=True)
    return max(ratios) <= 5


def shaped(n_obs, n_groups, n_slides, layout):
    """300 genes, a sixth of them detected in each cell, and regions with blurred borders."""
    rng = np.random.default_rng(0)
    positions = rng.random((n_obs, 2))
    labels = KDTree(rng.random((n_groups, 2))).query(rng.normal(positions, 0.02))[1]
    rates = rng.lognormal(np.log(0.15), 0.5, (n_groups, 300)).astype("f")
    X = (rng.random((n_obs, 300), "f") < rates[labels]) * (1 + rng.random((n_obs, 1), "f"))
    obs = {"label": labels, "section": rng.integers(n_slides, size=n_obs)}
    return anndata.AnnData(LAYOUTS[layout](X), obs, obsm={"spatial": positions})


def shapes(folder):
    """CPU seconds on one thread."""
    calls = {
        "ising_panel": partial(sp.tl.ising_panel, n_genes=50),
        "score_panel": partial(sp.tl.score_panel, panels=list(map(str, range(50)))),
        "ising_beta": sp.tl.ising_beta,
    }

    def timed(adata):
        options = {"labels_key": "label", "library_key": "section", "n_jobs": 1}
        return [cpu_seconds(partial(call, adata, **options)) for call in calls.values()]

    for layout in LAYOUTS:  # compiles the kernels
        timed(shaped(500, 3, 2, layout))
    header("cells", "groups", "slides", "X", *calls)
    small = [(20_000, 8, 1, "CSR"), (20_000, 100, 1, "CSR"), (20_000, 8, 50, "CSR")]
    for shape in [*small, *((200_000, 8, 1, x) for x in LAYOUTS), (200_000, 100, 50, "CSR")]:
        row(*shape, *timed(shaped(*shape)))
    return True


def main():
    parts = {part.__name__: part for part in (accuracy, peers, cost, shapes)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    arguments = parser.parse_args()
    sc.settings.verbosity = "error"
    warnings.simplefilter("ignore", pd.errors.PerformanceWarning)  # from rank_genes_groups
    with threadpool_limits(1):  # the classifier's matrices are too small for threads
        met = parts[arguments.part](arguments.folder)
    sys.exit(0 if met else "A target was missed.")


if __name__ == "__main__":
    main()
