"""Time adelie on the problem in a folder: python adelie_path.py FOLDER THREADS REPEATS"""

import sys
import time
from pathlib import Path

import adelie
import numpy as np
from scipy import sparse

folder, threads, repeats = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
y, votes, weights, lambdas, values = (
    np.fromfile(folder / name) for name in ("y", "votes", "weights", "lambdas", "values")
)
indices, pointers = (np.fromfile(folder / name, np.int32) for name in ("indices", "pointers"))
X = sparse.csr_matrix((values.astype(np.float32), indices, pointers), (len(y), len(weights)))

seconds = []
for _ in range(repeats):
    start = time.perf_counter()
    design = sparse.hstack([sparse.csc_matrix(votes[:, None]), X.tocsc()], "csc", np.float64)
    state = adelie.grpnet(
        adelie.matrix.sparse(design, n_threads=threads),
        adelie.glm.binomial((y > 0).astype(float)),
        lmda_path=lambdas / 2,  # its coefficients are twice ours
        penalty=np.append(0, weights),
        early_exit=False,
        n_threads=threads,
        progress_bar=False,
    )
    seconds.append(time.perf_counter() - start)
(np.column_stack([state.intercepts, state.betas.toarray()]) / 2).tofile(folder / "solution")
print(min(seconds))
