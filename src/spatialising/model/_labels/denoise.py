"""Label repair: the Potts model for true labels that are seen only through noise.

Each round redraws the true labels by Gibbs sampling, and then improves the noise rate and the
coefficients given those neighbours (stochastic EM). The last rounds are averaged.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from scipy import sparse

from spatialising.model._network.gibbs import sweep_potts

from .noisy_fit import Design, NoisyFit
from .potts import coupling_of, one_hot, wide_votes
from .smoothing import smooth_if_classified

_FIRST_GUESS = 0.08  # the share of labels replaced
_SETTLING_ROUNDS, _AVERAGED_ROUNDS, _SWEEPS_PER_ROUND = 12, 12, 3
_STEPS_PER_ROUND, _STEPS_TO_CONVERGE = 5, 50
# A boundary between domains answers to an intercept far more than one cell does, so full steps
# would swing it ever further to and fro.
_DAMPING = 0.5
# The 5% point of twice the log likelihood ratio, for a parameter tested at its boundary.
_SIGNIFICANT = 2.71
# Log odds are seldom linear in expression. Among several weakly marked classes that misfit passes
# for a few percent of noise, and gains up to this much deviance: for each cell, and each replaced.
_MISFIT_A_CELL, _MISFIT_A_REPLACED = 0.02, 0.5
_OUTER_VOTE = 0.3  # see `_shows_noise`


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
    mistakes: Literal["random", "classified", "none found"]
    """The kind of wrong labels that explains the data best."""

    @classmethod
    def of(cls, probability: np.ndarray, codes: np.ndarray, *rest: Any) -> Self:
        doubt = (1 - probability[np.arange(len(codes)), codes]).clip(0, 1)
        return cls(probability.argmax(axis=1), doubt, *rest)


def denoise(
    X: sparse.csc_array,
    selected: np.ndarray,
    codes: np.ndarray,
    graph: sparse.csr_array,
    covariates: sparse.csc_array | None,
    rng: np.random.Generator,
    progress: Callable[[float], None] = lambda done: None,
) -> Repair:
    """Infer true labels from the observed `codes`, 0 … K − 1.

    `selected` (classes × genes) says which columns of `X` may explain which class. Two classes
    share their genes, and get mirrored coefficients on the scale of the binary model.
    """
    n_classes, n_genes = selected.shape
    if (probability := smooth_if_classified(X, codes, graph)) is not None:
        beta = coupling_of(probability.argmax(axis=1), graph, n_classes) / 2
        return Repair.of(probability, codes, beta, np.zeros(selected.shape), "classified")

    columns = X if covariates is None else sparse.hstack([X, covariates], "csc")
    used = np.hstack([selected, np.ones((n_classes, columns.shape[1] - n_genes), bool)])
    if n_classes == 2:
        used = np.array([np.zeros(used.shape[1], bool), used.any(axis=0)])

    votes, n_rounds = _votes(codes, graph, n_classes), _SETTLING_ROUNDS + _AVERAGED_ROUNDS
    clean = _without_noise(NoisyFit.start(Design.of(columns, used), codes, votes), votes)
    fit = clean.with_noise(_FIRST_GUESS).improved(_STEPS_TO_CONVERGE, fit_noise=False)
    for done in range(_SETTLING_ROUNDS):
        progress(done / n_rounds)
        fit = _round(fit, graph, True, rng)[0]

    if found_noise := _shows_noise(fit, clean, graph, n_classes > 2 and bool(selected.any())):
        fit = fit.pruned(np.nonzero(used)[1] < n_genes).improved(_STEPS_TO_CONVERGE)
    else:
        fit = clean

    probability, coef, beta = np.zeros((len(codes), n_classes)), np.zeros(used.shape), 0.0
    for done in range(_SETTLING_ROUNDS, n_rounds):
        progress(done / n_rounds)
        fit, conditionals = _round(fit, graph, found_noise, rng)
        probability += conditionals / _AVERAGED_ROUNDS
        beta += fit.beta / _AVERAGED_ROUNDS
        coef[used] += fit.coef / _AVERAGED_ROUNDS
    coef = (coef - coef[::-1] if n_classes == 2 else coef)[:, :n_genes]
    return Repair.of(probability, codes, beta, coef, "random" if found_noise else "none found")


def _round(
    fit: NoisyFit, graph: sparse.csr_array, fit_noise: bool, rng: np.random.Generator
) -> tuple[NoisyFit, np.ndarray]:
    """The fit to newly drawn true labels, and the probabilities that they were drawn from."""
    # The chain restarts at the observed labels. Left to run at the β of smooth domains, it would
    # wear away thin ones, which are common in tissue and very rare in the model.
    truth, field = fit.labels[None].astype(np.intp), fit.field()
    for _ in range(_SWEEPS_PER_ROUND):
        conditionals = sweep_potts(graph, fit.beta, field, truth, rng)
    fit = replace(fit, votes=_votes(truth[0], graph, field.shape[1]))
    return fit.improved(_STEPS_PER_ROUND, fit_noise=fit_noise, damping=_DAMPING), conditionals


def _votes(codes: np.ndarray, graph: sparse.csr_array, n_classes: int) -> np.ndarray:
    return np.asfortranarray(graph @ one_hot(codes, n_classes), np.float32)


def _without_noise(fit: NoisyFit, votes: np.ndarray) -> NoisyFit:
    """The fit to these `votes` if no more than one label in all was replaced."""
    clean = replace(fit, votes=votes).with_noise(1 / len(votes))
    return clean.improved(_STEPS_TO_CONVERGE, fit_noise=False)


def _shows_noise(
    noisy: NoisyFit, clean: NoisyFit, graph: sparse.csr_array, can_misfit: bool
) -> bool:
    """Where genes and neighbours say little, any rate fits, and the first guess would linger.

    The repaired neighbours have seen a cell's label, so beating `clean` is only the first hurdle.
    """

    def beats(better: NoisyFit, worse: NoisyFit, margin: float = _SIGNIFICANT) -> bool:
        return bool(2 * (better.log_posterior - worse.log_posterior) > margin)

    n_cells, n_classes = clean.votes.shape
    noisy = noisy.improved(_STEPS_TO_CONVERGE)
    misfit = n_cells * min(_MISFIT_A_CELL, _MISFIT_A_REPLACED * noisy.replaced)
    if not beats(noisy, clean, _SIGNIFICANT + can_misfit * misfit):
        return False
    if beats(noisy, _without_noise(clean, noisy.votes)):
        return True
    # Inside broad domains all votes are alike, and a weak coupling mimics noise. But only wrong
    # labels are predicted better when the neighbours' neighbours vote too.
    wider = wide_votes(one_hot(clean.labels, n_classes), graph, _OUTER_VOTE)
    return beats(_without_noise(clean, wider), clean, np.log(n_cells))
