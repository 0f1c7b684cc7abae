"""Time adelie on a posed problem: python adelie_path.py FOLDER REPEATS THREADS LAYOUT DTYPE"""

import sys
from pathlib import Path

import adelie
import numpy as np
from measure import extra_megabytes, seconds
from scipy import sparse

folder, repeats, threads, layout = Path(sys.argv[1]), *map(int, sys.argv[2:4]), sys.argv[4]
y, votes, weights, lambdas, values = (
    np.fromfile(folder / name) for name in ("y", "votes", "weights", "lambdas", "values")
)
indices, pointers = (np.fromfile(folder / name, np.int32) for name in ("indices", "pointers"))
X = sparse.csr_matrix((values.astype(np.float32), indices, pointers), (len(y), len(weights)))
dtype = np.dtype(sys.argv[5]).type


def fit():
    design = sparse.hstack([sparse.csc_matrix(votes[:, None]), X.tocsc()], "csc", dtype)
    design = design.toarray("F") if layout == "dense" else design
    state = adelie.grpnet(
        getattr(adelie.matrix, layout)(design, n_threads=threads),
        adelie.glm.binomial((y > 0).astype(dtype)),
        lmda_path=lambdas / 2,  # its coefficients are twice ours
        penalty=np.append(0, weights),
        early_exit=False,
        n_threads=threads,
        progress_bar=False,
    )
    solution = np.column_stack([state.intercepts, state.betas.toarray()]) / 2
    solution.astype(np.float64).tofile(folder / "solution")


print(extra_megabytes(lambda: print(seconds(fit, repeats))))
