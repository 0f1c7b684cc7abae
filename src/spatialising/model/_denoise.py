"""Label repair: the Potts model for true labels that are seen only through noise.

Each round redraws the true labels by Gibbs sampling, and then improves the noise rate and the
coefficients given those neighbours (stochastic EM). The last rounds are averaged.
"""

from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.special import softmax

from spatialising._lanes import LANES
from spatialising._matrix import ColumnStore, Matrix
from spatialising._solver.hessian import hessian
from spatialising._solver.objective import Objective, Problem

from ._gibbs import sweep_potts
from ._label_noise import LabelNoise

_START_STEPS, _SETTLING_ROUNDS, _AVERAGED_ROUNDS = 5, 12, 12
_SWEEPS_PER_ROUND = 4
_PRUNING_ROUNDS = (4, 8)
_FIRST_GUESS = 0.08  # the share of labels replaced
# Precisions of normal priors. Noisy labels cannot rule out a gene that separates the true ones,
# so the scaled genes need a firm one; the other terms only need to stay finite.
_GENE_PRIOR, _WEAK_PRIOR = 1.0, 0.01
# The 5% point of twice the log likelihood ratio, for a parameter tested at its boundary.
_SIGNIFICANT = 2.71


class Repair(NamedTuple):
    """The result of `denoise`."""

    labels: np.ndarray
    """Each cell's likeliest true class."""
    error_probability: np.ndarray
    """The probability that its observed class is not the true one."""
    beta: float
    """The coupling of the true labels."""
    coef: np.ndarray
    """Classes × genes, in the units of X; 0 for genes that add nothing to the neighbours."""
    found_noise: bool
    """Whether wrong labels explain the data better than no wrong labels do."""


def denoise(
    X: sparse.csc_array,
    selected: np.ndarray,
    codes: np.ndarray,
    graph: sparse.csr_array,
    covariates: Any,
    rng: np.random.Generator,
    progress: Callable[[float], None] = lambda done: None,
) -> Repair:
    """Infer true labels from the observed `codes`, 0 … K − 1.

    `selected` (classes × genes) says which columns of `X` may explain which class. Two classes
    share their genes, and get mirrored coefficients on the scale of the binary model.
    """
    if len(selected) == 2:
        selected = np.array([np.zeros(X.shape[1], bool), selected.any(axis=0)])
    fit = _NoisyFit(X, np.flatnonzero(selected), codes, graph, covariates)
    for _ in range(_START_STEPS):
        fit.step()

    truth, n_rounds = codes[None].astype(np.intp), _SETTLING_ROUNDS + _AVERAGED_ROUNDS
    probability, coef, beta = np.zeros((len(codes), len(selected))), np.zeros(selected.size), 0.0
    found_noise = True
    for round_ in range(n_rounds):
        settled, field = round_ >= _SETTLING_ROUNDS, fit.field()
        for _ in range(_SWEEPS_PER_ROUND):
            conditionals = sweep_potts(graph, fit.beta, field, truth, rng)
            if settled:
                probability += conditionals / (_SWEEPS_PER_ROUND * _AVERAGED_ROUNDS)
        fit.set_neighbours(truth[0])
        if found_noise:
            fit.noise = fit.noise.refitted(fit.own)
        if round_ in _PRUNING_ROUNDS:
            fit.prune()
        fit.step(fresh_hessian=not settled and round_ % 2 == 0)
        if round_ == _SETTLING_ROUNDS - 1:
            # Where genes and neighbours say little, any rate fits, and the guess would linger.
            clean = fit.without_noise()
            found_noise = 2 * (fit.log_posterior() - clean.log_posterior()) > _SIGNIFICANT
            fit = fit if found_noise else clean
        if settled:
            beta += fit.beta / _AVERAGED_ROUNDS
            coef[fit.objective.features] += fit.gene_coef / _AVERAGED_ROUNDS
        progress((round_ + 1) / n_rounds)
    coef = coef.reshape(selected.shape)
    coef = coef - coef[::-1] if len(coef) == 2 else coef
    error_probability = (1 - probability[np.arange(len(codes)), codes]).clip(0, 1)
    return Repair(probability.argmax(axis=1), error_probability, beta, coef, bool(found_noise))


