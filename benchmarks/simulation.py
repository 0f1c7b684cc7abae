"""Time the samplers and leave-one-out, and measure the memory of the sparse ensembles.

    python benchmarks/simulation.py [DATA_FOLDER]

Times are wall times on one thread. Exits non-zero if a target is missed.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from measure import extra_megabytes, seconds
from papers.github import read_github
from papers.report import check, missed
from threadpoolctl import threadpool_limits

import spatialising as sp

ENSEMBLES = {
    "lattice": lambda n: sp.sim.lattice((n // 1000, 1000)),
    "regular": lambda n: sp.sim.regular(n, 5),
    "Erdős–Rényi": lambda n: sp.sim.erdos_renyi(n, 5 / n),
    "block": lambda n: sp.sim.stochastic_block([n // 2] * 2, np.array([[8, 2], [2, 8]]) / n),
    "β-model": lambda n: sp.sim.beta_model(np.linspace(-1, 1, n) + np.log(4 / n) / 2),
    "attachment": lambda n: sp.sim.preferential_attachment(n, 2),
}


def numpy_yardstick():
    """Draw and exponentiate 2e8 uniforms, in a buffer that stays in cache."""
    rng, buffer = np.random.default_rng(0), np.empty(100_000)
    for _ in range(2000):
        np.exp(rng.random(out=buffer), out=buffer)


def samplers():
    def sample(n, n_samples):
        graph = sp.sim.erdos_renyi(n, 5 / n)
        return partial(sp.sim.gibbs, graph, 0.8, n_samples=n_samples, n_sweeps=100, n_jobs=1)

    ours, numpy = seconds(sample(2000, 1000)), seconds(numpy_yardstick)
    check(ours <= numpy, f"1000 samples of 100 sweeps, N=2000: {ours:.2f} s; NumPy {numpy:.2f} s")
    for n, n_samples in [(20_000, 1000), (10**6, 1)]:
        print(f"{n_samples} of 100 sweeps, N={n}: {seconds(sample(n, n_samples), 1):.2f} s")


def build(name, n):
    """Edges, seconds and growth of peak memory in bytes; run it in a fresh process."""
    ENSEMBLES[name](2000)
    graphs, taken = [], []
    growth = extra_megabytes(
        lambda: taken.append(seconds(lambda: graphs.append(ENSEMBLES[name](n)), 1))
    )
    return graphs[0].nnz // 2, taken[0], 1e6 * growth


def ensembles():
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name in ENSEMBLES:
            for n in (10**5, 10**6):
                edges, took, peak = pool.submit(build, name, n).result()
                print(
                    f"{name}, {n=}: {edges} edges, {took:.1f} s, {peak / edges:.0f} bytes an edge"
                )


def leave_one_out(folder):
    y, graph = read_github(folder)
    by_degree = np.argsort(-np.diff(graph.indptr))
    checked = np.r_[by_degree[:100], by_degree[100::376]]
    for alpha in (0, 0.5, 1):
        fit = partial(sp.model.estimate_beta, robustness=alpha)
        leave = partial(sp.model.leave_one_out, y, graph, robustness=alpha)
        single, whole = seconds(partial(fit, y, graph)), seconds(leave)
        rests = (np.delete(np.arange(len(y)), node) for node in checked)
        exact = [fit(y[rest], graph[rest][:, rest]).beta for rest in rests]
        gap = np.abs(leave().beta[checked] - exact).max()
        check(
            whole <= 100 * single and gap <= 1e-3,
            f"GitHub, α={alpha}: leave-one-out {whole:.2f} s = {whole / single:.0f} fits; within "
            f"{gap:.0e} of refits for the 100 largest hubs and {len(checked) - 100} other nodes",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="folder with the GitHub network")
    folder = parser.parse_args().data
    ensembles()  # first, because a child process inherits its parent's peak memory
    with threadpool_limits(1):
        samplers()
        if folder:
            leave_one_out(folder)
    sys.exit(bool(missed))
