"""The GitHub developer network of Rozemberczki, Allen and Sarkar (2019)."""

import numpy as np
import pandas as pd
from scipy import sparse


def read_github(folder):
    """Labels (+1 for machine learning, -1 for web) and the unscaled adjacency."""
    y = 2 * pd.read_csv(folder / "musae_git_target.csv.gz")["ml_target"].to_numpy() - 1
    ends = pd.read_csv(folder / "musae_git_edges.csv.gz").to_numpy().T
    half = sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), shape=(len(y), len(y)))
    return y, half + half.T
