"""Time the reading and checking of labels, slides and positions.

    python benchmarks/input_checks.py

There are 200,000 cells and a dozen columns in `obs`. Prints the median processor time of nine
calls, and exits with 1 if one is above 0.1 s.
"""

import sys
import time
from timeit import repeat

import numpy as np
import pandas as pd
from anndata import AnnData

from spatialising._adata import Target, read_cells

N_CELLS = 200_000


def tissue():
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, 1000, (N_CELLS, 2))
    obs = {"slide": xy[:, 0] // 250, "fov": xy // 100 @ [1, 10], "area": rng.random(N_CELLS)}
    for size in 8, 30, 300:
        names = np.array([f"type {i}" for i in range(size)], dtype=object)
        obs[f"text_{size}"] = rng.choice(names, N_CELLS)
        obs[f"category_{size}"] = pd.Categorical(rng.choice(names, N_CELLS))
        obs[f"count_{size}"] = rng.integers(size, size=N_CELLS)
    return AnnData(obs=pd.DataFrame(obs, np.arange(N_CELLS).astype(str)), obsm={"spatial": xy})


def seconds(target, labels_key, library_key):
    def read():
        read_cells(target, labels_key, library_key=library_key)

    return np.median(repeat(read, timer=time.process_time, repeat=9, number=1))


def main():
    target = Target(tissue())
    times = {
        "default": seconds(target, "category_8", None),
        "four slides": seconds(target, "category_8", "slide"),
        "text labels": seconds(target, "text_8", None),
        "library_key=False": seconds(target, "category_8", False),
    }
    for name, value in times.items():
        print(f"{name}: {1000 * value:.0f} ms")
    return max(times.values()) > 0.1


if __name__ == "__main__":
    sys.exit(int(main()))
