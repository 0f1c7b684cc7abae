"""The default selection's gene lists on real tissue. Exits non-zero if a target is missed.

    python benchmarks/selection.py DATA_FOLDER [--quick] [--only PART ...] [--earlier LISTS.json]

docs/accuracy.md says which targets are missed today. `--quick` runs only `breast` and `cortex`,
which pass. It leaves out `decoys`, which one cortex section fails.

`--save LISTS.json` only stores the lists that the installed release selects on the training cells.
`--earlier` compares with such a file. The 72 breast cancer genes were picked on that same section,
mostly as cluster markers.
"""

import argparse
import json
import sys
import warnings
from itertools import product
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import scanpy as sc
from measure import header, row
from papers.report import check, missed
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import scale
from textbook import textbook_markers
from threadpoolctl import threadpool_limits
from tissues import logarithms, read_all, two_clusters

import spatialising as sp

PAPER_GENES = {"CRISP3", "SLITRK6", "IGLC2"}
CORTEX_GENES = {"PCP4", "HPCAL1", "MBP"}
LARGE_SECTIONS = ("cosmx_lung", "merfish_hypothalamus", "xenium")
NULL_KINDS = ["mixed", "small", "large", "bands"]
PLAIN_LASSO = {"max_beta": 0, "drop_smooth": False, "only_positive": False, "min_gain": 0}
N_DECOYS = 300
LENGTH_SCALE = 0.12  # of the decoys' fields, as a share of the section's side
CLASSIFIER_CELLS = 6000


def select(tissue, key, adata=None, **options):
    """Each fitted group's genes, the best first."""
    adata = tissue.adata if adata is None else adata
    sp.tl.ising_select(adata, key, library_key=tissue.library_key, n_jobs=1, **options)
    groups, genes = adata.uns["ising"]["groups"], adata.uns["ising"]["coefficients"]
    fitted = groups.dropna(subset="beta")["group"]
    return {group: list(genes["gene"][genes["group"] == group]) for group in fitted}


def label_sets(tissues):
    return [(f"{tissue.name}: {key}", tissue, key) for tissue in tissues for key in tissue.labels]


def named(tissues, start):
    return [tissue for tissue in tissues if tissue.name.startswith(start)]


def union(lists):
    return sorted({gene for genes in lists.values() for gene in genes})


def some_cells(adata, share, seed=0):
    """A mask of that share of the cells, rounded down."""
    return np.random.default_rng(seed).permutation(adata.n_obs) < int(share * adata.n_obs)


def n_lower(adata, key, found):
    """How many of the genes have a lower mean in their group than in the other fitted groups."""
    values, labels = adata[:, union(found)].to_df(), adata.obs[key].astype(str)
    rests = {group: labels.isin(found) & (labels != group) for group in found}
    gaps = {g: values[labels == g].mean() - values[rest].mean() for g, rest in rests.items()}
    return sum((gaps[group][genes] < 0).sum() for group, genes in found.items())


def lists(tissues):
    sizes, lower, known = [], 0, []
    for name, tissue, key in label_sets(tissues):
        found, textbook = select(tissue, key), textbook_markers(tissue)
        sizes += map(len, found.values())
        lower += n_lower(tissue.adata, key, found) if len(found) > 2 else 0
        print(name)
        for group, genes in found.items():
            is_missed = group in textbook and textbook[group].isdisjoint(genes[:3])
            known += [not is_missed] * (group in textbook)
            print(f"    {group}{' (no textbook marker leads)' * is_missed}:", *genes)
    median, filled = np.median(sizes), np.count_nonzero(sizes)
    check(median <= 10 and max(sizes) <= 30, f"genes a group: median {median:g}, most {max(sizes)}")
    check(filled >= 0.9 * len(sizes), f"{filled} of {len(sizes)} groups have a gene")
    check(not lower, f"{lower} genes are lower in their group")
    check(np.mean(known) >= 0.9, f"textbook marker in the first 3: {sum(known)} of {len(known)}")


def growth(tissues):
    header("Genes a group", "A tenth of the cells", "All cells")
    totals = np.zeros(2)
    for name, tissue, key in label_sets(named(tissues, LARGE_SECTIONS)):
        tenth = select(tissue, key, tissue.adata[some_cells(tissue.adata, 0.1)].copy())
        both = tenth, select(tissue, key)
        counts = np.array([sum(len(found[group]) for group in tenth) for found in both])
        row(name, *counts / len(tenth))
        totals += counts
    rise = totals[1] / totals[0] - 1
    check(rise < 0.5, f"ten times the cells lengthen the lists by {rise:.0%}")


def training_genes(tissue, key):
    return union(select(tissue, key, tissue.adata[some_cells(tissue.adata, 2 / 3)].copy()))