class _NoisyFit:
    """The model of the observed labels given their neighbours' true ones, and its present point."""

    def __init__(
        self,
        X: sparse.csc_array,
        features: np.ndarray,
        codes: np.ndarray,
        graph: sparse.csr_array,
        covariates: Any,
    ) -> None:
        self.graph, self.n_cells = graph, len(codes)
        self.noise = LabelNoise.guess(codes.astype(np.int32), _FIRST_GUESS)
        store = ColumnStore(Matrix(X))
        store.fetch(np.arange(X.shape[1]))
        adjusters = np.empty(0, np.intp) if covariates is None else store.add(covariates)
        response = self.noise.response(np.ones(len(codes)))
        self._base = Problem(store, response, shared=np.empty(0, np.intp), covariates=adjusters)
        self._selected = self._features = features
        self.point = np.zeros(self._base.n_free + len(features))
        self.point[: response.n_outputs] = response.intercepts()
        self.set_neighbours(codes)

    @property
    def beta(self) -> float:
        return float((self.point / self.objective.scale)[self.objective.shared_index])

    @property
    def gene_coef(self) -> np.ndarray:
        return (self.point / self.objective.scale)[self._base.n_free :]

    def set_neighbours(self, truth: np.ndarray) -> None:
        members = np.eye(self._base.response.n_outputs, dtype=np.float32)[truth]
        self._votes, store = self.graph @ members, self._base.store
        store = deepcopy(store, {id(store.matrix): store.matrix})  # a store only ever grows
        self._problem = replace(self._base, store=store, shared=store.add(self._votes))
        self.objective = Objective(self._problem, self._features)
        self._move_to(self.point)

    def field(self) -> np.ndarray:
        """Cells × classes: all that pulls on a true label, except its neighbours."""
        field = self.predictors.T - self.beta * self._votes
        field[np.arange(self.n_cells), self.noise.labels] += self.noise.evidence()
        return np.ascontiguousarray(field)

    def log_posterior(self) -> float:
        return np.log(self.noise.likelihood(self.own)).sum() - self._prior() @ self.point**2 / 2

    def step(self, fresh_hessian: bool = True) -> None:
        """One step of Fisher scoring, halved until it is an improvement."""
        start, before, gradient = self.point, self.log_posterior(), self._gradient()
        if fresh_hessian:
            self._factor = self._factorise(rows_per_parameter=20)
        step = linalg.cho_solve(self._factor, gradient)
        for length in (*0.5 ** np.arange(8), 0):
            self._move_to(start - length * step)
            if self.log_posterior() > before - 0.01:
                break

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
        covariance = linalg.cho_solve(self._factorise(100), np.eye(len(self.point)))
        is_gene = np.arange(len(self.point)) >= self._base.n_free
        optimum = self.point - covariance @ gradient
        kept = eliminate(optimum, covariance, is_gene, np.log(self.n_cells))
        self._features = self._features[kept[is_gene]]
        self.objective = Objective(self._problem, self._features)
        # Hand the dropped genes' work to those that stand in for them.
        slopes = linalg.solve(covariance[np.ix_(~kept, ~kept)], self.point[~kept])
        self._move_to(self.point[kept] - covariance[np.ix_(kept, ~kept)] @ slopes)

    def without_noise(self) -> "_NoisyFit":
        """The fit to the same neighbours if no more than one label in all was replaced."""
        clean = copy(self)
        clean.noise = LabelNoise.guess(self.noise.labels, 1 / self.n_cells)
        for _ in range(3):
            clean.step()
        return clean

    def _move_to(self, point: np.ndarray) -> None:
        self.point, self.predictors = point, self.objective.predictors(point)
        probability = softmax(2 * self.predictors, axis=0)
        self.own = probability[self.noise.labels, np.arange(self.n_cells)].astype(np.float64)

    def _prior(self) -> np.ndarray:
        return np.repeat([_WEAK_PRIOR, _GENE_PRIOR], [self._base.n_free, len(self._features)])

    def _gradient(self) -> np.ndarray:
        """Of minus the log posterior. It first brings the cells' weights up to date."""
        problem = replace(self._problem, response=self.noise.response(self.own))
        self.objective = Objective(problem, self._features)
        points = self.point[:, None].repeat(LANES, axis=1)
        gradient = self.objective.evaluate(points, self.objective.precision())[1][:, 0]
        return self.n_cells * gradient + self._prior() * self.point

    def _factorise(self, rows_per_parameter: int) -> Any:
        n_rows = max(rows_per_parameter * len(self.point), 5000)
        information = self.n_cells * hessian(self.objective, self.predictors, n_rows).astype(float)
        # Moving all classes together changes nothing, and rounding must not make that a descent.
        margin = 1e-5 * information.diagonal().max()
        return linalg.cho_factor(information + np.diag(self._prior() + margin))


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
