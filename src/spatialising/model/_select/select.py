"""Selection: set up the problems, follow their paths and choose λ."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from spatialising._matrix import Matrix
from spatialising._runtime.threads import parallel_map, threads
from spatialising._solver.objective import Problem
from spatialising._solver.path import LassoPath, follow
from spatialising.model._checks import as_lambdas

from .arrays import as_problem
from .criteria import Criterion
from .fit import Fit, finish
from .problems import Groups, gene_weights, group_problems
from .settings import Settings

Progress = Callable[[float], None] | None


def fit(
    X: Any,
    y: ArrayLike,
    graph: Any,
    *,
    criterion: str = "bic",
    max_genes: int | None = None,
    lambdas: ArrayLike | None = None,
    penalty_weights: ArrayLike | None = None,
    robustness: float = 0.0,
    beta: float | None = None,
    max_beta: float | None = None,
    fit_intercept: bool = True,
    covariates: Any = None,
    tol: float = 1e-3,
    n_jobs: int | None = None,
) -> Fit:
    """Select genes along the penalised path, then refit them without the penalty.

    This is the papers' estimator: coefficients take either sign, and no gene has to pass a test.
    The other arguments are those of :func:`fit_path`.

    Parameters
    ----------
    criterion
        ``"bic"``, or the stricter ``"ebic"``.
    max_genes
        Choose the best λ that selects no more than this.

    Examples
    --------
    >>> import numpy as np, spatialising as sp
    >>> rng = np.random.default_rng(0)
    >>> X, graph = rng.normal(size=(400, 20)), np.eye(400, k=1) + np.eye(400, k=-1)
    >>> y = sp.sim.gibbs(graph, 0.3, field=X[:, 7])[0]
    >>> sp.model.fit(X, y, graph, criterion="ebic").selected
    array([7])
    """
    settings = Settings(robustness, criterion, lambdas, max_beta, max_genes, tol=tol)
    with threads(n_jobs):
        problem, weights, graph = as_problem(
            X,
            y,
            graph,
            settings,
            penalty_weights=penalty_weights,
            beta=beta,
            fit_intercept=fit_intercept,
            covariates=covariates,
        )
        return _select([problem], weights, graph, settings)[0]


def fit_groups(
    matrix: Matrix,
    groups: Groups,
    graph: sparse.csr_array,
    settings: Settings,
    covariates: Any = None,
    progress: Progress = None,
) -> list[Fit]:
    """A fit for each of the tested `groups`, all sharing the passes over X."""
    problems = group_problems(matrix, groups, graph, settings, covariates)
    return _select(problems, gene_weights(matrix), graph, settings, progress)


def _select(
    problems: Sequence[Problem],
    weights: np.ndarray,
    graph: sparse.csr_array,
    settings: Settings,
    progress: Progress = None,
) -> list[Fit]:
    sizes = problems[0].store.n_rows, int(np.isfinite(weights).sum())

    def path_of(problem: Problem, lambdas: np.ndarray | None) -> LassoPath:
        criterion = Criterion(settings, *sizes)
        return LassoPath(problem, weights, lambdas, criterion, settings.tol)

    paths = [path_of(problem, as_lambdas(settings.lambdas)) for problem in problems]
    follow(paths, progress)
    if settings.max_genes is not None and settings.lambdas is None:
        grids = {index: _finer_at_limit(path) for index, path in enumerate(paths)}
        finer = {i: path_of(problems[i], grid) for i, grid in grids.items() if grid is not None}
        if finer:
            follow(list(finer.values()))
        paths = [finer.get(index, path) for index, path in enumerate(paths)]
    conclude = partial(finish, graph, np.where(np.isfinite(weights), weights, 0))
    return [fit for fits in parallel_map(conclude, paths) for fit in fits]


def _finer_at_limit(path: LassoPath) -> np.ndarray | None:
    """If the step after the best has too many genes, a grid on which they enter one by one."""
    scores, lambdas = path.criterion.scores(path.steps), [step.lambda_ for step in path.steps]
    best = int(scores.argmin())
    if not np.isinf(scores[best + 1 : best + 2]).any():
        return None
    return np.append(lambdas[:best], np.geomspace(lambdas[best], lambdas[best + 1], 17))
