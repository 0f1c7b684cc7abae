"""The test across samples beside pseudobulk tools, with real tissue as the background.

    python benchmarks/samples.py DATA_FOLDER [--studies 20] [--methods spatialising limma]

The folder holds st_arthritis.h5ad, whose six donors are used as they are, and the counts of the
other tissues below. Each of those is cut into eight pieces that stand for patients, and thinned so
that every gene and the depth differ between them. Effects are planted by thinning as well.
It needs pydeseq2, and R with limma.
"""

import argparse
import subprocess
import tempfile
import time
import warnings
from itertools import combinations
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import scanpy as sc
from measure import header, row
from scipy import sparse, stats

import spatialising as sp
from spatialising.sim._tissue import smooth_fields

TISSUES = ["st_arthritis", "visium_dlpfc_151673", "xenium_mouse_brain", "cosmx_lung"]
PATIENT_SD = 0.2  # of a gene's log mean, added to the pieces' own differences
N_PLANTED = 50
EXPECTED = {  # model-labelled, from textbook markers
    "Infiltrate": {"CCL19", "CD52", "MS4A1", "CD79A", "CD3D", "CD3E", "CD2", "LTB", "CXCR4"},
    "Collagenous/Adipose tissue": {"FABP4", "PLIN1", "ADIPOQ", "GPX3", "CFD", "DCN", "GSN"},
    "Synovial cell hyperplasia": {"PRG4", "MMP3", "MMP1", "FN1", "CLIC5", "HTRA1", "CD55"},
}


def ours(X, patient, inside):
    obs = pd.DataFrame({"patient": patient, "side": np.where(inside, "in", "out")})
    adata = anndata.AnnData(X, obs.rename(index=str))
    sp.tl.rank_genes_groups(adata, "side", groups="in", sample_key="patient", n_jobs=1)
    result = adata.uns["rank_genes_groups"]
    return result["pvals"]["in"][np.argsort(result["names"]["in"].astype(int))]


