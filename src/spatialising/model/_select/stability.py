"""Stability selection (Meinshausen and Bühlmann 2010) on halves of a tissue.

All halves share X's moments, the fetched columns and each pass, and start from the fit to all
cells. The cells left out still lend their labels to their neighbours.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from spatialising._matrix import ColumnStore, Matrix
from spatialising._runtime.lanes import LANES
from spatialising._runtime.threads import parallel_map
from spatialising._solver.objective import Problem
from spatialising._solver.path import LassoPath, follow
from spatialising._solver.steps import Step
from spatialising._tissue.patches import Patches

from .criteria import Criterion
from .problems import beta_bounds, gene_weights, ising_problems, potts_problem
from .resamples import Resamples, solve
from .select import Settings
from .smoothness import Sieve

# A half has a say on a group only if it holds this share of the group, and of the other cells.
_LEAST_SHARE = 0.2
# Of the λ at which the first gene enters. Raised further, λ would shut out even the best gene of a
# group that has few.
_CEILING = 0.7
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
    patches: Patches | None = None,
    selected: dict[int, np.ndarray] | None = None,
    progress: Callable[[float], None] = lambda fraction: None,
) -> dict[int, Tally]:
    """Select on every half, for the groups whose codes are the keys of `lambdas`.

    `lambdas` are the penalties chosen on all cells. `joint` fits the Potts model. With `patches`,
    a gene that is merely smooth on all cells counts in no half, unless it was `selected` there.
    """
    (n, d), weights = matrix.shape, gene_weights(matrix)
    sieve = settings.sieve(patches)
    tallies = {code: Tally(np.zeros(d, dtype=int)) for code in lambdas}
    # Each half keeps a mask, its part of a graph and of each group's neighbour sums, and gradients.
    affordable = _BYTES_A_BATCH // (LANES * (25 * n + len(lambdas) * (3 * n + 8 * d)))
    # Splits that fill the lanes once or twice: larger batches would hide the progress.
    size = LANES // 2 * (2 if affordable > 1 else 1)
    for first in range(0, len(splits), size):
        batch, store = splits[first : first + size], ColumnStore(matrix)
        posed = [
            _pose(store, codes, list(lambdas), graph, settings, covariates, joint)
            for graph in parallel_map(lambda split: split.graph(), batch)
        ]
        if first == 0:
            wholes = [_Whole(p, lambdas[min(out)], weights, settings.tol) for p, out in posed[0]]
            follow([whole.path for whole in wholes])
            vetoes = [
                _Veto(whole.path.best, outputs, sieve, selected or {})
                for whole, (_, outputs) in zip(wholes, posed[0], strict=True)
            ]
        halves = [_Half(mask, at, codes) for at, s in enumerate(batch) for mask in s.halves]
        jobs = list(_jobs(wholes, posed, halves, weights, settings.tol))
        solve([job for job, _, _ in jobs])
        for job, some, index in jobs:
            problem, outputs = posed[0][index]
            _count(job, some, outputs, tallies, vetoes[index].among(problem, job.features))
        progress((first + len(batch)) / len(splits))
    return tallies


class _Half:
    """A resample, with the place of its split in the batch."""

    def __init__(self, mask: np.ndarray, split: int, codes: np.ndarray) -> None:
        sizes = np.bincount(codes)
        inside = np.bincount(codes[mask], minlength=len(sizes))
        self.mask, self.split, self.share = mask, split, inside.sum() / len(codes)
        self.has_say = inside >= _LEAST_SHARE * sizes  # for each group
        self.has_say &= inside.sum() - inside >= _LEAST_SHARE * (len(codes) - sizes)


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


class _Whole(Criterion):
    """A problem on all cells at its chosen λ. As the criterion, it sees the λ of the first gene."""

    def __init__(self, problem: Problem, lambda_: float, weights: np.ndarray, tol: float) -> None:
        super().__init__("bic", *problem.store.matrix.shape)
        self.path = LassoPath(problem, weights, np.array([lambda_]), self, tol)

    def penalties(self, shares: np.ndarray) -> np.ndarray:
        """The chosen λ, raised as the noise in a gene's pull rises in these shares of the cells."""
        chosen = self.path.best.lambda_
        return np.minimum(chosen / np.sqrt(shares), max(chosen, _CEILING * self._null.lambda_))


class _Veto:
    """The features not `selected` that the `sieve` would drop from `step`, the fit to all cells."""

    def __init__(
        self,
        step: Step,
        outputs: dict[int, int],
        sieve: Sieve | None,
        selected: dict[int, np.ndarray],
    ) -> None:
        self._sieve, d = sieve, step.objective.problem.store.matrix.shape[1]
        self._kept = [
            d * output + j for code, output in outputs.items() for j in selected.get(code, ())
        ]
        if sieve is not None:
            self._asked = sieve.leaves_smoothness(step)

    def among(self, problem: Problem, features: np.ndarray) -> np.ndarray:
        if self._sieve is None:
            return features[:0]
        features = features[~np.isin(features, self._kept)]
        return features[self._sieve.shortfall(problem, features, self._asked) > 0]


def _jobs(
    wholes: list[_Whole],
    posed: list[list[_Posed]],
    halves: list[_Half],
    weights: np.ndarray,
    tol: float,
) -> Iterator[tuple[Resamples, list[_Half], int]]:
    """Deal the halves that have a say on each problem into lanes. Spare lanes repeat the last."""
    masks = cache(lambda *lanes: np.column_stack([half.mask for half in lanes]))  # often shared
    for index, (whole, (_, outputs)) in enumerate(zip(wholes, posed[0], strict=True)):
        heard = [half for half in halves if half.has_say[list(outputs)].any()]
        for start in range(0, len(heard), LANES):
            some = heard[start : start + LANES]
            lanes = some + some[-1:] * (LANES - len(some))
            problems = [posed[half.split][index][0] for half in lanes]
            shares = np.array([half.share for half in lanes])
            penalties = whole.penalties(shares)
            job = Resamples(whole.path, problems, masks(*lanes), shares, penalties, weights, tol)
            yield job, some, index


def _count(
    job: Resamples,
    halves: list[_Half],
    outputs: dict[int, int],
    tallies: dict[int, Tally],
    smooth: np.ndarray,
) -> None:
    for lane, half in enumerate(halves):
        for code in [code for code in outputs if half.has_say[code]]:
            tally = tallies[code]
            if job.converged[lane]:
                sound = np.setdiff1d(job.selected(lane), smooth)
                owners, genes = np.divmod(sound, len(tally.counts))
                tally.counts[genes[owners == outputs[code]]] += 1
                tally.n_resamples += 1
            else:
                tally.n_unconverged += 1
