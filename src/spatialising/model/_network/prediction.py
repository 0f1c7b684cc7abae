"""Predicting labels from their neighbours, with a β that was estimated without them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.optimize.elementwise import find_root
from scipy.special import expit

from spatialising.model._checks import as_graph, as_labels, as_robustness

from .coupling import agreements, estimate_beta, minimise_loss, scores, snap_to_zero

_INTERPOLATION_POINTS = 9  # each divides the error by eight, so about eight digits are right
# Deleting a node that touches more of the network than this can move β anywhere.
_LOCAL_SHARE = 0.02


@dataclass(frozen=True)
class Prediction:
    """The result of `leave_one_out` or `predict_held_out`.

    Attributes
    ----------
    beta
        The estimate used: one for each left-out node, or the mean over the training samples.
    probability
        The predicted probability of each observed label.
    """

    beta: Any
    probability: NDArray[np.float64]

    @property
    def accuracy(self) -> float:
        """How often the observed label is the likelier one; a tie counts half.

        Only the sign of β matters to it, so compare estimates by `mean_probability`.
        """
        return float(np.mean(np.sign(self.probability - 0.5) + 1) / 2)

    @property
    def mean_probability(self) -> float:
        """The mean probability of the observed label."""
        return float(self.probability.mean())


def leave_one_out(y: ArrayLike, graph: Any, *, robustness: float = 0.0) -> Prediction:
    """For each node, estimate β on the network without it, and predict its label.

    Deleting a node changes only its neighbours' terms of the loss, so the cost grows with the
    number of edges and not with N fits.

    Parameters
    ----------
    y, graph, robustness
        As in `estimate_beta`, for one sample and one α.

    Examples
    --------
    >>> import spatialising as sp
    >>> graph = sp.sim.lattice((50, 50))
    >>> result = sp.model.leave_one_out(sp.sim.gibbs(graph, 0.8)[0], graph)
    >>> result.beta.shape, result.accuracy > 0.6
    ((2500,), True)
    """
    y, robustness = as_labels(y), as_robustness(robustness)
    graph = as_graph(graph, len(y))
    agreement, degree = agreements(y, graph), np.diff(graph.indptr)
    # For each edge (i, j), the agreement that j is left with once i is gone.
    remaining = agreement[graph.indices] - graph.data * np.repeat(y, degree) * y[graph.indices]
    remaining = snap_to_zero(remaining, abs(graph).sum(axis=1)[graph.indices])
    values, position, counts = np.unique(agreement, return_inverse=True, return_counts=True)

    def refit(node: int) -> float:
        edges = slice(graph.indptr[node], graph.indptr[node + 1])
        gone = np.bincount(position[np.append(graph.indices[edges], node)], minlength=len(values))
        new_counts = np.append(counts - gone, np.ones(degree[node]))
        return minimise_loss(np.append(values, remaining[edges]), new_counts, robustness)[0]

    whole = minimise_loss(values, counts, robustness)[0]
    beta = np.full(len(y), np.nan)
    if np.isfinite(whole):
        beta = _nearby_minima(graph, agreement, remaining, whole, robustness)
    for node in np.flatnonzero(np.isnan(beta) | (degree + 1 > _LOCAL_SHARE * len(y))).tolist():
        beta[node] = refit(node)
    return Prediction(beta, _probability(beta, agreement))


def predict_held_out(
    train: ArrayLike, test: ArrayLike, graph: Any, *, robustness: float = 0.0
) -> Prediction:
    """Predict each label of the test samples, with the mean β of the training samples.

    Parameters
    ----------
    train, test
        Labels ±1 on the same graph: one sample, or one in each row.
    graph, robustness
        As in `estimate_beta`, for one α.

    Examples
    --------
    >>> import spatialising as sp
    >>> graph = sp.sim.lattice((50, 50))
    >>> samples = sp.sim.gibbs(graph, 0.8, n_samples=20)
    >>> result = sp.model.predict_held_out(samples[:15], samples[15:], graph)
    >>> round(result.beta, 1), result.probability.shape
    (0.8, (5, 2500))
    """
    train, test = as_labels(train, "train", many=True), as_labels(test, "test", many=True)
    graph, robustness = as_graph(graph, test.shape[-1]), as_robustness(robustness)
    estimates = np.atleast_1d(estimate_beta(train, graph, robustness=robustness).beta)
    if len(unusable := np.flatnonzero(~np.isfinite(estimates))):
        raise ValueError(
            f"{len(unusable)} of {len(estimates)} training samples have no finite estimate of β "
            f"(rows {unusable[:5].tolist()}), so there is no mean. Leave them out; "
            "estimate_beta(train, graph).note gives the reasons."
        )
    beta = float(estimates.mean())
    return Prediction(beta, _probability(beta, agreements(test, graph)))


def _nearby_minima(
    graph: sparse.csr_array, agreement: NDArray, remaining: NDArray, whole: float, robustness: float
) -> NDArray[np.float64]:
    """Each node's left-out estimate if it lies near `whole`, the estimate from all; else NaN.

    Each left-out slope is a smooth function of β, so it is computed exactly at a few shared points
    and interpolated. Its only singularities are imaginary, at π / (2 · agreement) and beyond; over
    a quarter of the distance to them, every further point divides the error by eight.
    """
    radius = np.hypot(whole, np.pi / 2 / np.abs(np.append(agreement, remaining)).max()) / 4
    points = chebyshev.chebpts1(_INTERPOLATION_POINTS)
    slopes = []
    for beta in whole + radius * points:
        own = scores(agreement, beta, robustness)
        changes = scores(remaining, beta, robustness) - own[graph.indices]
        by_node = sparse.csr_array((changes, graph.indices, graph.indptr), shape=graph.shape)
        slopes.append(own.sum() - own + by_node.sum(axis=1))
    series = np.linalg.solve(chebyshev.chebvander(points, len(points) - 1), slopes)
    roots = find_root(
        lambda x, *terms: chebyshev.chebval(x, terms, tensor=False),
        (-1.0, 1.0),
        args=tuple(series),
        tolerances={"xatol": 1e-9},
    )
    return np.where(roots.success & (slopes[0] < slopes[-1]), whole + radius * roots.x, np.nan)


def _probability(beta: Any, agreement: NDArray) -> NDArray[np.float64]:
    """Of the observed label: a half where the neighbours tie or β is unknown, whatever else."""
    return expit(2 * np.where((agreement == 0) | np.isnan(beta), 0, beta) * agreement)