def pseudobulk(X, patient, inside):
    """The rows of X added up by patient and side, their cells, and the design, side last."""
    units, codes = np.unique(2 * patient + inside, return_inverse=True)
    n = np.bincount(codes)
    sums = (sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes))))) @ X).toarray()
    patients = pd.get_dummies(units // 2).to_numpy(float)
    is_paired = patients.shape[1] < len(units)
    return sums, n, np.c_[patients if is_paired else np.ones(len(units)), units % 2]


def plain(X, patient, inside):
    """Log mean shares, all patients alike, and four degrees of freedom from a running mean."""
    sums, n, design = pseudobulk(X / np.maximum(X.sum(axis=1), 1)[:, None], patient, inside)
    overall = sums.sum(axis=0) / n.sum()
    logs = np.log2(sums / n[:, None] + 0.1 * overall + 1e-30)
    coef, squares = np.linalg.lstsq(design, logs, rcond=None)[:2]
    df, scale = len(design) - design.shape[1], np.linalg.inv(design.T @ design)[-1, -1]
    by_mean = pd.Series(squares / df).iloc[np.argsort(overall)]
    trend = by_mean.rolling(max(len(overall) // 20, 30), center=True, min_periods=1).mean()
    variance = (squares + 4 * trend.sort_index().to_numpy()) / (df + 4)
    return 2 * stats.t.sf(abs(coef[-1]) / np.sqrt(scale * variance + 1e-12), df + 4)


def pydeseq2(X, patient, inside):
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    counts, _, design = pseudobulk(X, patient, inside)
    counts, design = (pd.DataFrame(a).rename(index=str, columns=str) for a in (counts, design))
    with warnings.catch_warnings(action="ignore"):
        data = DeseqDataSet(
            counts=counts.astype(int), metadata=design, design=design, n_cpus=1, quiet=True
        )
        data.deseq2()
        test = DeseqStats(data, np.eye(design.shape[1])[-1], n_cpus=1, quiet=True)
        test.summary()
    return test.results_df["pvalue"].fillna(1).to_numpy()


def limma(X, patient, inside):
    counts, _, design = pseudobulk(X, patient, inside)
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("counts", "design")]
        for file, values in zip(files, (counts, design), strict=True):
            np.savetxt(file, values, "%d", ",")
        script = Path(__file__).parent / "peers" / "limma_voom.R"
        seconds, *pvals = map(float, subprocess.check_output(["Rscript", script, *files]).split())
    SECONDS_IN_R.append(seconds)
    return np.array(pvals)


SECONDS_IN_R = []
METHODS = {"spatialising": ours, "plain": plain, "limma": limma, "pydeseq2": pydeseq2}


def thin(X, classes, kept, rng):
    """Keep each count with the probability `kept[its cell's class, its gene]`."""
    X = X.copy()
    chance = kept[np.repeat(classes, np.diff(X.indptr)), X.indices]
    X.data[chance < 1] = rng.binomial(X.data[chance < 1].astype(int), chance[chance < 1])
    X.eliminate_zeros()
    return X


def make_patients(adata, rng):
    """Counts, and each cell's patient and slide."""
    X, positions = sparse.csr_array(adata.X), adata.obsm["spatial"]
    if "donor" in adata.obs:
        return X, *(adata.obs[key].cat.codes.to_numpy(int) for key in ("donor", "section"))
    piece = np.zeros(adata.n_obs, int)
    for _ in range(3):
        along = pd.Series((positions * rng.normal(size=(8, 2))[piece]).sum(axis=1))
        piece = 2 * piece + (along > along.groupby(piece).transform("median")).to_numpy()
    kept = rng.lognormal(0, PATIENT_SD, (8, adata.n_vars))
    return thin(X, piece, kept / kept.max(axis=0) * rng.uniform(0.5, 1, (8, 1)), rng), piece, piece


def region(positions, slide, share, rng):
    """A smooth region on each slide, drawn without a look at the expression."""
    inside = np.zeros(len(slide), bool)
    for code in np.unique(slide):
        own = positions[slide == code] - positions[slide == code].min(axis=0)
        field = smooth_fields(own / own.max(), 1, rng)[:, 0]
        inside[slide == code] = field > np.quantile(field, 1 - share)
    return inside


def studies(adata, rng):
    """One study of each kind: its name, counts, patients, labels and true genes."""
    X, patient, slide = make_patients(adata, rng)
    n, positions, means = patient.max() + 1, adata.obsm["spatial"], X.mean(axis=0)
    inside, arm = region(positions, slide, 0.25, rng), rng.permutation(n)[patient] % 2 == 0
    yield "Null: arms", X, patient, arm, []
    few = ~arm | (rng.random(len(arm)) < 0.02)
    yield "Null: arms, 2% of the cells in one", X[few], patient[few], arm[few], []
    yield "Null: region", X, patient, inside, []
    yield "Null: region of 2%", X, patient, region(positions, slide, 0.02, rng), []

    genes = rng.permutation(np.flatnonzero(means >= np.median(means)))
    shared, private = genes[:N_PLANTED], genes[N_PLANTED : 2 * N_PLANTED]
    kept = np.ones((n, 2, len(means)))
    kept[:, 0, shared] = 0.5
    kept[np.arange(n)[:, None], rng.integers(2, size=(n, N_PLANTED)), private] = 0.5
    planted = thin(X, 2 * patient + inside, kept.reshape(2 * n, -1), rng)
    yield "Twofold in a region", planted, patient, inside, shared
    kept = np.ones((2, len(means)))
    kept[rng.integers(2, size=N_PLANTED), shared] = 0.25
    yield "Fourfold in an arm", thin(X, arm.astype(int), kept, rng), patient, arm, shared


def read(folder, tissue):
    adata = anndata.read_h5ad(folder / f"{tissue}.h5ad")
    return adata[:, ~adata.var_names.str.match("NegPrb|NegControl|BLANK|Unassigned")].copy()


def passing(pvals):
    return np.flatnonzero(stats.false_discovery_control(pvals) < 0.05)


def compare(folder, methods, n_studies):
    records = []
    for tissue in TISSUES:
        adata = read(folder, tissue)
        for seed in range(n_studies):
            for kind, X, patient, inside, true in studies(adata, np.random.default_rng(seed)):
                for method in methods:
                    start = time.process_time()
                    found = passing(METHODS[method](X, patient, inside))
                    seconds = time.process_time() - start
                    seconds += SECONDS_IN_R.pop() if method == "limma" else 0
                    hits = np.isin(found, true).sum()
                    records.append((tissue, kind, method, hits, len(found) - hits, seconds))
    table = pd.DataFrame(records, columns=["tissue", "kind", "method", "true", "false", "seconds"])
    is_null = table["kind"].str.startswith("Null")

    header("Studies with a gene at 5% FDR", *methods)
    for kind, part in table[is_null].groupby("kind"):
        row(kind, *(f"{(part['false'][part['method'] == m] > 0).mean():.0%}" for m in methods))
    header(f"Found of {N_PLANTED}, and other genes", *methods)
    for (kind, tissue), part in table[~is_null].groupby(["kind", "tissue"]):
        means = part.groupby("method")[["true", "false"]].mean().loc[methods]
        row(f"{kind}: {tissue}", *(f"{true:.1f}, {false:.1f}" for true, false in means.to_numpy()))
    header("Median CPU seconds, from the cells' counts", *methods)
    for tissue, part in table.groupby("tissue"):
        row(tissue, *part.groupby("method")["seconds"].median()[methods])


def all_splits(folder):
    header("Tissue", "Splits into two arms", "With a gene at 5% FDR")
    for tissue in TISSUES:
        X, patient, _ = make_patients(read(folder, tissue), np.random.default_rng(0))
        n = patient.max() + 1
        arms = [*combinations(range(1, n), n // 2), *combinations(range(n), n // 2 - 1)]
        found = [len(passing(ours(X, patient, np.isin(patient, arm)))) for arm in arms]
        row(tissue, len(arms), np.count_nonzero(found))


def real_labels(folder):
    adata = read(folder, "st_arthritis")
    sp.tl.rank_genes_groups(adata, "region", sample_key="donor")
    header("Region", "Genes at 5% FDR", "First ten, expected ones in bold")
    for group, expected in EXPECTED.items():
        genes = sc.get.rank_genes_groups_df(adata, group)
        first = (f"**{gene}**" if gene in expected else gene for gene in genes["names"][:10])
        row(group, (genes["pvals_adj"] < 0.05).sum(), ", ".join(first))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--studies", type=int, default=20, help="of each kind on each tissue")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    arguments = parser.parse_args()
    sc.settings.verbosity = 0
    real_labels(arguments.folder)
    all_splits(arguments.folder)
    compare(arguments.folder, arguments.methods, arguments.studies)
