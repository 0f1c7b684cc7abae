"""Gene panels, by forward selection on the expected macro-F1 of a class-balanced linear classifier.

The joint model's predictors are linear in the genes, so how often it confuses two groups follows
from their Mahalanobis distance. A gene adds to that distance only by its residual on the genes
before it. That rates every candidate without a fit, for one pass over the pool a step.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from spatialising._matrix import Matrix

from .pool import Candidates, Groups, Pool, Space

_FIRST_STAGE = 128  # genes; each later stage doubles the panel, from a pool of its own
_POOL_A_GENE = 4  # candidates for each gene of a stage; time grows with it
_TRIED = 2**14  # pairs of groups times candidates that one step rates exactly
_FEWEST_TRIED = 16  # candidates, however many groups there are
_TRACE = 0.05  # of a squared gap that is within chance: it still puts such genes in order
_NOISE_FLOOR = 0.01  # of a gene's variance: no gene is taken to be more exact than this
_COPY = 0.99  # the correlation at which a gene only repeats another
_SERVES = 0.25  # the share of a gene's best gain that counts as serving a group


class Panel(NamedTuple):
    """Genes in order. The tables have a column for each tested group."""

    columns: np.ndarray
    scores: np.ndarray  # each group's expected F1 before the first gene, and after each
    effects: np.ndarray  # a group's mean less the median group's, in standard deviations
    serves: np.ndarray  # at least one group for each gene
    n_lowered: int  # genes that `only_positive` had to let in, for want of others

    @property
    def gains(self) -> np.ndarray:
        return np.diff(self.scores, axis=0)


def choose_panel(
    matrix: Matrix,
    codes: np.ndarray,
    order: np.ndarray,
    graph: sparse.csr_array | None,
    n_genes: int,
    *,
    keep: np.ndarray,
    tested: np.ndarray,
    only_positive: bool = False,
    covariates: sparse.csc_array | None = None,
    progress: Callable[[float], None] = lambda fraction: None,
) -> Panel:
    """`n_genes` columns that tell the `tested` groups from all others, starting with `keep`.

    Large groups are thinned evenly along `order`. Enough columns must vary. Without a `graph`, no
    gene is discounted for being smooth.
    """
    groups = Groups(codes, order)
    space = None if graph is None else Space(groups, graph)
    genes = Candidates(matrix, groups, space)
    preferred = genes.varies & (genes.is_raised(tested) if only_positive else True)
    others = np.flatnonzero(genes.varies & ~preferred)
    known = np.arange(0 if covariates is None else covariates.shape[1])
    given = (
        [] if covariates is None else [Candidates(Matrix(covariates), groups, space).pool(known)]
    )

    # Stages do not depend on `n_genes`, so a shorter panel is the start of a longer one.
    chosen, end = list(keep), _FIRST_STAGE
    while True:
        while end < min(len(chosen) + 1, n_genes):
            end *= 2
        best = genes.shortlist(np.flatnonzero(preferred), tested, _POOL_A_GENE * end)
        spare = genes.shortlist(others, tested, _POOL_A_GENE * end - len(best))
        columns = np.unique(np.concatenate([best, spare, chosen]).astype(np.intp))
        pool = Pool(*map(np.hstack, zip(genes.pool(columns), *given, strict=True)))
        model = _Model(pool, groups, tested, len(known) + min(end, n_genes))
        for place in len(columns) + known:
            model.add(place)
        scores = [model.scores()]
        for step in range(min(end, n_genes)):
            if step == len(chosen):
                tiers = np.where(preferred[columns], 3, 1) + ~model.is_copy[: len(columns)]
                tiers[columns.searchsorted(chosen)] = 0
                chosen.append(columns[model.best(np.flatnonzero(tiers == tiers.max()))])
                progress(len(chosen) / n_genes)
            model.add(columns.searchsorted(chosen[step]))
            scores.append(model.scores())
        if len(chosen) == n_genes:
            break

    means = genes.means[:, chosen]
    effects = (means - np.median(means, axis=0))[tested].T
    serves = _serves(np.diff(scores, axis=0), effects, only_positive)
    n_lowered = int(np.count_nonzero(~preferred[chosen[len(keep) :]]))
    return Panel(np.array(chosen), np.array(scores, float), effects, serves, n_lowered)


def _serves(gains: np.ndarray, effects: np.ndarray, only_positive: bool) -> np.ndarray:
    if only_positive:
        gains = np.where((effects > 0) | (effects == effects.max(axis=1)[:, None]), gains, -1)
    best = gains.max(axis=1, keepdims=True)
    return gains >= np.where(best > 0, _SERVES * best, best)


class _Model:
    """The distances between the groups so far, and what is left of each gene of the pool.

    The pool's residuals stay as they are: what the chosen genes explain of them is
    ``basis.T @ loadings``, an incomplete Cholesky factorisation of the pooled covariance.
    """

    def __init__(self, pool: Pool, groups: Groups, tested: np.ndarray, n_steps: int) -> None:
        self.pool, self.groups, self.tested = pool, groups, tested
        self.means, self.variances = pool.means.copy(), pool.variances.astype(float)
        self.distances = np.zeros((len(groups.sizes),) * 2, np.float32)  # squared
        self.basis = np.zeros((n_steps, len(pool.residuals)), np.float32)
        self.loadings = np.zeros((n_steps, len(pool.reliability)), np.float32)
        self.n_added, self.is_copy = 0, np.zeros(len(pool.reliability), dtype=bool)
        self._centred = pool.means - groups.shares @ pool.means
        self._total = groups.shares @ (pool.variances + self._centred**2)

    def scores(self) -> np.ndarray:
        """The expected F1 of each tested group."""
        return 1 - self._losses(self.distances[:, :, None])[:, 0]

    def best(self, places: np.ndarray) -> int:
        """Which of these genes would raise the expected macro-F1 most."""
        room = max(_TRIED // self.distances.size, _FEWEST_TRIED)
        if len(places) > room:
            places = np.sort(places[np.argsort(-self._rough_gains()[places], kind="stable")[:room]])
        return places[self._losses(self._distances_with(places)).sum(axis=0).argmin()]

    def add(self, place: int) -> None:
        self.distances = self._distances_with(np.array([place]))[:, :, 0]
        groups, residuals, t = self.groups, self.pool.residuals, self.n_added
        basis, loadings, shares = self.basis[:t], self.loadings[:t], groups.shares
        new = residuals[:, place] - loadings[:, place] @ basis
        overlaps = np.add.reduceat(basis * (new * groups.weights).astype("f"), groups.starts, 1)
        covariances = groups.averager(new) @ residuals - overlaps.T @ loadings  # by group
        pooled = shares @ covariances

        between = (shares * self._centred[:, place]) @ self._centred
        total = pooled + loadings[:, place] @ loadings + between
        self.is_copy |= total**2 > _COPY**2 * self._total * self._total[place]
        if pooled[place] > 1e-5:
            slopes, sd = pooled / pooled[place], np.sqrt(pooled[place])
            self.means -= np.outer(self.means[:, place], slopes)
            self.variances -= slopes * (2 * covariances - np.outer(covariances[:, place], slopes))
            self.basis[t], self.loadings[t], self.n_added = new / sd, pooled / sd, t + 1

    def _distances_with(self, places: np.ndarray) -> np.ndarray:
        """The squared distances after adding each of these genes, as (groups, groups, genes)."""
        groups, own = self.groups, self.variances[:, places].clip(0)
        pooled = groups.shares @ own
        variances = pooled + groups.credibility[:, None] * (own - pooled) + _NOISE_FLOOR
        means = self.means[:, places].astype(np.float32)
        half_sd = np.sqrt(variances, dtype=np.float32) / 2
        # The best of many genes looks too good, so twice the sampling variance is taken off.
        chance = (2 * variances / groups.sizes[:, None]).astype(np.float32)
        gaps = (means[:, None] - means) ** 2
        gaps = np.maximum(gaps - chance[:, None] - chance, _TRACE * gaps)
        gaps *= self.pool.reliability[places].astype(np.float32) ** 2
        return self.distances[:, :, None] + gaps / (half_sd[:, None] + half_sd) ** 2

    def _losses(self, distances: np.ndarray) -> np.ndarray:
        """One less the F1 of each tested group: unlike F1, it keeps its digits near perfection."""
        sizes, odds = self.groups.sizes.astype(np.float32)[:, None], _odds_of_confusion(distances)
        against = odds.sum(axis=1)
        hits = sizes / (1 + against)
        errors = hits * against + np.einsum("abj,aj->bj", odds, hits)
        return (errors / (errors + 2 * hits))[self.tested]

    def _rough_gains(self) -> np.ndarray:
        """A quick stand-in for each gene's gain: its gaps between the groups most confused."""
        sizes, odds = self.groups.sizes, _odds_of_confusion(self.distances).astype(float)
        flows = odds * (sizes / (1 + odds.sum(axis=1)))[:, None]
        stakes = np.isin(np.arange(len(sizes)), self.tested) / sizes
        weights = (flows + flows.T) * (stakes[:, None] + stakes)
        gaps = (self.means * ((np.diag(weights.sum(axis=1)) - weights) @ self.means)).sum(axis=0)
        variances = self.groups.shares @ self.variances + _NOISE_FLOOR
        return gaps * self.pool.reliability**2 / variances


def _odds_of_confusion(distances: np.ndarray) -> np.ndarray:
    """The odds that a cell is taken for another group, from their squared distance d².

    Normal groups would give Φ(−d/2) / Φ(d/2). This starts alike, with a heavier tail for counts.
    """
    odds = np.exp(-np.minimum(0.8 * np.sqrt(distances) + 0.04 * distances, 60))
    odds[np.diag_indices(len(odds))] = 0
    return odds
