"""Gene panels, by forward selection on the class-balanced joint model.

Each step shortlists eight genes by their score statistics, fits the eight at once, and takes the
one whose predictions have the best smoothed macro-F1. A gene enters as its residual on the genes
before it, so their coefficients need no refit and a step costs the same however long the panel.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from .._lanes import LANES
from .._matrix import ColumnStore, Matrix
from .._solver.losses import Potts
from .._solver.newton import refit
from .._solver.objective import Objective, Problem
from .._solver.quadratic import Penalty
from ._panel_pool import Pool, even_sample, is_raised, weighted_sums

_CELLS = 8000
_RIDGE = 0.01  # on the coefficients of standardised genes, beside the mean loss
_SHARPNESS = 3  # the power of the probabilities that stands in for the likeliest group
_SERVES = 0.25  # the share of a gene's best gain that counts as serving a group


class Panel(NamedTuple):
    """Genes in order. The tables have a column for each tested group."""

    columns: np.ndarray
    scores: np.ndarray  # each group's smoothed F1 before the first gene, and after each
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
    graph: sparse.csr_array,
    n_genes: int,
    *,
    keep: np.ndarray,
    tested: np.ndarray,
    beta: float,
    only_positive: bool = False,
    covariates: sparse.csc_array | None = None,
    progress: Callable[[float], None] = lambda fraction: None,
) -> Panel:
    """`n_genes` columns that tell the `tested` groups from all others, starting with `keep`.

    Large groups are thinned evenly along `order`. Enough columns must vary.
    """
    varies, rows = matrix.moments.sd > 0, even_sample(codes, order, _CELLS)
    members = sparse.eye_array(codes.max() + 1, dtype=np.float32, format="csr")[codes]
    votes = (graph[rows] @ members).T.toarray().astype(np.float32)
    model = _Model(codes[rows], tested)
    pool = Pool(
        matrix.take_rows(rows) if len(rows) < len(codes) else matrix, model.members, model.weights
    )
    if covariates is not None:
        model.take(model.trial(pool.adjust_for(covariates[rows].T.toarray()), together=True))
    # Last come genes that vary only outside the sample, and before them those that are lowered.
    tiers = varies.astype(int) + (varies & (pool.matrix.moments.sd > 0))
    if only_positive:
        shares = model.members / model.members.sum(axis=1, keepdims=True)
        tiers += (tiers == 2) & is_raised(weighted_sums(pool.matrix, shares))
    preferred, columns, scores, means = tiers == 2 + only_positive, [], [model.scores], []
    tiers[keep] = 0

    due = 0
    for step in range(n_genes):
        slopes, curvature = model.derivatives(beta * votes)
        allowed = (tiers == tiers.max()) & (n_genes > len(keep))
        is_kept = step < len(keep)
        if step in (due, len(keep)) or not (is_kept or allowed[pool.columns].any()):
            due = max(3 * step + 6, len(keep))
            n_left = min(due, n_genes) - step
            pool.restock(slopes[tested], allowed & (not is_kept), keep[step:], n_left)
        if is_kept:
            places = np.flatnonzero(pool.columns == keep[step])
        else:
            promise = pool.score_statistics(slopes[tested], curvature[tested], _RIDGE).sum(axis=1)
            places = np.flatnonzero(allowed[pool.columns])
            places = places[np.lexsort((pool.columns[places], -promise[places]))[:LANES]]
        directions = pool.directions(places)
        predictors = model.trial(directions)
        best = model.take(predictors)
        pool.remove(directions[best])
        columns.append(pool.columns[places[best]])
        means.append(pool.means[places[best]])
        scores.append(model.scores)
        tiers[columns[-1]] = 0
        progress((step + 1) / n_genes)

    effects = (np.array(means) - np.median(means, axis=1, keepdims=True))[:, tested]
    serves = _serves(np.diff(scores, axis=0), effects, only_positive)
    n_lowered = np.count_nonzero(~preferred[columns[len(keep) :]]) if only_positive else 0
    return Panel(
        np.array(columns), np.array(scores, float), effects.astype(float), serves, int(n_lowered)
    )


def _serves(gains: np.ndarray, effects: np.ndarray, only_positive: bool) -> np.ndarray:
    if only_positive:
        gains = np.where((effects > 0) | (effects == effects.max(axis=1)[:, None]), gains, -1)
    best = gains.max(axis=1, keepdims=True)
    return gains > np.where(best > 0, _SERVES * best, np.nextafter(best, -1))


class _Model:
    """The predictors of the genes chosen so far, with every group weighing the same."""

    def __init__(self, codes: np.ndarray, tested: np.ndarray) -> None:
        self.codes, self.tested, self.sizes = codes, tested, np.bincount(codes)
        n_groups = len(self.sizes)
        self.members = (codes == np.arange(n_groups)[:, None]).astype(np.float32)
        self.weights = (1 / (n_groups * self.sizes[codes])).astype(np.float32)
        self.response = Potts(codes.astype(np.int32), self.weights * len(codes), n_groups)
        self.take(np.zeros((1, *self.members.shape), np.float32))

    def derivatives(self, field: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The loss's slope and curvature in each predictor, once `field` is added to them."""
        p = softmax(2 * (self.predictors + field), axis=0)
        return 2 * self.weights * (p - self.members), 4 * self.weights * p * (1 - p)

    def trial(self, directions: np.ndarray, together: bool = False) -> np.ndarray:
        """The predictors after adding each direction on its own, as (directions, groups, cells)."""
        n_groups, count = len(self.sizes), len(directions)
        store = ColumnStore(Matrix(directions.T))
        store.fetch(np.arange(count))
        problem = Problem(store, self.response, store.add(self.predictors.T), (1, 1))
        objective = Objective(problem, np.arange(n_groups * count))
        genes, (lower, upper) = slice(problem.n_free, None), objective.bounds()
        if not together:
            absent = np.tile(np.arange(count)[:, None] != np.arange(LANES) % count, (n_groups, 1))
            lower[genes][absent] = upper[genes][absent] = 0
        start, ridge = np.zeros((2, objective.size))
        start[n_groups], ridge[genes] = (
            objective.scale[n_groups],
            _RIDGE / objective.scale[genes] ** 2,
        )
        start[:n_groups] -= objective.coefficients(start)[:n_groups]  # undo the centring
        penalty = Penalty(np.zeros_like(lower), lower, upper, ridge[:, None])
        points = refit(objective, start[:, None].repeat(LANES, axis=1), penalty, tol=0.1).points
        coef = np.array([objective.coefficients(point) for point in points.T[:count]], np.float32)
        change = coef[:, genes].reshape(-1, count) @ directions
        return (
            change.reshape(-1, *self.predictors.shape) + self.predictors + coef[:, :n_groups, None]
        )

    def take(self, trials: np.ndarray) -> int:
        """Adopt the predictors with the best smoothed macro-F1, and say which they were."""
        calls = softmax(2 * _SHARPNESS * trials, axis=1)
        hits = np.einsum("tgi,gi->tg", calls, self.members)
        scores = (2 * hits / (self.sizes + calls.sum(axis=2)))[:, self.tested]
        best = int(scores.mean(axis=1).round(5).argmax())
        self.predictors, self.scores = trials[best], scores[best]
        return best
