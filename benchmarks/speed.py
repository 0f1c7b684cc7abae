"""Time the path against other lasso solvers, and whole calls against the fastest Wilcoxon test.

    python benchmarks/speed.py [PART ...] [--data FOLDER]

It prints the tables of docs/speed.md. The folder of real sections is optional.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import scanpy as sc
from measure import extra_megabytes, header, row, seconds
from scipy.special import expit
from shapes import SHAPES, section
from tissues import read_all

import spatialising as sp


@cache
def synthetic(name):
    return section(*SHAPES[name])


def real(tissue):
    adata = tissue.adata
    labels = adata.obs[tissue.labels[0]].astype(object)
    adata.obs["group"] = pd.Categorical(labels.where(labels.map(labels.value_counts()) >= 5))
    adata = adata[adata.obs["group"].notna(), adata.X.getnnz(axis=0) > 0].copy()
    if tissue.library_key:  # side by side, so that the path needs to know nothing of slides
        offset = 2 * np.ptp(adata.obsm["spatial"]) * pd.factorize(adata.obs["section"])[0]
        adata.obsm["spatial"] = adata.obsm["spatial"] + offset[:, None]
    return adata


def sections(folder):
    yield from ((name, synthetic(name)) for name in SHAPES)
    yield from ((t.name, real(t)) for t in (read_all(folder) if folder else ()) if t.labels)


def megabytes(X):
    return (X.data.nbytes + X.indices.nbytes + X.indptr.nbytes) / 1e6


def optimality_error(X, y, votes, weights, lambdas, solutions):
    """The worst violation of the optimality conditions along a path, relative to λ."""
    worst = 0
    for lambda_, (intercept, beta, *_), coef in zip(
        lambdas, solutions, solutions[:, 2:], strict=False
    ):
        slopes = -2 * y * expit(-2 * y * (intercept + beta * votes + X @ coef)) / len(y)
        pull = slopes @ X / weights
        genes = np.where(coef == 0, abs(pull) - lambda_, abs(pull + lambda_ * np.sign(coef)))
        worst = max(worst, max(genes.max(), abs(slopes.sum()), abs(slopes @ votes)) / lambda_)
    return f"{worst:.1e}" + (f" (stopped at λ {len(solutions)})" if len(solutions) < 100 else "")


def paths(folder):
    """The largest group against the rest, on 100 λ down to 0.02 of the largest."""
    peers.install()
    header("Data", "Solver", "Seconds", "Times ours", "Extra MB", "Optimality error")
    for name, adata in sections(folder):
        X, groups = adata.X, adata.obs["group"]
        y = np.where(groups == groups.mode()[0], 1, -1)
        graph = sp.model.scale_graph(sp.model.knn_graph(adata.obsm["spatial"], 1))
        first = sp.model.fit(X, y, graph, max_genes=1)
        # glmnet can fail to converge at exactly the λ where the first gene enters.
        lambdas = 1.001 * first.path.lambdas[0] * np.geomspace(1, 0.02, 100)
        problem = {"y": y, "votes": graph @ y, "weights": first.penalty_weights, "lambdas": lambdas}
        error = partial(optimality_error, X.astype(np.float64), *problem.values())

        fit = partial(sp.model.fit_path, X, y, graph, lambdas=lambdas)
        path, ours = fit(), seconds(fit)
        solutions = np.column_stack([path.intercept, path.beta, path.coef.toarray()])
        row(name, "spatialising", ours, "", round(extra_megabytes(fit)), error(solutions))
        with tempfile.TemporaryDirectory() as scratch:
            peers.pose(Path(scratch), X, **problem)
            for peer in peers.PEERS:
                try:
                    theirs, memory, flat = peers.solve(peer, Path(scratch), repeats=2)
                except subprocess.SubprocessError:
                    row("", peer, "did not finish", "", "", "")
                    continue
                solutions = flat.reshape(-1, X.shape[1] + 2)
                row("", peer, theirs, theirs / ours, round(memory), error(solutions))


def select(adata, **options):
    return partial(sp.tl.ising_select, adata, "group", **options)


def rank(adata, **options):
    return partial(sp.tl.rank_genes_groups, adata, "group", **options)


def calls(folder):
    """Default calls on two threads. Ratios are illico's time over ours; memory is a share of X."""
    from illico import asymptotic_wilcoxon
    from loguru import logger

    logger.disable("illico")
    header(
        "Data", "Cells × genes", "illico, s", "Test", "Selection", "Test's memory", "Selection's"
    )
    for name, adata in sections(folder):
        options = {"n_jobs": 2, "library_key": "section" if "section" in adata.obs else None}
        ours = rank(adata, **options), select(adata, **options)
        theirs = partial(
            asymptotic_wilcoxon, adata, True, "group", n_threads=2, return_as_scanpy=True
        )
        peer, *times = (seconds(call, 4) for call in (theirs, *ours))
        memory = (round(extra_megabytes(call) / megabytes(adata.X), 2) for call in ours)
        row(
            name,
            "{:,} × {:,}".format(*adata.shape),
            peer,
            *(f"{peer / t:.2f}×" for t in times),
            *memory,
        )


