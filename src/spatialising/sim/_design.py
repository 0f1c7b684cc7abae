"""The simulation of *High Dimensional Logistic Regression Under Network Dependence*."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from spatialising.model._checks import as_count, as_graph, as_number

from ._samplers import Seed, gibbs

if TYPE_CHECKING:
    from anndata import AnnData


class Score(NamedTuple):
    """How far an estimate lies from the truth."""

    l1: float
    l2: float
    n_false: int
    n_missed: int


@dataclass(frozen=True)
class Design:
    """One draw of `design`: the data `X`, `y` and `graph`, and the true `coef` and `beta`."""

    X: NDArray[np.float64]
    y: NDArray[np.int8]
    graph: sparse.csr_array
    coef: NDArray[np.float64]
    beta: float

    def score(self, coef: Any, beta: float | None = None) -> Score:
        """The l1 and l2 errors of `coef` (with `beta`, if given) and its false and missed genes.

        `coef` may be sparse, as a row of ``fit_path(...).coef`` is.
        """
        coef = np.asarray(coef.toarray() if sparse.issparse(coef) else coef, dtype=np.float64)
        if coef.shape != self.coef.shape:
            raise ValueError(f"coef must have shape {self.coef.shape}, not {coef.shape}.")
        error = np.append(coef - self.coef, 0 if beta is None else beta - self.beta)
        found, true = coef != 0, self.coef != 0
        return Score(
            l1=float(np.abs(error).sum()),
            l2=float(np.linalg.norm(error)),
            n_false=int((found & ~true).sum()),
            n_missed=int((true & ~found).sum()),
        )

    def to_anndata(self) -> "AnnData":
        """The same draw for `sp.tl`: pass ``"label"`` and ``connectivity_key="connectivities"``.

        The labels are "-1" and "1". The truth is in ``var["true_coef"]`` and
        ``uns["truth"]["beta"]``.
        """
        import pandas as pd
        from anndata import AnnData

        adata = AnnData(self.X.copy(), uns={"truth": {"beta": self.beta}})
        adata.var_names = [f"gene_{j}" for j in range(adata.n_vars)]
        adata.var["true_coef"] = self.coef
        adata.obs["label"] = pd.Categorical.from_codes((self.y + 1) // 2, ["-1", "1"])
        adata.obsp["connectivities"] = sparse.csr_matrix(self.graph, copy=True)
        return adata


def design(
    graph: Any,
    n_genes: int = 50,
    n_active: int = 5,
    *,
    beta: float = 0.3,
    correlation: float = 0.2,
    n_sweeps: int = 200,
    rng: Seed = 0,
) -> Design:
    """Draw Gaussian covariates, sparse coefficients, and labels that follow the model.

    Parameters
    ----------
    graph
        A symmetric matrix, used as given.
    n_genes
        Columns of X. They are standard normal, with correlation ``correlation ** abs(i - j)``.
    n_active
        The first so many coefficients are uniform on ±[0.5, 1]; the others are zero.
    beta, n_sweeps, rng
        As in `gibbs`.

    Examples
    --------
    >>> import spatialising as sp
    >>> data = sp.sim.design([[0, 1], [1, 0]], n_genes=4, n_active=2)
    >>> data.X.shape, data.score(data.coef * [1, 0, 1, 1]).n_missed
    ((2, 4), 1)
    """
    graph, n_genes = as_graph(graph), as_count(n_genes, "n_genes")
    if as_count(n_active, "n_active", 0) > n_genes:
        raise ValueError(f"n_active ({n_active}) cannot exceed n_genes ({n_genes}).")
    correlation = as_number(correlation, "correlation", -1, 1)
    rng = np.random.default_rng(rng)
    genes = rng.standard_normal((n_genes, graph.shape[0]))
    for j in range(1, n_genes):
        genes[j] = correlation * genes[j - 1] + np.sqrt(1 - correlation**2) * genes[j]
    coef = np.zeros(n_genes)
    coef[:n_active] = rng.uniform(0.5, 1, n_active) * rng.choice([-1, 1], n_active)
    y = gibbs(graph, beta, coef @ genes, n_sweeps=n_sweeps, rng=rng)[0]
    return Design(np.ascontiguousarray(genes.T), y, graph, coef, float(beta))
