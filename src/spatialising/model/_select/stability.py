"""Stability selection (Meinshausen and Bühlmann 2010) on halves of a tissue.

Each half is fitted at one λ, the chosen one adjusted for its size: a path and a criterion of its
own would take five to ten times as long. The cells left out still lend their labels to their
neighbours.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from spatialising._matrix import Matrix
from spatialising._solver.path import LassoPath
from spatialising._solver.steps import Step
from spatialising._solver.subsets import fit_subsets
from spatialising._solver.working_sets import solve

from .criteria import Criterion
from .problems import Groups, gene_weights, group_problems
from .settings import Settings

# A half counts for a group only if it holds this share of the group, and of the other cells.
_LEAST_SHARE = 0.2
# Of the λ at which the first gene enters. Raised further, λ would shut out even the best gene of a
# group that has few.
_CEILING = 0.7


@dataclass
class Tally:
    """How often each gene was selected for one group."""

    counts: np.ndarray
    n_resamples: int = 0
    n_unconverged: int = 0  # these are left out of both counts

    @property
    def frequency(self) -> np.ndarray:
        return self.counts / max(self.n_resamples, 1)


def tally_selections(
    matrix: Matrix,
    groups: Groups,
    graph: sparse.csr_array,
    lambdas: Sequence[float],
    halves: Sequence[np.ndarray],
    settings: Settings,
    covariates: sparse.csc_array | None = None,
    progress: Callable[[float], None] = lambda fraction: None,
) -> dict[int, Tally]:
    """Select on each of `halves`, masks over the cells, for the tested `groups`.

    `lambdas` are the penalties that were chosen for them on all cells.
    """
    weights, codes, tested = gene_weights(matrix), groups.codes, groups.tested
    problems = group_problems(matrix, groups, graph, settings, covariates)
    # For each problem, the output of each group that it serves.
    outputs = [{code: code for code in tested}] if groups.joint else [{code: 0} for code in tested]
    paths = [
        LassoPath(
            problem,
            weights,
            np.array([lambda_]),
            Criterion(Settings(), *matrix.shape),
            settings.tol,
        )
        for problem, lambda_ in zip(problems, lambdas, strict=False)
    ]
    solve(paths)

    counts_for = np.column_stack([_holds_enough(half, codes) for half in halves])
    shares = np.array([half.mean() for half in halves])
    penalties = np.full((len(paths), len(halves)), np.nan)
    for row, path, served in zip(penalties, paths, outputs, strict=True):
        is_used = counts_for[list(served)].any(axis=0)
        row[is_used] = _penalties(path, shares[is_used])

    tallies = {code: Tally(np.zeros(len(weights), dtype=int)) for code in tested}
    for index, half, step in fit_subsets(paths, halves, penalties, progress):
        for code, output in outputs[index].items():
            if counts_for[code, half] and step.converged:
                tallies[code].counts[_strongest_first(step, output)[: settings.max_genes]] += 1
                tallies[code].n_resamples += 1
            elif counts_for[code, half]:
                tallies[code].n_unconverged += 1
    return tallies


def _holds_enough(half: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """For each group, whether the half counts."""
    sizes, inside = np.bincount(codes), np.bincount(codes, half)
    others, others_inside = len(codes) - sizes, inside.sum() - inside
    return (inside >= _LEAST_SHARE * sizes) & (others_inside >= _LEAST_SHARE * others)


def _penalties(whole: LassoPath, shares: np.ndarray) -> np.ndarray:
    """The chosen λ, raised as the noise in a gene's gradient rises in these shares of the cells."""
    chosen = whole.best.lambda_
    return np.minimum(chosen / np.sqrt(shares), max(chosen, _CEILING * whole.max_lambda))


def _strongest_first(step: Step, output: int) -> np.ndarray:
    """An output's selected genes, by their coefficients per unit of penalty weight."""
    problem = step.objective.problem
    features = step.features[np.argsort(-abs(step.point[problem.n_free :][step.active]))]
    outputs, genes = np.divmod(features, problem.store.matrix.shape[1])
    return genes[outputs == output]
