"""Checks on the arrays that users hand to `sp.model` and `sp.sim`."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from spatialising._matrix import Matrix


def as_labels(y: ArrayLike, name: str = "y", *, many: bool = False) -> NDArray[np.float64]:
    """Labels as floats ±1: one vector, or with `many` also one row for each sample."""
    labels = np.asarray(y)
    if labels.ndim not in ((1, 2) if many else (1,)) or labels.size == 0:
        expected = "(N,) or (n_samples, N)" if many else "(N,)"
        raise ValueError(f"{name} must be non-empty with shape {expected}, not {labels.shape}.")
    if labels.dtype == object:  # pandas' NA refuses to be compared
        labels = np.where(np.vectorize(isinstance)(labels, Real), labels, labels.astype(str))
    valid = (labels == 1) | (labels == -1)
    if labels.dtype == bool or not valid.all():
        found = labels[~valid][:1].tolist() or [True]
        raise ValueError(
            f"{name} must hold only -1 and +1, but it holds {found[0]!r}. "
            f"Recode it, for example with np.where({name} == positive_label, 1, -1)."
        )
    return labels.astype(np.float64, copy=False)


def as_graph(graph: Any, n: int | None = None) -> sparse.csr_array:
    """A finite, symmetric matrix with a zero diagonal (n × n if given) as canonical float CSR.

    The result may share memory with `graph`, so do not edit it.
    """
    matrix = graph if sparse.issparse(graph) else np.asarray(graph)
    if matrix.dtype.kind not in "biuf":
        raise TypeError(
            f"graph must be a dense or sparse matrix of real weights, not {type(graph).__name__} "
            f"of {matrix.dtype}. Pass the adjacency matrix."
        )
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.shape[0] == 0:
        raise ValueError(f"graph must be a non-empty square matrix, not of shape {matrix.shape}.")
    if n is not None and matrix.shape[0] != n:
        raise ValueError(f"graph has {matrix.shape[0]} nodes, but there are {n} labels.")
    matrix = sparse.csr_array(matrix.astype(np.float64, copy=False))
    if not (matrix.has_canonical_format and matrix.data.all()):
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    if not np.isfinite(matrix.data).all():
        raise ValueError("graph has NaN or infinite weights.")
    if matrix.diagonal().any():
        raise ValueError("graph has self-edges. Set its diagonal to zero.")
    asymmetry = np.abs((matrix - matrix.T).data).max(initial=0)
    if asymmetry > 1e-6 * np.abs(matrix.data).max(initial=0):  # allows for float32 rounding
        raise ValueError("graph must be symmetric. Symmetrise it, as in (graph + graph.T) / 2.")
    return matrix


def as_matrix(X: Any, n: int) -> Matrix:
    """A view of X, which must have `n` rows."""
    if sparse.issparse(X) and X.format not in ("csr", "csc"):
        X = X.tocsr()
    matrix = Matrix(X if hasattr(X, "dtype") else np.asarray(X))
    if matrix.shape[0] != n or matrix.shape[1] == 0:
        raise ValueError(f"X must have a row for each of {n} labels, not shape {matrix.shape}.")
    return matrix


def as_covariates(covariates: Any, n: int) -> np.ndarray | None:
    """A finite table with `n` rows, or None if there is no column."""
    if covariates is None:
        return None
    table = np.asarray(covariates.toarray() if sparse.issparse(covariates) else covariates, float)
    table = table[:, None] if table.ndim == 1 else table
    if table.ndim != 2 or len(table) != n:
        raise ValueError(f"covariates must have a row for each of {n} labels, not {table.shape}.")
    if not np.isfinite(table).all():
        raise ValueError("covariates has NaN or infinite values.")
    return table if table.size else None


def as_codes(values: ArrayLike, name: str, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct `values`, sorted, and each cell's place among them."""
    if np.shape(values) != (n,):
        raise ValueError(f"{name} needs one entry for each of {n} cells, not {np.shape(values)}.")
    codes, names = pd.factorize(pd.Series(values), sort=True)
    if (codes < 0).any():
        raise ValueError(f"{name} has missing values. Leave those cells out.")
    return np.asarray(names), codes


def as_lambdas(lambdas: ArrayLike | None) -> np.ndarray | None:
    """Penalties in falling order."""
    if lambdas is None:
        return None
    grid = np.atleast_1d(lambdas)
    is_numeric = grid.ndim == 1 and grid.size > 0 and grid.dtype.kind in "iuf"
    if not (is_numeric and np.isfinite(grid).all() and grid.min() > 0):
        raise ValueError(f"lambdas must be one or more positive numbers, not {lambdas!r}.")
    return np.sort(grid.astype(np.float64))[::-1]


def as_robustness(value: Any) -> float:
    """The α of the density power divergence."""
    return as_number(value, "robustness", 0, 1)


def as_number(value: Any, name: str, low: float = -np.inf, high: float = np.inf) -> float:
    """A finite number in [low, high]."""
    if not (isinstance(value, Real) and np.isfinite(float(value)) and low <= float(value) <= high):
        bounds = f" in [{low:g}, {high:g}]" if np.isfinite([low, high]).any() else ""
        raise ValueError(f"{name} must be a finite number{bounds}, not {value!r}.")
    return float(value)


def as_count(value: Any, name: str, low: int = 1) -> int:
    """An integer of at least `low`."""
    if not isinstance(value, Integral) or int(value) < low:
        raise ValueError(f"{name} must be an integer of at least {low}, not {value!r}.")
    return int(value)
