"""Processor seconds on one thread for the graph, small fits and a covariate of many categories.

python benchmarks/solver.py
"""

import time
from functools import partial

import numpy as np
from measure import header, row

import spatialising as sp


def report(name, call, repeats=3):
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        call(n_jobs=1)
        seconds.append(time.process_time() - start)
    row(name, min(seconds))


def graphs(n=170_000):
    line, column = np.divmod(np.arange(n), 400)
    lattice = np.column_stack([column + line % 2 / 2, line * np.sqrt(3) / 2])
    scattered = np.random.default_rng(0).random((n, 2))
    for name, positions in ("scattered", scattered), ("on a lattice", lattice):
        for k in 1, 6:
            report(f"{n:,} cells {name}, k = {k}", partial(sp.model.knn_graph, positions, k))


def fits():
    for n, d in (3000, 150), (4000, 2000), (40_000, 400):
        adata = sp.sim.tissue(n, d)
        y = np.where(adata.obs["domain"].cat.codes == 0, 1, -1)
        graph = sp.model.scale_graph(sp.model.knn_graph(adata.obsm["spatial"], 6))
        for call in sp.model.fit_path, sp.model.fit:
            report(f"`{call.__name__}`, {n:,} × {d:,}", partial(call, adata.X, y, graph), 5)


def categories(n=5000):
    adata = sp.sim.tissue(n, 100)
    unit = adata.obsm["spatial"] / (adata.obsm["spatial"].max(axis=0) + 1)
    select = partial(sp.tl.ising_select, adata, "domain", covariates="category")
    for side in 17, 31:
        squares = (unit * side).astype(int) @ [side, 1]
        shuffled = np.random.default_rng(0).permutation(squares)
        for name, codes in ("square fields of view", squares), ("random categories", shuffled):
            adata.obs["category"] = codes.astype(str)
            report(f"`ising_select`, {n:,} cells in {side**2} {name}", select, 1)


if __name__ == "__main__":
    header("Call", "CPU s")
    graphs()
    fits()
    categories()
