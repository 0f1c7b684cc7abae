"""The Potts model fitted to noisy labels, a step at a time, as the true labels are redrawn."""

from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse
from scipy.special import softmax

from spatialising._matrix import ColumnStore, Matrix
from spatialising._runtime.lanes import LANES
from spatialising._solver.hessian import hessian
from spatialising._solver.objective import Objective, Problem

from .noise import LabelNoise

_FIRST_GUESS = 0.08  # the share of labels replaced
# The precision of a normal prior on each scaled parameter. It has to be firm: noisy labels cannot
# rule out that the true ones separate, and then one class could grow to swallow its neighbour.
_PRIOR = 1.0
_SHARPENING = 1.15  # see `with_noise_refitted`


class NoisyFit:
    """The model of the observed labels given their neighbours' true ones, and its present point."""

    def __init__(
        self,
        X: sparse.csc_array,
        features: np.ndarray,
        codes: np.ndarray,
        votes: np.ndarray,
        covariates: Any,
    ) -> None:
        self.n_cells = len(codes)
        self.noise = LabelNoise.guess(codes.astype(np.int32), _FIRST_GUESS)
        store = ColumnStore(Matrix(X))
        store.fetch(np.arange(X.shape[1]))
        adjusters = np.empty(0, np.intp) if covariates is None else store.add(covariates)
        response = self.noise.response(np.ones(len(codes)))
        self._base = Problem(store, response, shared=np.empty(0, np.intp), covariates=adjusters)
        self._selected = self._features = features
        self.point = np.zeros(self._base.n_free + len(features))
        self.point[: response.n_outputs] = response.intercepts()
        self.set_votes(votes)

    @property
    def beta(self) -> float:
        return float((self.point / self.objective.scale)[self.objective.shared_index])

    @property
    def gene_coef(self) -> np.ndarray:
        return (self.point / self.objective.scale)[self._base.n_free :]

    def set_votes(self, votes: np.ndarray) -> None:
        """Cells × classes: the weight of each cell's neighbours that are of that class."""
        self.votes, store = votes, self._base.store
        store = deepcopy(store, {id(store.matrix): store.matrix})  # a store only ever grows
        self._problem = replace(self._base, store=store, shared=store.add(self.votes))
        self.objective = Objective(self._problem, self._features)
        self._move_to(self.point)

    def field(self) -> np.ndarray:
        """Cells × classes: all that pulls on a true label, except its neighbours."""
        field = self.predictors.T - self.beta * self.votes
        field[np.arange(self.n_cells), self.noise.labels] += self.noise.evidence()
        return np.ascontiguousarray(field)

    def log_posterior(self) -> float:
        return np.log(self.noise.likelihood(self.own)).sum() - _PRIOR * self.point @ self.point / 2

    def step(self, fresh_hessian: bool = True, damping: float = 1) -> None:
        """One step of Fisher scoring, halved until it is an improvement."""
        start, before, gradient = self.point, self.log_posterior(), self._gradient()
        if fresh_hessian:
            self._inverse = self._covariance(rows_per_parameter=20)
        step = damping * self._inverse @ gradient
        for length in (*0.5 ** np.arange(8), 0):
            self._move_to(start - length * step)
            if self.log_posterior() > before - 0.01:
                break

    def with_noise_refitted(self) -> Self:
        """Update the noise, and sharpen the model with it if that fits better.

        A sharper model with more noise fits nearly as well, and updating one at a time would creep
        along that ridge.
        """
        same, sharper = copy(self), copy(self)
        sharper._move_to(_SHARPENING * self.point)
        same.noise = self.noise.refitted(same.own)
        sharper.noise = same.noise.refitted(sharper.own)
        return max(same, sharper, key=NoisyFit.log_posterior)

    def prune(self) -> None:
        """Drop the genes that BIC would not keep, now that the neighbours are known better.

        They were selected on the observed labels, so some are there to explain the wrong ones,
        and would go on defending them. Genes dropped earlier are heard again: a fit that all but
        separates the labels makes even the genes that it relies on look unsure.
        """
        point = np.append(self.point[: self._base.n_free], np.zeros(len(self._selected)))
        point[self._base.n_free + self._selected.searchsorted(self._features)] = self.point[
            self._base.n_free :
        ]
        self.point, self._features = point, self._selected
        gradient = self._gradient()
        covariance = self._covariance(rows_per_parameter=100)
        is_gene = np.arange(len(self.point)) >= self._base.n_free
        optimum = self.point - covariance @ gradient
        kept = eliminate(optimum, covariance, is_gene, np.log(self.n_cells))
        self._features = self._features[kept[is_gene]]
        self.objective = Objective(self._problem, self._features)
        # Hand the dropped genes' work to those that stand in for them.
        slopes = linalg.solve(covariance[np.ix_(~kept, ~kept)], self.point[~kept])
        self._move_to(self.point[kept] - covariance[np.ix_(kept, ~kept)] @ slopes)

    def without_noise(self, votes: np.ndarray) -> Self:
        """The fit to these `votes` if no more than one label in all was replaced."""
        clean = copy(self)
        clean.set_votes(votes)
        clean.noise = LabelNoise.guess(self.noise.labels, 1 / self.n_cells)
        for _ in range(3):
            clean.step()
        return clean

    def _move_to(self, point: np.ndarray) -> None:
        self.point, self.predictors = point, self.objective.predictors(point)
        probability = softmax(2 * self.predictors, axis=0)
        self.own = probability[self.noise.labels, np.arange(self.n_cells)].astype(np.float64)

    def _gradient(self) -> np.ndarray:
        """Of minus the log posterior. It first brings the cells' weights up to date."""
        problem = replace(self._problem, response=self.noise.response(self.own))
        self.objective = Objective(problem, self._features)
        points = self.point[:, None].repeat(LANES, axis=1)
        gradient = self.objective.evaluate(points, self.objective.precision())[1][:, 0]
        return self.n_cells * gradient + _PRIOR * self.point

    def _covariance(self, rows_per_parameter: int) -> np.ndarray:
        n_rows = max(rows_per_parameter * len(self.point), 5000)
        information = self.n_cells * hessian(self.objective, self.predictors, n_rows).astype(float)
        values, vectors = np.linalg.eigh(information + _PRIOR * np.eye(len(self.point)))
        # Rounding decides the sign where the loss is flat: when all classes move together, and in
        # every direction once the labels separate.
        return vectors / (abs(values) + 1e-5 * information.diagonal().max()) @ vectors.T


def eliminate(
    estimate: np.ndarray, covariance: np.ndarray, droppable: np.ndarray, cost: float
) -> np.ndarray:
    """Which normal estimates survive dropping the weakest, one at a time, while its z² < `cost`.

    Of two genes that say the same, neither is significant until the other has gone.
    """
    estimate, variance = estimate.copy(), covariance.diagonal().copy()
    kept, explained = np.ones(len(estimate), bool), np.empty((droppable.sum(), len(estimate)))
    for n_dropped in range(len(explained)):
        candidates = np.flatnonzero(kept & droppable)
        z_squared = estimate[candidates] ** 2 / variance[candidates]
        if z_squared.min() >= cost:
            break
        # Condition the others on this one being zero: a step of a Cholesky factorisation.
        j, earlier = candidates[z_squared.argmin()], explained[:n_dropped]
        explained[n_dropped] = row = (covariance[j] - earlier[:, j] @ earlier) / variance[j] ** 0.5
        estimate -= row * estimate[j] / row[j]
        variance -= row**2
        kept[j] = False
    return kept
