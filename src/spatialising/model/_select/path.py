"""The penalised path of the Ising-logistic model, on arrays."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from spatialising._runtime.threads import threads
from spatialising._solver.path import LassoPath
from spatialising._solver.working_sets import solve
from spatialising.model._checks import as_lambdas

from .arrays import as_problem
from .criteria import Criterion
from .settings import Settings


@dataclass(frozen=True)
class Path:
    """Penalised estimates, with one entry or row for each λ, largest first."""

    lambdas: np.ndarray
    """The penalties."""
    coef: sparse.csr_array
    """λ × genes, in the units of X."""
    intercept: np.ndarray
    """The intercept b."""
    beta: np.ndarray
    """The coupling β."""
    covariate_coef: np.ndarray
    """λ × covariates."""
    loss: np.ndarray
    """The mean loss, without the penalty."""
    bic: np.ndarray
    """The Bayesian information criterion."""
    converged: np.ndarray
    """Whether the optimality conditions hold within `tol`."""


def fit_path(
    X: Any,
    y: ArrayLike,
    graph: Any,
    *,
    lambdas: ArrayLike | None = None,
    penalty_weights: ArrayLike | None = None,
    robustness: float = 0.0,
    beta: float | None = None,
    max_beta: float | None = None,
    fit_intercept: bool = True,
    covariates: Any = None,
    tol: float = 1e-3,
    n_jobs: int | None = None,
) -> Path:
    """Fit the L1-penalised Ising-logistic model for a sequence of penalties.

    Parameters
    ----------
    X
        Nodes × genes: dense, CSR or CSC, in memory, backed or in dask. It is not copied.
    y
        Labels, −1 or +1.
    graph
        Symmetric weights with a zero diagonal, used as given.
    lambdas
        The penalties; all are fitted, largest first. By default a geometric grid runs from the
        smallest λ that selects nothing until BIC has clearly turned.
    penalty_weights
        Positive factors of λ for the genes. By default, the fourth root of each gene's fourth
        central moment. A constant gene is never selected.
    robustness
        The α of the density power divergence, in [0, 1]; 0 is the pseudo-likelihood.
    beta
        A known coupling, which is then not estimated.
    max_beta
        A bound on the size of the estimated coupling.
    fit_intercept
        Whether the model has an intercept.
    covariates
        Nodes × covariates, which are never penalised.
    tol
        The largest violation of the optimality conditions, relative to λ: for genes per unit of
        penalty weight, and for the unpenalised terms as they are.
    n_jobs
        The number of threads; by default, the cores available.

    Examples
    --------
    >>> import numpy as np, spatialising as sp
    >>> rng = np.random.default_rng(0)
    >>> X, graph = rng.normal(size=(400, 20)), np.eye(400, k=1) + np.eye(400, k=-1)
    >>> y = sp.sim.gibbs(graph, 0.3, field=X[:, 7])[0]
    >>> path = sp.model.fit_path(X, y, graph, lambdas=[1.0, 0.15])
    >>> [np.flatnonzero(row).tolist() for row in path.coef.toarray()]
    [[], [7]]
    """
    settings = Settings(robustness, lambdas=lambdas, max_beta=max_beta, tol=tol)
    with threads(n_jobs):
        problem, weights, _ = as_problem(
            X,
            y,
            graph,
            settings,
            penalty_weights=penalty_weights,
            beta=beta,
            fit_intercept=fit_intercept,
            covariates=covariates,
        )
        criterion = Criterion(settings, *problem.store.matrix.shape)
        path = LassoPath(problem, weights, as_lambdas(lambdas), criterion, tol)
        solve([path])
    return tabulate(path)[0]


def tabulate(path: LassoPath) -> list[Path]:
    """The solver's steps as one `Path` for each output."""
    problem, steps, criterion = path.problem, path.steps, cast(Criterion, path.criterion)
    n_outputs, n_genes = problem.response.n_outputs, problem.store.matrix.shape[1]
    coefficients = [step.objective.coefficients(step.point) for step in steps]
    free = np.array([row[: problem.n_free] for row in coefficients])
    active = [step.active for step in steps]
    values = [row[problem.n_free :][on] for row, on in zip(coefficients, active, strict=True)]
    features = [step.features for step in steps]
    counts = np.array([len(row) for row in features])
    coef = sparse.csr_array(
        (np.concatenate(values), np.concatenate(features), np.append(0, counts.cumsum())),
        shape=(len(steps), n_outputs * n_genes),
    )
    loss = np.array([step.loss for step in steps])
    covariate_coef = np.split(free[:, n_outputs + 1 :], n_outputs, axis=1)
    return [
        Path(
            lambdas=np.array([step.lambda_ for step in steps]),
            coef=coef[:, output * n_genes : (output + 1) * n_genes],
            intercept=free[:, output],
            beta=np.clip(free[:, n_outputs], *problem.shared_bounds),
            covariate_coef=covariate_coef[output],
            loss=loss,
            bic=criterion.deviance(loss) + counts * np.log(problem.store.n_rows),
            converged=np.array([step.converged for step in steps]),
        )
        for output in range(n_outputs)
    ]
