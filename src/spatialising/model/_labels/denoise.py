"""Label repair: the Potts model for true labels that are seen only through noise.

Each round redraws the true labels by Gibbs sampling, and then improves the noise rate and the
coefficients given those neighbours (stochastic EM). The last rounds are averaged.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from spatialising.model._network.gibbs import sweep_potts

from .noisy_fit import NoisyFit

_START_STEPS, _SETTLING_ROUNDS, _AVERAGED_ROUNDS = 5, 12, 12
_SWEEPS_PER_ROUND = 3
_PRUNING_ROUNDS = (4, 8)
# A boundary between domains answers to an intercept far more than one cell does, so full steps
# would swing it ever further to and fro.
_DAMPING = 0.25
# The 5% point of twice the log likelihood ratio, for a parameter tested at its boundary.
_SIGNIFICANT = 2.71
# Log odds are not linear in log counts. Among several weakly marked classes that misfit passes for
# a few percent of noise, and gains up to this much deviance: for each cell, and each one replaced.
_MISFIT_A_CELL, _MISFIT_A_REPLACED = 0.02, 0.5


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
    one_hot = np.eye(len(selected), dtype=np.float32)
    fit = NoisyFit(X, np.flatnonzero(selected), codes, graph @ one_hot[codes], covariates)
    for _ in range(_START_STEPS):
        fit.step()

    n_rounds = _SETTLING_ROUNDS + _AVERAGED_ROUNDS
    probability, coef, beta = np.zeros((len(codes), len(selected))), np.zeros(selected.shape), 0.0
    found_noise = True
    for round_ in range(n_rounds):
        settled, field = round_ >= _SETTLING_ROUNDS, fit.field()
        # The chain restarts at the observed labels. Left to run at the β of smooth domains, it
        # would wear away thin ones, which are common in tissue and very rare in the model.
        truth = codes[None].astype(np.intp)
        for _ in range(_SWEEPS_PER_ROUND):
            conditionals = sweep_potts(graph, fit.beta, field, truth, rng)
        fit.set_votes(graph @ one_hot[truth[0]])
        if found_noise:
            fit = fit.with_noise_refitted()
        if round_ in _PRUNING_ROUNDS:
            fit.prune()
        fit.step(fresh_hessian=not settled and round_ % 2 == 0, damping=_DAMPING)
        if round_ == _SETTLING_ROUNDS - 1:
            clean = fit.without_noise(graph @ one_hot[codes])
            can_misfit = len(selected) > 2 and len(fit.gene_coef) > 0 and _has_counts(X)
            found_noise = _shows_noise(fit, clean, graph, one_hot[codes], can_misfit)
            fit = fit if found_noise else clean
        if settled:
            probability += conditionals / _AVERAGED_ROUNDS
            beta += fit.beta / _AVERAGED_ROUNDS
            coef.flat[fit.objective.features] += fit.gene_coef / _AVERAGED_ROUNDS
        progress((round_ + 1) / n_rounds)
    coef = coef - coef[::-1] if len(coef) == 2 else coef
    error_probability = (1 - probability[np.arange(len(codes)), codes]).clip(0, 1)
    return Repair(probability.argmax(axis=1), error_probability, beta, coef, found_noise)


def _has_counts(X: sparse.csc_array) -> bool:
    """However counts were transformed, the cells that have none still tie."""
    columns = (X[:, [j]].toarray() for j in range(X.shape[1]))
    return any(np.unique(x, return_counts=True)[1].max() > 0.05 * len(x) for x in columns)


def _shows_noise(
    noisy: NoisyFit, clean: NoisyFit, graph: sparse.csr_array, members: np.ndarray, can_misfit: bool
) -> bool:
    """Where genes and neighbours say little, any rate fits, and the first guess would linger.

    The repaired neighbours have seen a cell's label, so beating `clean` is only the first hurdle.
    """

    def beats(better: NoisyFit, worse: NoisyFit, margin: float = _SIGNIFICANT) -> bool:
        return bool(2 * (better.log_posterior() - worse.log_posterior()) > margin)

    misfit = len(members) * min(_MISFIT_A_CELL, _MISFIT_A_REPLACED * (1 - noisy.noise.kept))
    if not beats(noisy, clean, _SIGNIFICANT + can_misfit * misfit):
        return False
    if beats(noisy, noisy.without_noise(noisy.votes)):
        return True
    # Inside broad domains all votes are alike, and a weak coupling mimics noise. But only wrong
    # labels are predicted better when the neighbours' neighbours vote too.
    second_ring = graph @ clean.votes - graph.power(2).sum(axis=1)[:, None] * members
    wider = 0.7 * clean.votes + 0.3 * second_ring
    return beats(clean.without_noise(wider), clean, np.log(len(members)))
