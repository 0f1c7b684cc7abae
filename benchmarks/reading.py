"""Time what `ising_select` does around the fit: reading and checking, the graph, and writing.

    python benchmarks/reading.py [--cpu]

Each step is timed inside the public call, on 200,000 cells × 400 genes in eight groups. Exits with
1 if reading and checking take a tenth of the call, or allocate half the size of X.
--cpu counts processor time instead of wall time.
"""

import sys
import time
import tracemalloc
from collections import Counter
from contextlib import ExitStack
from unittest import mock

import numpy as np
import pandas as pd
from measure import header, row
from shapes import SHAPES, section

import spatialising as sp
from spatialising._adata import Cells
from spatialising.tl import _ising_select

clock = time.process_time if "--cpu" in sys.argv else time.perf_counter
READERS = ["read_cells", "read_covariates", "read_expression"]
STEPS = {
    "reading": [(_ising_select, name) for name in READERS],
    "graph": [(Cells, "graph")],
    "writing": [(_ising_select, "against_rest"), (_ising_select, "write_selection")],
}


def duration(function, *arguments, **options):
    start = clock()
    return function(*arguments, **options), clock() - start


def peak_bytes(function, *arguments, **options):
    tracemalloc.start()
    result, peak = function(*arguments, **options), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, peak


def by_step(measure, adata, **options):
    """Select, and add up what `measure` says of each step's functions."""
    totals = Counter()

    def measured(step, function):
        def call(*arguments, **options):
            result, amount = measure(function, *arguments, **options)
            totals[step] += amount
            return result

        return call

    with ExitStack() as stack:
        for step, functions in STEPS.items():
            for owner, name in functions:
                call = measured(step, getattr(owner, name))
                stack.enter_context(mock.patch.object(owner, name, call))
        totals["call"] = duration(sp.tl.ising_select, adata, "group", **options)[1]
    return totals


def main():
    adata = section(*SHAPES["Xenium"])
    x, y = adata.obsm["spatial"].T
    tiles = (x // 100 * 5 + y // 200).astype(int)
    adata.obs["tile"] = pd.Categorical(tiles.astype(str))
    untidy = adata.copy()
    untidy.obs["group"] = untidy.obs["group"].astype(object).where(np.arange(len(x)) % 10 > 0)
    untidy.obs["fov"] = untidy.obs["tile"].astype(object)
    cases = {
        "default": (adata, {}),
        "50 slides, k = 15": (adata, {"library_key": "tile", "k": 15}),
        "text labels, 10% missing, 50 fields of view": (untidy, {}),
    }

    size = adata.X.data.nbytes + adata.X.indices.nbytes
    memory = by_step(peak_bytes, untidy)["reading"]  # which also compiles
    print(f"Reading allocates at most {memory / 1e6:.0f} MB; X takes {size / 1e6:.0f} MB.")
    is_met = memory < size / 2
    header("Input", "Whole call (s)", *(step.capitalize() for step in STEPS))
    for name, (data, options) in cases.items():
        times = by_step(duration, data, **options)
        shares = (f"{1000 * times[s]:.0f} ms ({times[s] / times['call']:.1%})" for s in STEPS)
        row(name, times["call"], *shares)
        is_met &= times["reading"] < times["call"] / 10
    return not is_met


if __name__ == "__main__":
    sys.exit(int(main()))
