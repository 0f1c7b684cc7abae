"""Other lasso solvers, each in an environment of its own. Installing them needs micromamba."""

import os
import subprocess
from functools import partial
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
HOME = HERE.with_name(".peers")
ADELIE = [HOME / "adelie/bin/python", HERE / "adelie_path.py"]
GLMNET = [HOME / "glmnet/bin/Rscript", HERE / "glmnet_path.R"]
PEERS = {
    "adelie, 1 thread": (ADELIE, ["1", "sparse", "float64"]),
    "adelie": (ADELIE, ["2", "sparse", "float64"]),
    "adelie, float32": (ADELIE, ["2", "sparse", "float32"]),
    "adelie, dense float32": (ADELIE, ["2", "dense", "float32"]),
    "glmnet": (GLMNET, []),
}


def install():
    if (HOME / "installed").exists():
        return
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    create = ["micromamba", "create", "--yes", "--channel", "conda-forge", "--prefix"]
    run([*create, HOME / "glmnet", "r-glmnet"])
    run([*create, HOME / "adelie", "python=3.11", "pip"])
    run([ADELIE[0], "-m", "pip", "install", "adelie", "numpy<2"])
    (HOME / "installed").touch()


def pose(folder, X, **vectors):
    """Write a problem as raw arrays, which both languages read."""
    for name, values in (vectors | {"values": X.data}).items():
        values.astype(np.float64).tofile(folder / name)
    X.indices.astype(np.int32).tofile(folder / "indices")
    X.indptr.astype(np.int32).tofile(folder / "pointers")


def solve(name, folder, repeats):
    """Seconds, extra megabytes, and the intercept, β and genes' coefficients at each λ, flat."""
    program, options = PEERS[name]
    command = [*program, folder, str(repeats), *options]
    environment = os.environ | {"PYTHONPATH": str(HERE.parent)}
    figures = subprocess.check_output(command, text=True, env=environment, timeout=60).split()[-2:]
    return *map(float, figures), np.fromfile(folder / "solution")
