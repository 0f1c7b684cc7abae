"""Section 4.2 of *High Dimensional Logistic Regression Under Network Dependence*."""

from itertools import product

import numpy as np
from matplotlib.ticker import LogLocator
from report import check, panels, shared_legend, show

import spatialising as sp

PENALISED, LASSO, REFIT = "penalised, BIC (the paper's)", "plain lasso, BIC", "refit, EBIC (ours)"
AS_PRINTED = "β-model, as printed"  # it has next to no edges, so no check applies
WIDE = [(200, 5), (600, 10)]  # genes and active genes, at N = 1200
N_SWEEPS = 50  # the paper's 30,000 single updates are 25 sweeps at N = 1200


def two_blocks(n, within, between, rng):
    probabilities = np.array([[within, between], [between, within]]) / n
    return sp.sim.stochastic_block([n // 2] * 2, probabilities, rng=rng)


def printed_beta_model(n, rng):
    u = np.arange(1, n + 1)
    return sp.sim.beta_model(-200 / n * u * np.log(np.log(u + 1)), rng=rng)


def sparse_beta_model(n, rng):
    """Propensities that span a factor of e², shifted to a mean degree of about 1."""
    spread = np.linspace(-1, 1, n)
    return sp.sim.beta_model(spread - np.log(np.exp(spread).mean() * np.sqrt(n)), rng=rng)


PATH_ENSEMBLES = {
    "Erdős–Rényi": lambda n, rng: sp.sim.erdos_renyi(n, 5 / n, rng=rng),
    "block model": lambda n, rng: two_blocks(n, 4, 8, rng),
}
SIZE_ENSEMBLES = {
    "Erdős–Rényi": lambda n, rng: sp.sim.erdos_renyi(n, 1 / n, rng=rng),
    "block model": lambda n, rng: two_blocks(n, 0.5, 1, rng),
    "preferential attachment": lambda n, rng: sp.sim.preferential_attachment(n, rng=rng),
    "β-model, degree 1": sparse_beta_model,
    AS_PRINTED: printed_beta_model,
}


def papers_path(data, **options):
    """The paper's estimator has no intercept, and the same penalty for every gene."""
    weights = np.ones(len(data.coef))
    return sp.model.fit_path(
        data.X,
        data.y,
        data.graph,
        penalty_weights=weights,
        fit_intercept=False,
        n_jobs=1,
        **options,
    )


def errors(graph, rng, n_genes=50, n_active=5, beta=0.3):
    """A row for each estimator, on one draw. The l1 and l2 errors are of θ and β together."""
    data = sp.sim.design(graph, n_genes, n_active, beta=beta, n_sweeps=N_SWEEPS, rng=rng)
    ours = sp.model.fit(data.X, data.y, graph, criterion="ebic", n_jobs=1)
    estimates = {}
    for name, path in {PENALISED: papers_path(data), LASSO: papers_path(data, beta=0)}.items():
        best = path.bic.argmin()
        estimates[name] = path.coef[[best]].toarray()[0], path.beta[best]
    for name, (coef, coupling) in (estimates | {REFIT: (ours.coef, ours.beta)}).items():
        score = data.score(coef, coupling)._asdict()
        yield {"estimator": name, "edges": graph.nnz // 2, "l2_theta": data.score(coef).l2, **score}


def paths():
    rng = np.random.default_rng(0)
    for (name, make), (n_genes, n_active) in product(PATH_ENSEMBLES.items(), WIDE):
        data = sp.sim.design(make(1200, rng), n_genes, n_active, n_sweeps=N_SWEEPS, rng=rng)
        path = papers_path(data, lambdas=np.geomspace(0.1, 0.001, 100))
        for (step, gene), coef in np.ndenumerate(path.coef.toarray()):
            row = {"panel": f"{name}, d = {n_genes}", "lambda": path.lambdas[step], "gene": gene}
            yield row | {"active": gene < n_active, "coef": coef}


def report_paths(table):
    figure, axes = panels(1, 4)
    for ax, (title, rows) in zip(axes.flat, table.groupby("panel", sort=False), strict=True):
        coef = rows.pivot_table("coef", "lambda", ["active", "gene"])
        ax.plot(coef[False], color="0.7", linewidth=0.4)
        ax.plot(coef[True], color="C3", linewidth=1)
        ax.set(title=title, xscale="log", xlabel="λ")
        exact = coef.index[(coef[True] != 0).all(axis=1) & (coef[False] == 0).all(axis=1)]
        print(f"{title}: exactly the true genes for λ from {exact.min():.3f} to {exact.max():.3f}")
    axes[0, 0].set_ylabel("coefficient")
    return figure


def size(repetitions=50):
    rng = np.random.default_rng(1)
    for (name, make), n in product(SIZE_ENSEMBLES.items(), [*range(200, 1201, 200), 2400, 4800]):
        for _ in range(repetitions):
            yield from ({"ensemble": name, "n": n, **row} for row in errors(make(n, rng), rng))


def report_size(table):
    figure, axes = panels(2, len(SIZE_ENSEMBLES), sharex=True, sharey="row")
    for column, (name, rows) in zip(axes.T, table.groupby("ensemble", sort=False), strict=True):
        draw_errors(column, rows, "n", name, "N")
        column[1].set_xticks([200, 1200, 4800])
        means = rows.pivot_table("l2", "n", "estimator").loc[1200:]
        ratio = (means[REFIT] / means[PENALISED]).max()
        findings = f"{name}, N ≥ 1200: the refit has at most {ratio:.3f} of the penalised l2 error"
        if name == AS_PRINTED:
            print(f"{findings}; edges: {rows.groupby('n')['edges'].median().to_dict()}")
        else:
            check(ratio <= 1 / 3, findings)
    # Three sizes of one ensemble fix a slope only to ±0.06, so the ensembles are pooled.
    refit = table[(table["estimator"] == REFIT) & (table["n"] >= 1200)]
    l2 = refit[refit["ensemble"] != AS_PRINTED].groupby("n")["l2"].mean()
    slope = np.polyfit(np.log(l2.index), np.log(l2), 1)[0]
    check(abs(slope + 0.5) < 0.1, f"the refit's l2 error falls as N^{slope:.2f}")
    measures = ["l1", "l2", "l2_theta", "n_false", "n_missed"]
    show(
        table.query("n in (200, 1200, 4800)")
        .groupby(["ensemble", "n", "estimator"])[measures]
        .mean()
    )
    return figure


def wide(repetitions=50):
    rng = np.random.default_rng(2)
    for (name, make), shape, _ in product(PATH_ENSEMBLES.items(), WIDE, range(repetitions)):
        setting = {"setting": f"{name}, d = {shape[0]}"}
        yield from (setting | row for row in errors(make(1200, rng), rng, *shape))


def report_wide(table):
    means = table.groupby(["setting", "estimator"])[["l1", "l2", "n_false", "n_missed"]].mean()
    show(means)
    for name, l2 in means["l2"].unstack().iterrows():
        ratio = l2[REFIT] / l2[PENALISED]
        check(ratio <= 1 / 3, f"{name}: the refit has {ratio:.3f} of the penalised l2 error")


def density(repetitions=30):
    rng = np.random.default_rng(3)
    for beta, c, _ in product([0.15, 0.3], [1, 3, 10, 30, 100, 300], range(repetitions)):
        graph = sp.sim.erdos_renyi(600, c / 600, rng=rng)
        yield from ({"beta": beta, "c": c, **row} for row in errors(graph, rng, beta=beta))


def report_density(table):
    figure, axes = panels(2, 2, sharex=True, sharey="row")
    figure.set_figwidth(8)
    for column, (beta, rows) in zip(axes.T, table.groupby("beta"), strict=True):
        draw_errors(column, rows, "c", f"β = {beta}", "mean degree")
    show(table.pivot_table(["l2", "l2_theta"], ["beta", "c"], "estimator"))
    return figure


def draw_errors(column, rows, x, title, xlabel):
    """The l1 error above the l2 error, with bars of one standard deviation."""
    for ax, norm in zip(column, ("l1", "l2"), strict=True):
        for name, own in rows.groupby("estimator", sort=False):
            error = own.groupby(x)[norm].agg(["mean", "std"])
            ax.errorbar(error.index, error["mean"], error["std"], label=name, elinewidth=0.6)
        ax.set(xscale="log", yscale="log", ylabel=f"{norm} error", xlabel=xlabel)
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter("{x:g}")
        ax.minorticks_off()
        ax.label_outer()
    column[0].set_title(title)
    if not column[0].figure.legends:
        shared_legend(column[0])