def held_out_f1(tissue, key, genes):
    is_training, labels = some_cells(tissue.adata, 2 / 3), tissue.adata.obs[key].to_numpy(str)
    X = scale(tissue.adata[:, genes].to_df().to_numpy(float))
    cells = np.random.default_rng(0).permutation(np.flatnonzero(is_training))[:CLASSIFIER_CELLS]
    classifier = LogisticRegression(class_weight="balanced", tol=1e-3, max_iter=500)
    predicted = classifier.fit(X[cells], labels[cells]).predict(X[~is_training])
    return f1_score(labels[~is_training], predicted, average="macro")


def classification(tissues, earlier=None):
    """Genes are selected, and a classifier is trained, without a random third of the cells."""
    header("Labels", "Genes", "Macro-F1", *["Earlier genes", "Their macro-F1"] * bool(earlier))
    scores = []
    for name, tissue, key in label_sets(tissues):
        versions = [training_genes(tissue, key), *([earlier[name]] if earlier else [])]
        scores.append([held_out_f1(tissue, key, genes) for genes in versions])
        row(name, *np.ravel([*zip(map(len, versions), np.round(scores[-1], 3), strict=True)]))
    now, *before = np.mean(scores, axis=0)
    print(f"  mean macro-F1 {now:.3f}")
    if earlier:
        check(now >= before[0], f"no worse than the earlier lists' {before[0]:.3f}")


def jaccard(*both):
    first, second = ({(g, gene) for g, genes in x.items() for gene in genes} for x in both)
    return len(first & second) / len(first | second)


def rotated(adata, angle=0.6):
    result, cos, sin = adata.copy(), np.cos(angle), np.sin(angle)
    result.obsm["spatial"] = adata.obsm["spatial"] @ np.array([[cos, sin], [-sin, cos]])
    return result


def overlap(tissues):
    changes = {
        "0.1% of the cells dropped": (0.9, lambda adata: adata[some_cells(adata, 0.999)].copy()),
        "rotated": (0.9, rotated),
        "scaled": (0.8, lambda adata: sc.pp.scale(adata, max_value=10, copy=True)),
    }
    header("Jaccard overlap of (group, gene)", *changes)
    table = []
    for name, tissue, key in label_sets(tissues):
        found = select(tissue, key)
        others = (select(tissue, key, change(tissue.adata)) for _, change in changes.values())
        table.append([jaccard(found, other) for other in others])
        row(name, *table[-1])
    for (name, (target, _)), values in zip(changes.items(), np.transpose(table), strict=True):
        check(values.mean() >= target, f"{name}: mean {values.mean():.2f}, least {min(values):.2f}")


def nulls(tissues, n_draws=2):
    header("Tissue", "Meaningless regions with a gene", "Genes from half the depth")
    has_gene, from_depth = [], 0
    for tissue in tissues:
        rng, adata = np.random.default_rng([*tissue.name.encode()]), tissue.adata
        positions, options = adata.obsm["spatial"], {"slides": tissue.slides, "rng": rng}
        own, genes = [], "no counts"
        for kind in NULL_KINDS * n_draws:
            adata.obs["null"] = sp.sim.null_labels(positions, kind, **options)
            own += map(bool, select(tissue, "null").values())
        if tissue.counts is not None:
            adata.obs["null"] = labels = sp.sim.null_labels(
                positions, "mixed", n_groups=2, **options
            )
            thinned = logarithms(adata, sp.sim.thin(tissue.counts, labels == 0, rng=rng))
            from_depth += (genes := len(union(select(tissue, "null", thinned))))
        row(tissue.name, f"{sum(own)} of {len(own)}", genes)
        has_gene += own
    share = np.mean(has_gene)
    check(share <= 0.1, f"{share:.1%} of {len(has_gene)} meaningless regions get a gene")
    check(not from_depth, f"{from_depth} genes from depth alone")


def breast(tissues):
    (tissue,) = named(tissues, "visium_breast_cancer")
    adata = tissue.adata
    adata.obs["cluster"] = two_clusters(adata)
    for k in (1, 2, 3):
        genes = union(select(tissue, "cluster", k=k))
        check(len(genes) <= 15 and set(genes) >= PAPER_GENES, f"k={k}: {' '.join(genes)}")
        sp.tl.recluster(adata, n_jobs=1)
        ari = adata.uns["ising_leiden"]["ari"]
        check(ari >= 0.9, f"k={k}: clusters on these {len(genes)} genes have an ARI of {ari:.3f}")


