"""The Potts model for labels that are not all known, which repair and prediction share.

Everything here is cells × classes, and on the scale of log probabilities.
"""

from collections.abc import Sequence

import numpy as np
from scipy import optimize, sparse

_SWEEPS = 10  # of the mean field; more change hardly a label
_LARGEST_WEIGHT = 30  # where a term separates the classes, its best weight is infinite


def softmax(scores: np.ndarray) -> np.ndarray:
    """Each row's probabilities. Unlike scipy's, it is quick when the rows are short."""
    odds = np.array(scores.T, order="C")
    odds -= odds.max(axis=0)
    np.exp(odds, out=odds)
    odds /= odds.sum(axis=0)
    return odds.T


def one_hot(codes: np.ndarray, n_classes: int) -> np.ndarray:
    """A cell whose code is −1 gets a row of zeros."""
    return (codes[:, None] == np.arange(n_classes)).astype(np.float32)


def votes_of(codes: np.ndarray, graph: sparse.csr_array, n_classes: int) -> np.ndarray:
    """How far each class exceeds its overall share among each cell's labelled neighbours.

    Plain votes would favour a common class everywhere, and wear the rare ones away.
    """
    members, is_labelled = one_hot(codes, n_classes), codes >= 0
    return graph @ (members - np.outer(is_labelled, members[is_labelled].mean(axis=0)))


def wide_votes(members: np.ndarray, graph: sparse.csr_array, outer: float) -> np.ndarray:
    """Votes of which the share `outer` goes to the neighbours' neighbours, but none to the cell."""
    near = graph @ members
    far = graph @ near - graph.power(2).sum(axis=1)[:, None] * members
    return ((1 - outer) * near + outer * far).astype(np.float32)


def mean_field(scores: np.ndarray, graph: sparse.csr_array, coupling: float) -> np.ndarray:
    """Add to `scores` the votes of the neighbours, each of which has heard its own neighbours."""
    shares, total = softmax(scores).mean(axis=0), scores
    for _ in range(_SWEEPS):
        total = scores + coupling * (graph @ (softmax(total) - shares))
    return total


def with_shares(codes: np.ndarray, *votes: np.ndarray) -> list[np.ndarray]:
    """The terms for `fit_weights`: first the classes' log shares, which serve as intercepts."""
    logs = np.log(np.bincount(codes, minlength=votes[0].shape[1]) + 0.5)
    return [np.broadcast_to(logs, votes[0].shape), *votes]


def coupling_of(codes: np.ndarray, graph: sparse.csr_array, n_classes: int) -> float:
    """How much the neighbours' votes count if there is nothing else to go by. It is twice β."""
    return fit_weights(with_shares(codes, votes_of(codes, graph, n_classes)), codes)[1]


def fit_weights(terms: Sequence[np.ndarray], codes: np.ndarray) -> list[float]:
    """The weights, none negative, with which the sum of `terms` makes `codes` likeliest."""
    stacked = np.array(terms, np.float64)
    stacked -= stacked[:, np.arange(len(codes)), codes][..., None]
    own = np.arange(len(codes)), codes

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        p = softmax(np.tensordot(weights, stacked, 1))
        return -np.log(p[own] + 1e-300).mean(), np.tensordot(stacked, p) / len(codes)

    bounds = [(0, _LARGEST_WEIGHT)] * len(terms)
    return optimize.minimize(loss, np.zeros(len(terms)), jac=True, bounds=bounds).x.tolist()
