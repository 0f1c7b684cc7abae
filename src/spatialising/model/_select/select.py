"""Selection: set up the problems, follow their paths and choose λ."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from spatialising._matrix import ColumnStore, Matrix
from spatialising._runtime.threads import parallel_map, threads
from spatialising._solver.objective import Problem
from spatialising._solver.path import LassoPath, follow
from spatialising._tissue.patches import Patches, patches_on_graph
from spatialising.model._checks import as_count, as_number, as_robustness

from .arrays import as_lambdas, as_problem
from .criteria import CRITERIA, Criterion
from .fit import Fit, finish
from .problems import beta_bounds, gene_weights, ising_problems, potts_problem
from .smoothness import Sieve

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
    drop_smooth: bool = True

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
        if not isinstance(self.drop_smooth, bool | np.bool_):
            raise ValueError(f"drop_smooth must be True or False, not {self.drop_smooth!r}.")

    @classmethod
    def of_follow_up(cls, params: Mapping[str, Any]) -> Self:
        """The model of a stored selection. One that records no `drop_smooth` dropped nothing."""
        return cls(
            params["robustness"],
            params["criterion"],
            max_beta=params.get("max_beta"),
            drop_smooth=params.get("drop_smooth", False),
        )

    def sieve(self, patches: Patches | None) -> Sieve | None:
        """What drops merely smooth genes. A plain lasso takes no account of space, and has none."""
        return Sieve(patches) if patches and self.drop_smooth and self.max_beta != 0 else None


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
        problem, weights, graph = as_problem(X, y, graph, *options)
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

    def pose_path(problem: Problem, lambdas: np.ndarray | None) -> LassoPath:
        criterion = Criterion(settings.criterion, *sizes, settings.max_genes, sieve)
        return LassoPath(problem, weights, lambdas, criterion, settings.tol)

    paths = [pose_path(problem, as_lambdas(settings.lambdas)) for problem in problems]
    follow(paths, progress)
    if settings.max_genes is not None and settings.lambdas is None:
        grids = {index: _finer_at_limit(path) for index, path in enumerate(paths)}
        finer = {i: pose_path(problems[i], grid) for i, grid in grids.items() if grid is not None}
        if finer:
            follow(list(finer.values()))
        paths = [finer.get(index, path) for index, path in enumerate(paths)]
    conclude = partial(finish, graph, np.where(np.isfinite(weights), weights, 0), sieve)
    return [fit for fits in parallel_map(conclude, paths) for fit in fits]


def _finer_at_limit(path: LassoPath) -> np.ndarray | None:
    """If the step after the best has too many genes, a grid on which they enter one by one."""
    scores, lambdas = path.criterion.scores(path.steps), [step.lambda_ for step in path.steps]
    best = int(scores.argmin())
    if not np.isinf(scores[best + 1 : best + 2]).any():
        return None
    return np.append(lambdas[:best], np.geomspace(lambdas[best], lambdas[best + 1], 17))
