"""Stability selection (Meinshausen and Bühlmann 2010) on halves of a tissue.

A half is a set of row weights to the solver, so all halves share X's moments, the fetched columns
and each pass. The cells left out still lend their labels to their neighbours.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._matrix import ColumnStore, Matrix
from .._solver import path as solver
from .._solver.objective import Problem
from .._threads import parallel_map
from ._criteria import Criterion
from ._problems import beta_bounds, gene_weights, ising_problems, potts_problem
from ._select import Settings

# A half has a say on a group only if it holds this share of the group, and of the other cells.
_LEAST_SHARE = 0.2
_BYTES_A_BATCH = 2**28


class Split(NamedTuple):
    """Resamples that have no cell in common, and so can share one breaking of the graph's ties."""

    halves: list[np.ndarray]  # masks over the cells
    graph: Callable[[], sparse.csr_array]  # built late, to hold few at a time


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
    codes: np.ndarray,
    lambdas: dict[int, float],
    splits: Sequence[Split],
    settings: Settings,
    covariates: sparse.csc_array | None = None,
    *,
    joint: bool = False,
    progress: Callable[[float], None] = lambda fraction: None,
) -> dict[int, Tally]:
    """Select on every half, for the groups whose codes are the keys of `lambdas`.

    `lambdas` are the penalties chosen on all cells. Each half scales them by 1/√(its share of the
    cells), as the noise in a gene's pull scales. `joint` fits the Potts model.
    """
    (n, d), weights = matrix.shape, gene_weights(matrix)
    tallies = {code: Tally(np.zeros(d, dtype=int)) for code in lambdas}
    # A split keeps a graph and a neighbour sum a group, and each path a few gradients.
    size = max(1, _BYTES_A_BATCH // (48 * n + len(lambdas) * (8 * n + 160 * d)))
    for first in range(0, len(splits), size):
        batch, store = splits[first : first + size], ColumnStore(matrix)
        jobs = []
        for split, graph in zip(batch, parallel_map(lambda s: s.graph(), batch), strict=True):
            posed = _pose(store, codes, list(lambdas), graph, settings, covariates, joint)
            for problem, half, outputs in _on_halves(posed, split.halves, codes):
                lambda_ = np.array([lambdas[next(iter(outputs))] / np.sqrt(half.mean())])
                judge = Criterion("bic", int(half.sum()), d)
                jobs.append((solver.Path(problem, weights, lambda_, judge, settings.tol), outputs))
        if jobs:
            solver.follow([path for path, _ in jobs])
        for path, outputs in jobs:
            _count(path.steps[0], outputs, tallies)
        progress((first + len(batch)) / len(splits))
    return tallies


# A problem, and which of its outputs belongs to each group's code.
_Posed = tuple[Problem, dict[int, int]]


def _pose(
    store: ColumnStore,
    codes: np.ndarray,
    tested: list[int],
    graph: sparse.csr_array,
    settings: Settings,
    covariates: sparse.csc_array | None,
    joint: bool,
) -> list[_Posed]:
    model = graph, float(settings.robustness), beta_bounds(settings.max_beta), covariates
    if joint:
        return [(potts_problem(store, codes, *model), {code: code for code in tested})]
    problems = ising_problems(store, [np.where(codes == c, 1.0, -1.0) for c in tested], *model)
    return [(problem, {code: 0}) for problem, code in zip(problems, tested, strict=True)]


def _on_halves(
    posed: list[_Posed], halves: list[np.ndarray], codes: np.ndarray
) -> Iterator[tuple[Problem, np.ndarray, dict[int, int]]]:
    sizes = np.bincount(codes)
    for half in filter(np.any, halves):
        inside = np.bincount(codes[half], minlength=len(sizes))
        has_say = inside >= _LEAST_SHARE * sizes
        has_say &= inside.sum() - inside >= _LEAST_SHARE * (len(codes) - sizes)
        row_weights = (half / half.mean()).astype(np.float32)
        for problem, outputs in posed:
            if outputs := {code: output for code, output in outputs.items() if has_say[code]}:
                response = replace(problem.response, weights=row_weights)
                yield replace(problem, response=response), half, outputs


def _count(step: solver.Step, outputs: dict[int, int], tallies: dict[int, Tally]) -> None:
    for code, output in outputs.items():
        tally = tallies[code]
        if step.converged:
            owners, genes = np.divmod(step.objective.features[step.active], len(tally.counts))
            tally.counts[genes[owners == output]] += 1
            tally.n_resamples += 1
        else:
            tally.n_unconverged += 1