def variants(folder):
    """Other options and storage, as multiples of the default call on CSR."""
    options = {"robustness": 0.5}, {"multiclass": "potts"}, {"criterion": "ebic"}
    header("Data", "Robust", "Potts", "EBIC", "CSC", "via CSR", "Dense", "via CSR")
    for name, adata in sections(folder):
        plain = seconds(select(adata))
        times = [seconds(select(adata, **option), 2) for option in options]
        for X in adata.X.tocsc(), adata.X.toarray():
            adata.layers["other"] = X
            times += [seconds(select(adata, layer="other"), 2)]
            times += [plain + seconds(partial(type(adata.X), X), 1)]
        del adata.layers["other"]
        row(name, *(round(time / plain, 1) for time in times))


def scaling(folder):
    """Ten times the cells."""
    header("Cells × genes", "Test, s", "Extra MB", "Selection, s", "Extra MB")
    for n_cells, n_genes, density in (20_000, 4500, 0.06), (100_000, 450, 0.18):
        for n in n_cells, 10 * n_cells:
            adata = section(n, n_genes, density)
            both = [
                (seconds(c, 2), round(extra_megabytes(c))) for c in (rank(adata), select(adata))
            ]
            row(f"{n:,} × {n_genes:,}", *both[0], *both[1])


START = """
import time, anndata, numpy as np, scipy.sparse
rng = np.random.default_rng(0)
X = scipy.sparse.csr_matrix(rng.poisson(1, (500, 50)) / 2, dtype=np.float32)
adata = anndata.AnnData(X, {"group": X[:, 0].toarray().ravel() + rng.random(500) > 1})
adata.obsm["spatial"] = rng.random((500, 2))
times = [time.perf_counter()]
call = "select(adata, 'group')"
for step in "import spatialising as sp", "select = sp.tl.ising_select", call, call:
    exec(step)
    times.append(time.perf_counter())
print(*np.diff(times))
"""


def start(folder):
    """Seconds in a new process, after importing anndata."""
    header("Process", "Import", "Loading `sp.tl`", "First call", "Second call")
    with tempfile.TemporaryDirectory() as empty:
        for name in "The first ever", "Any later one":
            environment = os.environ | {"NUMBA_CACHE_DIR": empty}
            times = subprocess.check_output([sys.executable, "-c", START], env=environment)
            row(name, *(round(float(time), 3) for time in times.split()))


def wide(folder):
    """Every function, on inputs unlike those above."""
    header("Call", "3,000 × 2,000", "50,000 × 1,000")
    table = {}
    for shape in (3000, 2000, 0.2), (50_000, 1000, 0.1):
        adata, rng = section(*shape, rng=1), np.random.default_rng(0)
        x = adata.obsm["spatial"][:, 0]
        adata.obs["strip"] = pd.qcut(x, 50, labels=False).astype(str)
        adata.obs["field"] = (adata.obsm["spatial"] // 60 @ [1, 20]).astype(int).astype(str)
        adata.obs["patient"] = rng.integers(8, size=len(x)).astype(str)
        adata.layers["csc"], adata.layers["dense"] = adata.X.tocsc(), adata.X.toarray()
        many, calls = section(*shape, n_groups=100, rng=1), {}
        for name, call in ("`rank_genes_groups`", rank), ("`ising_select`", select):
            calls |= {
                f"{name}, 100 groups": call(many),
                f"{name}, 50 slides": call(adata, library_key="strip"),
                f"{name}, 289 fields of view as a covariate": call(adata, covariates="field"),
                f"{name}, 8 patients": call(adata, sample_key="patient"),
                f"{name}, against a reference": call(adata, reference="0"),
                f"{name}, CSC": call(adata, layer="csc"),
                f"{name}, dense": call(adata, layer="dense"),
                f"{name}, defaults": call(adata),
            }
        for name, call in {
            **calls,
            "`ising_beta`": partial(sp.tl.ising_beta, adata, "group"),
            "`ising_panel`, 50 genes": partial(sp.tl.ising_panel, adata, "group", 50),
            "`score_panel`": partial(sp.tl.score_panel, adata, "group"),
            "`ising_stability`": partial(sp.tl.ising_stability, adata),
            "`ising_denoise`": partial(sp.tl.ising_denoise, adata),
            "`ising_predict`": partial(sp.tl.ising_predict, adata, "group", source=adata),
            "`recluster`": partial(sp.tl.recluster, adata),
            "`get.ising_genes`": partial(sp.get.ising_genes, adata),
        }.items():
            table.setdefault(name, []).append(seconds(call, 2 if adata.n_obs < 10_000 else 1))
    for name, times in table.items():
        row(name, *times)


def main():
    parts = {part.__name__: part for part in (paths, calls, variants, scaling, start, wide)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default all")
    parser.add_argument("--data", type=Path, help="the folder of real sections")
    arguments = parser.parse_args()
    sc.settings.verbosity = "error"
    warnings.simplefilter("ignore", pd.errors.PerformanceWarning)
    for part in [parts[name] for name in arguments.parts or parts]:
        print(f"\n{part.__doc__}")
        part(arguments.data)


if __name__ == "__main__":
    main()