def cortex(tissues):
    sizes = []
    for tissue in named(tissues, "visium_dlpfc"):
        print(tissue.name)
        adata, found = tissue.adata, select(tissue, "layer")
        sizes += map(len, found.values())
        check(adata.uns["ising"]["groups"]["converged"].all(), "every fit converged")
        markers = CORTEX_GENES.intersection(union(found))
        check(markers == CORTEX_GENES, f"selects {' '.join(sorted(markers))}")
        rarest = (adata[:, union(found)].to_df() > 0).mean().min()
        check(rarest >= 0.01, f"the rarest selected gene is seen in {rarest:.1%} of spots")
        adata.obsp["six"] = kneighbors_graph(adata.obsm["spatial"], 6)
        both = found, select(tissue, "layer", connectivity_key="six")
        is_right = all("MBP" in genes["WM"] and "PCP4" in genes["L5"] for genes in both)
        check(is_right, "MBP marks WM and PCP4 marks L5, also on a given graph")
    filled = np.count_nonzero(sizes)
    check(filled >= 0.9 * len(sizes), f"{filled} of {len(sizes)} layers have a gene")


def with_decoys(adata):
    """Add logarithms of Poisson counts from smooth fields that know nothing of the labels."""
    rng = np.random.default_rng(0)
    unit = adata.obsm["spatial"] / np.ptp(adata.obsm["spatial"], axis=0).max()
    covariance = np.exp(-cdist(unit, unit, "sqeuclidean") / (2 * LENGTH_SCALE**2))
    root = np.linalg.cholesky(covariance + 1e-6 * np.eye(len(unit)))
    decoys = rng.poisson(np.exp(root @ rng.normal(size=(len(unit), N_DECOYS))))
    # The decoys do not count towards depth, so that the real genes keep their values.
    X = sparse.hstack([adata.X, sparse.csr_matrix(np.log1p(decoys, dtype=np.float32))], "csr")
    var = pd.DataFrame(index=[*adata.var_names, *(f"decoy_{j}" for j in range(N_DECOYS))])
    return anndata.AnnData(X, adata.obs, var, obsm=dict(adata.obsm))


def decoys(tissues):
    for tissue in named(tissues, "visium_dlpfc"):
        noisy = with_decoys(tissue.adata)
        ours, lasso = (
            sum(gene.startswith("decoy_") for gene in union(select(tissue, "layer", noisy, **o)))
            for o in ({}, PLAIN_LASSO)
        )
        check(ours <= 7, f"{tissue.name}: {ours} of {N_DECOYS} decoys; a plain lasso takes {lasso}")


def flips(_, repetitions=20):
    """This part alone is simulated, by the first paper's design, as it needs true coefficients."""
    errors = np.zeros((2, 2))
    for seed in range(repetitions):
        data = sp.sim.design(sp.sim.erdos_renyi(1200, 5 / 1200, rng=seed), 50, 5, rng=seed)
        adata = data.to_anndata()
        for is_flipped, is_robust in product((0, 1), repeat=2):
            adata.obs["y"] = sp.sim.flip(data.y, 0.1 * is_flipped, rng=seed)
            options = {"connectivity_key": "connectivities", "robustness": 0.5 * is_robust}
            sp.tl.ising_select(adata, "y", n_jobs=1, **options)
            genes = adata.uns["ising"]["coefficients"].query("group == '1'").set_index("gene")
            coef = genes["coef"].reindex(adata.var_names, fill_value=0)
            errors[is_flipped, is_robust] += data.score(coef, adata.uns["ising"]["beta"][0]).l2
    clean, flipped = errors[:, 1] / errors[:, 0] - 1
    check(flipped <= -0.1, f"with 10% flips, robustness=0.5 changes the l2 error by {flipped:+.0%}")
    check(clean < 0.2, f"with clean labels, by {clean:+.0%}")


def main():
    parts = lists, growth, classification, overlap, nulls, breast, cortex, decoys, flips
    parts = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--quick", action="store_true", help="the breast and cortex parts alone")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--save", type=Path, help="where to store the training cells' lists")
    parser.add_argument("--earlier", type=Path, help="stored lists to compare with")
    arguments = parser.parse_args()
    tissues = list(read_all(arguments.folder, "visium*" if arguments.quick else "*"))
    if not named(tissues, "visium_dlpfc"):
        parser.error(f"{arguments.folder} holds no visium_dlpfc_*.h5ad")
    if arguments.save:
        saved = {name: training_genes(tissue, key) for name, tissue, key in label_sets(tissues)}
        arguments.save.write_text(json.dumps(saved))
        return
    if arguments.earlier:
        earlier = json.loads(arguments.earlier.read_text())
        parts["classification"] = lambda tissues: classification(tissues, earlier)
    for name in ["breast", "cortex"] if arguments.quick else arguments.only:
        print(f"\n## {name}", flush=True)
        parts[name](tissues)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "zero-centering|Some cells have zero counts")
    with threadpool_limits(1):
        main()
    sys.exit(f"{len(missed)} targets missed" if missed else 0)
