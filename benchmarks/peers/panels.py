"""Other panel designers, in an environment of their own. Installing them needs micromamba."""

import hashlib
import json
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from . import HERE, HOME

NAMES = ["spapros", "NS-Forest"]
PREFIX = HOME / "panels"
PYTHON = PREFIX / "bin/python"


def install():
    if (PREFIX / "installed").exists():
        return
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    create = ["micromamba", "create", "--yes", "--channel", "conda-forge", "--prefix"]
    run([*create, PREFIX, "python=3.11", "pip"])
    run([PYTHON, "-m", "pip", "install", "spapros==0.1.6", "nsforest==4.1", "plotly", "numpy<2.3"])
    (PREFIX / "installed").touch()


def design(name, adata):
    """What panel_genes.py finds for `obs["label"]`. That takes minutes, so it is kept on disk."""
    content = adata.X.toarray().round(3).tobytes() + "".join(adata.obs["label"]).encode()
    result = PREFIX / f"{name}-{hashlib.sha256(content).hexdigest()[:16]}.json"
    if not result.exists():
        with tempfile.TemporaryDirectory() as folder:
            adata.write_h5ad(cells := Path(folder, "cells.h5ad"))
            command = [PYTHON, HERE / "panel_genes.py", name, cells, result]
            environment = os.environ | {"OMP_NUM_THREADS": "1", "TQDM_DISABLE": "1"}
            subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
    return json.loads(result.read_text())
