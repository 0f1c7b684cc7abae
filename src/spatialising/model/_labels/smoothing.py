"""Repair for smooth domains that a classifier or a clustering has labelled cell by cell.

Such labels are wrong just where expression misleads, so the genes defend every mistake, and only
the neighbours can help. The hard part is to tell them from cell types that do intermix.
"""

import numpy as np
from scipy import sparse
from scipy.special import log_softmax, logsumexp

from .classifier import class_means, whitening
from .potts import fit_weights, mean_field, one_hot, softmax, wide_votes, with_shares

_OWN_LABEL, _COUPLING = 2.0, 6.0  # a label gives way once another leads by a third of the vote
_MOST_CELLS = 10_000  # for the diagnosis
_FEWEST_DISPUTED = 0.02  # fewer are the rough edges of right labels
_RIDGE = 0.01  # on the variances of standardised genes, which may be copies of each other
# Where the outvoted cells lie between their neighbours' class (0) and their own (1). Labels that
# were replaced at random lie near 0, a classifier's at 0.4 to 0.7, and real cell types above 0.8.
_BETWEEN = 0.3, 0.75
# Smoothing costs likelihood. Once each cell may choose its class, real cell types still lack 0.4 to
# 0.7 of that cost, being clouds of their own. Slices of one cloud lack at most 0.2.
_STILL_LACKING = 0.25


def smooth_if_classified(
    X: sparse.csc_array, codes: np.ndarray, graph: sparse.csr_array
) -> np.ndarray | None:
    """Cells × classes: the probabilities of the true labels, or None if `codes` are not such."""
    members = one_hot(codes, codes.max() + 1)
    probability = softmax(mean_field(_OWN_LABEL * members, graph, _COUPLING))
    cells = slice(None, None, -(-len(codes) // _MOST_CELLS))
    given, smoothed = codes[cells], probability[cells].argmax(axis=1)
    if X.shape[1] == 0 or np.mean(given != smoothed) < _FEWEST_DISPUTED:
        return None
    # Labels that do depend on their neighbours learn nothing more from the neighbours' neighbours.
    rings = [wide_votes(members, graph, outer)[cells] for outer in (0, 1)]
    near, far = fit_weights(with_shares(given, *rings), given)[1:]
    if far <= max(near, 1):
        return None

    values, votes = X.tocsr()[cells].toarray(), (rings[0] + rings[1]) / 2
    values = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-30)
    as_given, as_smoothed = (_log_likelihoods(values, each, votes) for each in (given, smoothed))
    assigned, mixed = as_given - as_smoothed
    is_one_cloud = mixed < _STILL_LACKING * max(assigned, 0)
    lies_between = _BETWEEN[0] < _place_of_disputed(values, given, smoothed) < _BETWEEN[1]
    return probability if is_one_cloud and lies_between else None


def _place_of_disputed(values: np.ndarray, given: np.ndarray, smoothed: np.ndarray) -> float:
    agreed, n_classes = given == smoothed, max(given.max(), smoothed.max()) + 1
    centres, whiten = _normal_classes(values[agreed], given[agreed], n_classes)
    start = centres[smoothed[~agreed]]
    way, gone = centres[given[~agreed]] - start, values[~agreed] @ whiten - start
    return float(np.median((gone * way).sum(axis=1) / ((way**2).sum(axis=1) + 1e-30)))


def _log_likelihoods(values: np.ndarray, codes: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """With each cell in its own class, and in the mixture of classes that its `votes` suggest."""
    centres, whiten = _normal_classes(values, codes, votes.shape[1])
    points = values @ whiten
    densities = points @ centres.T - (centres**2).sum(axis=1) / 2
    common = np.linalg.slogdet(whiten)[1] - (points**2).sum(axis=1).mean() / 2
    terms = with_shares(codes, votes)
    prior = log_softmax(np.tensordot(fit_weights(terms, codes), terms, 1), axis=1)
    own = densities[np.arange(len(codes)), codes]
    return common + np.array([own.mean(), logsumexp(densities + prior, axis=1).mean()])


def _normal_classes(
    values: np.ndarray, codes: np.ndarray, n_classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """The classes' whitened means, and the matrix that whitens."""
    means = class_means(values, codes, n_classes)
    whiten = whitening(values - means[codes], _RIDGE)
    return means @ whiten, whiten
