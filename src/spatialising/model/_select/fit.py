"""From a finished path to its result: refit the best step's genes, and give errors."""

from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from spatialising._solver.objective import Objective
from spatialising._solver.path import LassoPath

from .criteria import Criterion
from .errors import standard_errors
from .path import Path, tabulate
from .refit import refit_bounded_and_free


@dataclass(frozen=True)
class Fit:
    """The genes selected for one group, and their estimates."""

    selected: np.ndarray
    """The columns of X that were selected, in rising order."""
    ranked: np.ndarray
    """The same, in their order of entry along the path."""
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
    """Each gene's signed score at the chosen λ, as a share of what it takes to be selected."""
    log_odds: np.ndarray
    """The refitted log odds of the group, for each node."""
    criterion: np.ndarray
    """The criterion at each λ of `path`."""
    path: Path
    """The penalised path."""


def finish(graph: sparse.csr_array, weights: np.ndarray, path: LassoPath) -> list[Fit]:
    """One `Fit` for each output of the path's problem."""
    problem, scores = path.problem, cast(Criterion, path.criterion).values(path.steps)
    if np.isinf(scores).all():
        raise ValueError("Every one of lambdas selects more than max_genes. Add larger ones.")
    best = path.best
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
    # Where the neighbours alone separate the labels, a free β has no optimum to converge to.
    converged = solution.converged[0] and (solution.converged[1] or beta_errors.separated)
    converged = converged and all(step.converged for step in path.steps)
    notes = {
        "The fit did not converge, so treat its genes and estimates with care.": not converged,
        "Its cells are all but perfectly separated from the others, so the genes hold but the "
        "sizes of their coefficients mean little.": errors.separated,
        "The neighbours' labels alone separate it, so `beta`, which is estimated without the "
        "bound, says only that the coupling is strong.": beta_errors.separated
        and not errors.separated,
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
    selected = coef != 0  # the refit can stop a gene at 0, on its way to the wrong side
    covariate_coef = estimates[index + 1 : problem.n_free].reshape(n_outputs, -1)
    step = path.steps.index(path.best)
    log_odds = _log_odds(objective.predictors(bounded))
    return [
        Fit(
            selected=np.flatnonzero(selected[c]),
            ranked=_by_entry(table.coef[: step + 1], np.flatnonzero(selected[c]), weights),
            coef=coef[c],
            se=se[c],
            coef_penalized=table.coef[[step]].toarray()[0],
            intercept=float(estimates[c]),
            covariate_coef=covariate_coef[c],
            beta=float(free[index] / objective.scale[index] if low < high else high),
            beta_se=float(beta_errors.se[index]),
            beta_penalized=float(table.beta[step]),
            lambda_=best.lambda_,
            at_bound=bool(at_bound),
            converged=bool(converged),
            note=" ".join(note for note, applies in notes.items() if applies),
            penalty_weights=weights,
            scores=path.feature_scores.reshape(n_outputs, -1)[c],
            log_odds=log_odds[c],
            criterion=scores,
            path=table,
        )
        for c, table in enumerate(tabulate(path))
    ]


def _by_entry(coef: sparse.csr_array, genes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`genes` by the step at which they enter, and within one by their weighted coefficient."""
    sizes = abs(coef[:, genes].toarray()) * weights[genes]
    entry = (sizes > 0).argmax(axis=0)
    return genes[np.lexsort((-sizes[entry, np.arange(len(genes))], entry))]


def _log_odds(predictors: np.ndarray) -> np.ndarray:
    if len(predictors) == 1:
        return 2 * predictors
    log_p = 2 * predictors.astype(np.float64) - logsumexp(2.0 * predictors, axis=0)
    return log_p - np.log(-np.expm1(np.minimum(log_p, -1e-15)))
