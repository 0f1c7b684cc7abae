"""Selection: follow the path, choose λ, and refit the chosen genes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import logsumexp

from spatialising._matrix import ColumnStore, Matrix
from spatialising._solver import path as solver
from spatialising._solver.objective import Objective, Problem
from spatialising._threads import parallel_map, threads

from ._arrays import as_lambdas, pose
from ._checks import as_count, as_number, as_robustness
from ._criteria import CRITERIA, Criterion
from ._patches import Patches, patches_on_graph
from ._path import Path, tabulate
from ._problems import beta_bounds, gene_weights, ising_problems, potts_problem
from ._refit import refit_bounded_and_free, standard_errors
from ._smoothness import Sieve

Progress = Callable[[float], None] | None


@dataclass(frozen=True)
class Settings:
    """How to select; see `fit`. Bad values are refused here, before any fitting."""

    robustness: float = 0.0
    criterion: str = "bic"
    lambdas: Any = None
    max_beta: float | None = 1.5
    max_genes: int | None = None
    tol: float = 1e-3

    def __post_init__(self) -> None:
        as_robustness(self.robustness)
        as_lambdas(self.lambdas)
        as_number(self.tol, "tol", 1e-12, 1)
        if self.criterion not in CRITERIA:
            raise ValueError(f"criterion must be 'bic' or 'ebic', not {self.criterion!r}.")
        if isinstance(self.max_beta, float) and self.max_beta == np.inf:
            raise ValueError("max_beta must be finite. None lifts the bound.")
        if self.max_beta is not None:
            as_number(self.max_beta, "max_beta", 0)
        if self.max_genes is not None:
            as_count(self.max_genes, "max_genes")

    def sieve(self, patches: Patches | None) -> Sieve | None:
        """What drops merely smooth genes. A plain lasso takes no account of space, and has none."""
        return None if patches is None or self.max_beta == 0 else Sieve(patches)


@dataclass(frozen=True)
class Fit:
    """The genes selected for one group, and their estimates."""

    selected: np.ndarray
    """The columns of X that were selected, in rising order."""
    coef: np.ndarray
    """One for each column of X, from the refit; 0 if not selected."""
    se: np.ndarray
    """Standard errors of `coef`, which ignore the selection; NaN if not selected."""
    coef_penalized: np.ndarray
    """The penalised estimates at the chosen λ."""
    intercept: float
    """The refit's intercept."""
    covariate_coef: np.ndarray
    """The refit's coefficients for the covariates."""
    beta: float
    """The coupling, refitted without `max_beta`."""
    beta_se: float
    """Its standard error; NaN if it was not estimated."""
    beta_penalized: float
    """The coupling at the chosen λ."""
    lambda_: float
    """The chosen λ."""
    at_bound: bool
    """Whether the coupling reached `max_beta`."""
    converged: bool
    """Whether every fit behind this result met its tolerance."""
    note: str
    """What else a reader should know, or nothing."""
    penalty_weights: np.ndarray
    """What multiplied λ for each gene."""
    scores: np.ndarray
    """Each gene's signed pull at the chosen λ, as a share of what it takes to be selected."""
    log_odds: np.ndarray
    """The refitted log odds of the group, for each node."""
    criterion: np.ndarray
    """The criterion at each λ of `path`."""
    path: Path
    """The penalised path."""
    merely_smooth: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))
    """The columns that `path` holds at the chosen λ, but that could match the labels by chance."""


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

    The other arguments are those of :func:`fit_path`. With a `max_beta` above 0, genes that are
    merely smooth on the graph are dropped before the refit, as ``sp.tl.ising_select`` does.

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
    settings = Settings(robustness, criterion, lambdas, max_beta, max_genes, tol)
    with threads(n_jobs):
        options = penalty_weights, robustness, beta, max_beta, fit_intercept, covariates, tol
        problem, weights, graph = pose(X, y, graph, *options)
        patches = patches_on_graph(graph) if max_beta else None
        return _select([problem], weights, graph, settings, patches=patches)[0]


def fit_groups(
    matrix: Matrix,
    labels: Sequence[np.ndarray],
    graph: sparse.csr_array,
    settings: Settings,
    covariates: Any = None,
    progress: Progress = None,
    patches: Patches | None = None,
) -> list[Fit]:
    """A fit for each vector of ±1 labels, all sharing the passes over X."""
    model = float(settings.robustness), beta_bounds(settings.max_beta), covariates
    problems = ising_problems(ColumnStore(matrix), labels, graph, *model)
    return _select(problems, gene_weights(matrix), graph, settings, progress, patches)


def fit_potts(
    matrix: Matrix,
    codes: np.ndarray,
    graph: sparse.csr_array,
    settings: Settings,
    covariates: Any = None,
    progress: Progress = None,
    patches: Patches | None = None,
) -> list[Fit]:
    """The joint model for labels 0 … K − 1, as one `Fit` a class. They share λ and β."""
    model = float(settings.robustness), beta_bounds(settings.max_beta), covariates
    problem = potts_problem(ColumnStore(matrix), codes, graph, *model)
    return _select([problem], gene_weights(matrix), graph, settings, progress, patches)


