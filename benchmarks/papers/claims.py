"""The claims that go beyond the papers: intervals, robust selection and the Potts model."""

from itertools import product

import numpy as np
import pandas as pd
from anndata import AnnData
from paper_1 import N_SWEEPS, WIDE
from report import check, show

import spatialising as sp

PAPERS_ESTIMATOR = {"only_positive": False, "min_gain": 0, "drop_smooth": False, "max_beta": None}


def nearest_neighbours(n, k, rng):
    return sp.model.scale_graph(sp.model.knn_graph(rng.random((n, 2)), k, n_jobs=1))


def intervals(repetitions=1000):
    """Labels are redrawn on one graph and one X, whose five genes are all active and all given."""
    rng = np.random.default_rng(5)
    settings = [
        ("lattice", sp.sim.lattice((40, 50)), 0.3),
        ("lattice", sp.sim.lattice((40, 50)), 0.8),
        ("1 neighbour", nearest_neighbours(2000, 1, rng), 0.3),
        ("6 neighbours", nearest_neighbours(2000, 6, rng), 0.8),
    ]
    for name, graph, beta in settings:
        data = sp.sim.design(graph, 5, 5, beta=beta, rng=rng)
        samples, plain = (
            sp.sim.gibbs(graph, beta, field, n_samples=repetitions, rng=rng, n_jobs=1)
            for field in (data.X @ data.coef, None)
        )
        for alpha in (0, 0.5):
            options = {"robustness": alpha, "lambdas": 0.01, "n_jobs": 1}
            fits = [sp.model.fit(data.X, y, graph, **options) for y in samples]
            alone = sp.model.estimate_beta(plain, graph, robustness=alpha)
            theta = np.mean([abs(f.coef - data.coef) < 1.96 * f.se for f in fits], axis=0)
            yield {
                "graph": name,
                "beta": beta,
                "alpha": alpha,
                "β": np.mean([abs(f.beta - beta) < 1.96 * f.beta_se for f in fits]),
                "θ, lowest": theta.min(),
                "θ, highest": theta.max(),
                "β without genes": np.mean(abs(alone.beta - beta) < 1.96 * alone.se),
            }


def report_intervals(table):
    show(table := table.set_index(["graph", "beta", "alpha"]))
    low, high = table.min(axis=None), table.max(axis=None)
    check(low >= 0.91 and high <= 0.98, f"95% intervals cover {low:.1%} to {high:.1%}")


def flips(repetitions=50):
    """`ising_select` on the first paper's design, with and without 10% of its labels flipped."""
    rng = np.random.default_rng(6)
    for (n_genes, n_active), _ in product([(50, 5), *WIDE], range(repetitions)):
        graph = sp.sim.erdos_renyi(1200, 5 / 1200, rng=rng)
        data = sp.sim.design(graph, n_genes, n_active, n_sweeps=N_SWEEPS, rng=rng)
        adata = data.to_anndata()
        adata.obs["clean"], adata.obs["flipped"] = data.y, sp.sim.flip(data.y, 0.1, rng=rng)
        for labels, criterion, alpha in product(["clean", "flipped"], ["bic", "ebic"], [0, 0.5]):
            options = {"criterion": criterion, "robustness": alpha}
            fixed = {"connectivity_key": "connectivities", "n_jobs": 1, **PAPERS_ESTIMATOR}
            sp.tl.ising_select(adata, labels, **fixed, **options)
            coef = coefficients(adata, adata.uns["ising"]).loc["1"]
            score = data.score(coef, adata.uns["ising"]["beta"][0])
            yield {"d": n_genes, "labels": labels, **options, **score._asdict()}


def coefficients(adata, result):
    """Groups × all genes."""
    table = result["coefficients"].pivot_table("coef", "group", "gene", observed=True)
    return table.reindex(result["groups"]["group"], columns=adata.var_names).fillna(0)


def report_flips(table):
    means = table.pivot_table(
        ["l2", "n_false", "n_missed"], ["criterion", "d", "labels"], "robustness"
    )
    show(means)
    for (criterion, d, labels), change in (means["l2", 0.5] / means["l2", 0] - 1).items():
        passed = change < 0.2 if labels == "clean" else change <= -0.1
        check(passed, f"{criterion}, {d=}, {labels}: α = 0.5 changes the l2 error by {change:+.1%}")


def potts(repetitions=30, n_genes=200, beta=0.8):
    """Each class has three genes, with coefficients as in the first paper."""
    rng = np.random.default_rng(7)
    for n_classes, n, _ in product([3, 6], [2000, 8000], range(repetitions)):
        adata = AnnData(rng.standard_normal((n, n_genes), np.float32))
        adata.obsp["graph"] = graph = nearest_neighbours(n, 6, rng)
        truth, active = np.zeros((n_classes, n_genes)), np.arange(3 * n_classes)
        truth[active // 3, active] = rng.uniform(0.5, 1, len(active)) * rng.choice(
            [-1, 1], len(active)
        )
        codes = sp.sim.potts(graph, beta, adata.X @ truth.T, n_sweeps=N_SWEEPS, rng=rng, n_jobs=1)
        adata.obs["class"] = pd.Categorical(codes[0])
        for criterion in ("bic", "ebic"):
            options = {"multiclass": "potts", "criterion": criterion, "n_jobs": 1}
            sp.tl.ising_select(
                adata, "class", connectivity_key="graph", **options, **PAPERS_ESTIMATOR
            )
            coef = coefficients(adata, adata.uns["ising"]).to_numpy()
            estimate = adata.uns["ising"]["groups"].iloc[0]
            yield {
                "classes": n_classes,
                "n": n,
                "criterion": criterion,
                "beta": estimate["beta"],
                "beta_error": estimate["beta"] - beta,
                "covered": abs(estimate["beta"] - beta) < 1.96 * estimate["beta_se"],
                "l2": np.linalg.norm(coef - truth),
                "n_false": ((coef != 0) & (truth == 0)).sum(),
                "n_missed": ((coef == 0) & (truth != 0)).sum(),
            }


def report_potts(table):
    settings = table.groupby(["criterion", "classes", "n"])
    show(means := settings.mean().assign(beta_sd=settings["beta"].std()))
    bias = (means["beta_error"].abs() / settings["beta"].sem()).max()
    check(bias < 3, f"the mean estimate of β is within {bias:.1f} standard errors of the truth")
    check(not table["n_missed"].any(), f"{table['n_missed'].sum()} true genes missed in all")
    false = means.loc["ebic", "n_false"].max()
    check(false < 1, f"EBIC selects at most {false:.2f} false genes on average")
