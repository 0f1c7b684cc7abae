"""Sections 2.3, 3 and 4.1 of *Robust Estimation for Dependent Binary Network Data*."""

from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from github import read_github
from paper_1 import two_blocks
from report import check, panels, show

import spatialising as sp

N, LOG_N = 2000, np.log(2000)
ALPHAS = [0, 0.25, 0.5, 0.75, 1]
ACROSS_BETA = "G(N, 5/N), 5% flips"
# The roots of the paper's equation (4), from a separate implementation.
GITHUB_ROOTS = {0: 0.1183, 0.1: 0.1595, 0.5: 0.2414, 0.9: 0.2821}


class Setting(NamedTuple):
    title: str
    make: Any
    beta: float
    contaminate: Any = sp.sim.flip
    fractions: tuple = (0, 0.05, 0.1)
    n_samples: int = 1000
    n_sweeps: int = 500


def random_graph(degree):
    return partial(sp.sim.erdos_renyi, N, degree / N)


FORCED = sp.sim.force_positive, (0, 0.2, 0.4)
SETTINGS = [
    Setting("chain", partial(sp.sim.lattice, N), 0.5, *FORCED, n_sweeps=100),
    Setting("80 × 80", partial(sp.sim.lattice, (80, 80)), 0.5, *FORCED, n_sweeps=100),
    Setting("80 × 80 unscaled", partial(sp.sim.lattice, (80, 80), scale=False), 0.5, *FORCED),
    Setting("G(N, 5/N)", random_graph(5), 0.8),
    Setting("G(N, 5/N)", random_graph(5), 1.6),
    Setting("G(N, log N/N)", random_graph(LOG_N), 1.5),
    Setting("G(N, 1/√N)", random_graph(N**0.5), 1.5, n_sweeps=100),
    Setting("block model", partial(two_blocks, N, 4 * LOG_N, LOG_N, 0), 1.0),
    # This one has two million edges.
    Setting("SK", partial(sp.sim.sherrington_kirkpatrick, N), 1.0, n_samples=128, n_sweeps=200),
    *(Setting(ACROSS_BETA, random_graph(5), b, fractions=(0.05,)) for b in (0.4, 1.2, 2.0)),
]


def contamination():
    rng = np.random.default_rng(4)
    for title, make, beta, contaminate, fractions, n_samples, n_sweeps in SETTINGS:
        graph, options = make(), {"n_samples": n_samples, "n_sweeps": n_sweeps}
        clean = sp.sim.gibbs(graph, beta, rng=rng, n_jobs=1, **options)
        for fraction in fractions:
            y = contaminate(clean, fraction, rng=rng)
            errors = sp.model.estimate_beta(y, graph, robustness=ALPHAS).beta - beta
            for alpha, error in zip(ALPHAS, errors.T, strict=True):
                row = {"title": title, "beta": beta, "fraction": fraction, "alpha": alpha}
                yield row | {"bias": error.mean(), "MSE": np.mean(error**2)}


def report_contamination(table):
    """Two rows of MSE, each above its row of bias."""
    figure, axes = panels(4, 5, sharex=True)
    across = table["title"] == ACROSS_BETA
    table["panel"] = (table["title"] + ", β = " + table["beta"].astype(str)).mask(
        across, ACROSS_BETA
    )
    table["line"] = table["fraction"].map("{:.0%}".format)
    table.loc[across, "line"] = "β=" + table["beta"].astype(str)
    pairs = np.vstack([axes[:2].T, axes[2:].T])
    for pair, (title, rows) in zip(pairs, table.groupby("panel", sort=False), strict=True):
        for ax, measure in zip(pair, ("MSE", "bias"), strict=True):
            for label, line in rows.groupby("line", sort=False):
                ax.plot(line["alpha"], line[measure], label=label)
            if ax in axes[:, 0]:
                ax.set_ylabel(measure)
        pair[0].set_title(title, fontsize="medium")
        pair[0].set_ylim(0, 1.3 * rows["MSE"].max())  # room for the legend
        crowded = {"handlelength": 0.7, "handletextpad": 0.3, "columnspacing": 0.7}
        pair[0].legend(loc="upper center", ncols=3, fontsize="small", frameon=False, **crowded)
    figure.supxlabel("α", fontsize="medium")
    shown = table.query("alpha in (0, 0.5, 1)")
    show(shown.pivot_table(["MSE", "bias"], ["panel", "line"], "alpha", sort=False))
    return figure


def sensitivity():
    graphs = {
        "G(100, 5/100)": sp.sim.erdos_renyi(100, 0.05),
        "Sherrington–Kirkpatrick": sp.sim.sherrington_kirkpatrick(100),
    }
    for (name, graph), beta in product(graphs.items(), [0.25, 0.5, 1.0, 1.5]):
        y = sp.sim.gibbs(graph, beta, n_samples=1000, n_sweeps=500, n_jobs=1)
        for alpha in ALPHAS:
            found = sp.model.gross_error_sensitivity(graph, beta, robustness=alpha, y=y)
            yield {"graph": name, "beta": beta, "alpha": alpha, "bound": found.lower_bound}


def report_sensitivity(table):
    figure, axes = panels(1, 2)
    figure.set_figwidth(7)
    for ax, (name, rows) in zip(axes.flat, table.groupby("graph"), strict=True):
        for beta, line in rows.groupby("beta"):
            ax.plot(line["alpha"], line["bound"], label=f"β = {beta}")
        ax.set(title=name, xlabel="α", ylim=0)
    axes[0, 0].set_ylabel("sensitivity (lower bound)")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right", frameon=False)
    show(table.pivot_table("bound", ["graph", "beta"], "alpha"))
    return figure


def github(folder):
    y, graph = read_github(folder)
    for alpha in np.arange(11) / 10:
        estimate = sp.model.estimate_beta(y, graph, robustness=alpha)
        left_out = sp.model.leave_one_out(y, graph, robustness=alpha)
        row = {"alpha": alpha, "beta": estimate.beta, "se": estimate.se}
        yield row | {"accuracy": left_out.accuracy, "probability": left_out.mean_probability}


def report_github(table):
    table = table.set_index("alpha")
    figure, [[left, right]] = panels(1, 2)
    figure.set_figwidth(7)
    left.errorbar(table.index, table["beta"], 1.96 * table["se"], elinewidth=0.6)
    left.set(title="β and its 95% interval", xlabel="α")
    right.plot(table["accuracy"], label="share that is the likelier label")
    right.plot(table["probability"], label="mean probability")
    right.set(title="left-out labels", xlabel="α")
    right.legend(loc="center", bbox_to_anchor=(0.5, 0.72), frameon=False)
    show(table)
    found = table.loc[list(GITHUB_ROOTS), "beta"].round(4).to_dict()
    check(found == GITHUB_ROOTS, f"roots {found}")
    return figure