def _select(
    problems: Sequence[Problem],
    weights: np.ndarray,
    graph: sparse.csr_array,
    settings: Settings,
    progress: Progress = None,
    patches: Patches | None = None,
) -> list[Fit]:
    """With `patches`, the genes that are merely smooth over them are dropped before the refit."""
    sizes = problems[0].store.n_rows, int(np.isfinite(weights).sum())
    sieve = settings.sieve(patches)

    def pose_path(problem: Problem, lambdas: np.ndarray | None) -> solver.Path:
        judge = Criterion(settings.criterion, *sizes, settings.max_genes, sieve)
        return solver.Path(problem, weights, lambdas, judge, settings.tol)

    paths = [pose_path(problem, as_lambdas(settings.lambdas)) for problem in problems]
    solver.follow(paths, progress)
    if settings.max_genes is not None and settings.lambdas is None:
        grids = {index: _finer_at_limit(path) for index, path in enumerate(paths)}
        finer = {i: pose_path(problems[i], grid) for i, grid in grids.items() if grid is not None}
        if finer:
            solver.follow(list(finer.values()))
        paths = [finer.get(index, path) for index, path in enumerate(paths)]
    smooth = [genes for path in paths for genes in _sift(path, sieve)]
    finish = partial(_finish, graph, np.where(np.isfinite(weights), weights, 0))
    fits = [fit for fits in parallel_map(finish, paths) for fit in fits]
    return [replace(fit, merely_smooth=genes) for fit, genes in zip(fits, smooth, strict=True)]


def _sift(path: solver.Path, sieve: Sieve | None) -> list[np.ndarray]:
    """Sift the path's best step, and return each output's merely smooth genes."""
    smooth, problem = np.empty(0, np.intp), path.problem
    if sieve is not None:
        path.best, smooth = sieve.sift(path.best)
    outputs, genes = np.divmod(smooth, problem.store.matrix.shape[1])
    return [genes[outputs == output] for output in range(problem.response.n_outputs)]


def _finer_at_limit(path: solver.Path) -> np.ndarray | None:
    """If the step after the best has too many genes, a grid on which they enter one by one."""
    scores, lambdas = path.judge.scores(path.steps), [step.lambda_ for step in path.steps]
    best = int(scores.argmin())
    if not np.isinf(scores[best + 1 : best + 2]).any():
        return None
    return np.append(lambdas[:best], np.geomspace(lambdas[best], lambdas[best + 1], 17))


def _finish(graph: sparse.csr_array, weights: np.ndarray, path: solver.Path) -> list[Fit]:
    problem, best = path.problem, path.best
    scores = path.judge.scores(path.steps)
    if np.isinf(scores).all():
        raise ValueError("Every one of lambdas selects more than max_genes. Add larger ones.")
    objective = Objective(problem, best.features)
    index, (low, high) = objective.shared_index, problem.shared_bounds
    penalized = best.point_for(objective)
    solution = refit_bounded_and_free(objective, penalized, lift=low < high)
    bounded, free = solution.points.T[:2]

    lower, upper = (bound[:, 0] for bound in objective.bounds())
    inside = (lower < bounded) & (bounded < upper)
    errors = beta_errors = standard_errors(objective, bounded, graph, inside)
    if low < high and not inside[index]:
        beta_errors = standard_errors(objective, free, graph, lower < upper)
    at_bound = low < high and not (inside[index] and lower[index] < penalized[index] < upper[index])
    converged = all(step.converged for step in path.steps) and solution.converged[:2].all()
    notes = {
        "The fit did not converge, so treat its genes and estimates with care.": not converged,
        "The labels are all but perfectly separated, so only a weak ridge keeps the estimates "
        "finite.": errors.separated or beta_errors.separated,
        "The standard errors ignore the correlation between neighbours, which could not be "
        "estimated.": not (errors.has_edge_term and beta_errors.has_edge_term),
    }

    n_outputs = problem.response.n_outputs

    def by_gene(values: np.ndarray, fill: float = 0.0) -> np.ndarray:
        table = np.full(n_outputs * len(weights), fill)
        table[objective.features] = values[problem.n_free :]
        return table.reshape(n_outputs, -1)

    estimates = objective.coefficients(bounded)
    coef, se = by_gene(estimates), by_gene(errors.se, np.nan)
    coef_penalized = by_gene(objective.coefficients(penalized))
    covariate_coef = estimates[index + 1 : problem.n_free].reshape(n_outputs, -1)
    log_odds = _log_odds(objective.predictors(bounded))
    return [
        Fit(
            selected=np.flatnonzero(coef_penalized[c]),
            coef=coef[c],
            se=se[c],
            coef_penalized=coef_penalized[c],
            intercept=float(estimates[c]),
            covariate_coef=covariate_coef[c],
            beta=float(free[index] / objective.scale[index] if low < high else high),
            beta_se=float(beta_errors.se[index]),
            beta_penalized=float(table.beta[table.lambdas == best.lambda_][0]),
            lambda_=best.lambda_,
            at_bound=bool(at_bound),
            converged=bool(converged),
            note=" ".join(note for note, applies in notes.items() if applies),
            penalty_weights=weights,
            scores=path.pull.reshape(n_outputs, -1)[c],
            log_odds=log_odds[c],
            criterion=scores,
            path=table,
        )
        for c, table in enumerate(tabulate(path))
    ]


def _log_odds(predictors: np.ndarray) -> np.ndarray:
    if len(predictors) == 1:
        return 2 * predictors
    log_p = 2 * predictors.astype(np.float64) - logsumexp(2.0 * predictors, axis=0)
    return log_p - np.log(-np.expm1(np.minimum(log_p, -1e-15)))
