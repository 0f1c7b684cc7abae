"""The coupling β of a network without covariates.

This is the estimator of *Robust Estimation for Dependent Binary Network Data*. The data enter
only through each node's agreement with its neighbours, y_i (A y)_i; β times it is the margin.

It stands apart from `_solver` and its sandwich error for three reasons. Nodes with one agreement
collapse into one term, so a fit costs next to nothing. The robust loss needs a search over all its
minima, which a Newton step cannot give. And dense graphs need the expected products of the scores.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.optimize import brentq, minimize

from spatialising._runtime.threads import parallel_map
from spatialising._solver.losses import binary_terms
from spatialising.model._checks import as_graph, as_labels, as_robustness

# Past this margin a probability is 0 or 1 to double precision, so β is as good as infinite.
_SATURATED = 20.0
_PRIOR_PRECISION = 30.0**-2  # of β beside an intercept; felt only where the labels separate
_VALUES_AT_ONCE = 2**15  # agreements times values of β, which then stay in the cache

_NO_INFORMATION = "β cannot be estimated: the neighbours' labels sum to zero at every node."
_SEPARATED = "No finite estimate: the neighbours predict the labels without a single error."
_UNBOUNDED = "No finite estimate: the robust loss falls for ever as |β| grows. Lower robustness."
_LOCAL = "This is a local minimum: the robust loss is lower still as |β| grows without bound."
_ONLY_PRIOR = "The labels are all but perfectly separated, so only a weak ridge keeps β finite."
_NO_EDGE_TERM = "The standard error ignores the correlation between neighbours."


@dataclass(frozen=True)
class Coupling:
    """The result of `estimate_beta`.

    Each field has an axis for the samples, if `y` had one, then an axis for `robustness`, if it
    had one. With neither, it is a scalar.

    Attributes
    ----------
    beta
        The estimate: ±inf if no finite one exists, NaN if the labels say nothing about β.
    se
        Its standard error; NaN unless `beta` is finite.
    note
        Why an estimate is not finite, or what to know about it; usually empty.
    """

    beta: Any
    se: Any
    note: Any


def estimate_beta(y: ArrayLike, graph: Any, *, robustness: ArrayLike = 0.0) -> Coupling:
    """Estimate β in P(y_i = +1 | the rest) = sigmoid(2 β (A y)_i).

    Parameters
    ----------
    y
        Labels ±1, of shape ``(N,)`` or ``(n_samples, N)``. Each sample is fitted on its own.
    graph
        The symmetric matrix A, dense or sparse. It is used as given.
    robustness
        One or several values of α in [0, 1]. At 0 this is maximum pseudo-likelihood; above, it
        is minimum density power divergence, and the lowest of the finite minima is returned.

    Examples
    --------
    >>> import spatialising as sp
    >>> graph = sp.sim.lattice((100, 100))
    >>> y = sp.sim.gibbs(graph, 0.8)[0]
    >>> sp.model.estimate_beta(y, graph, robustness=[0, 0.5]).beta.round(1).tolist()
    [0.8, 0.8]
    """
    labels = as_labels(y, many=True)
    graph = as_graph(graph, labels.shape[-1])
    alphas = [as_robustness(alpha) for alpha in np.ravel(robustness).tolist()]
    samples = np.atleast_2d(labels)
    beta, se = np.full((2, len(samples), len(alphas)), np.nan)
    note = np.empty(beta.shape, dtype=object)
    network = Network(graph)
    for s, sample in enumerate(samples):
        for a, found in enumerate(network.couplings(sample, alphas)):
            beta[s, a], se[s, a], note[s, a] = found.beta, found.se, found.note
    shape = labels.shape[:-1] + np.shape(robustness)
    return Coupling(*(field.reshape(shape)[()] for field in (beta, se, note)))


def both_couplings(
    labels: list[NDArray], graph: sparse.csr_array, robustness: float
) -> list[tuple[Coupling, Coupling]]:
    """For each vector of ±1 labels, β without an intercept and with one."""
    network = Network(graph)

    def both(y: NDArray) -> tuple[Coupling, Coupling]:
        return network.couplings(y, [robustness])[0], network.adjusted_coupling(y, robustness)

    return parallel_map(both, labels)


def agreements(labels: NDArray, graph: sparse.csr_array) -> NDArray[np.float64]:
    """y_i (A y)_i for one sample or for each row."""
    return snap_to_zero(
        np.multiply(labels, (graph @ labels.T).T, order="C"), abs(graph).sum(axis=1)
    )


def snap_to_zero(agreement: NDArray, strength: NDArray) -> NDArray[np.float64]:
    """Restore ties that rounding broke: a residue of 1e-17 would pass for evidence at β = 1e17."""
    return np.where(np.abs(agreement) > 1e-12 * strength, agreement, 0.0)


def scores(agreement: NDArray, beta: Any, robustness: float) -> NDArray[np.float64]:
    """Each node's derivative of the loss with respect to β."""
    return agreement * binary_terms(beta * agreement, robustness)[1]


def minimise_loss(values: NDArray, counts: NDArray, robustness: float) -> tuple[float, str]:
    """The best β, and a note, for agreements `values` that occur `counts` times."""
    informative = (values != 0) & (counts > 0)
    values, counts = values[informative], counts[informative]
    if not len(values):
        return np.nan, _NO_INFORMATION
    if (values > 0).all() or (values < 0).all():
        return np.copysign(np.inf, values[0]), _SEPARATED

    def slope(beta: Any) -> Any:
        return scores(values, beta, robustness) @ counts

    def loss(beta: float) -> float:
        return binary_terms(beta * values, robustness)[0] @ counts

    # The robust loss can have several minima, of either sign, so look at every scale.
    near, far = 0.25 / np.abs(values).max(), _SATURATED / np.abs(values).min()
    n_scales = int(np.ceil(np.log(far / near) / np.log(1.5 if robustness else 50)))
    side = near * (far / near) ** (np.arange(n_scales + 1) / n_scales)
    grid = np.concatenate([-side[::-1], side])
    step = max(1, _VALUES_AT_ONCE // len(values))
    slopes = np.concatenate([slope(grid[i : i + step, None]) for i in range(0, len(grid), step)])
    minima = [
        brentq(slope, grid[i], grid[i + 1], xtol=1e-12 * near, rtol=1e-12)
        for i in np.flatnonzero((slopes[:-1] < 0) & (slopes[1:] >= 0))
    ]
    limit = min(-far, far, key=loss)
    if not minima:
        return np.copysign(np.inf, limit), _UNBOUNDED
    best = min(minima, key=loss)
    return best, _LOCAL if loss(limit) < loss(best) * (1 - 1e-9) else ""


class Network:
    """Estimates of β on one graph, with sandwich errors: only neighbours' scores are correlated."""

    def __init__(self, graph: sparse.csr_array) -> None:
        self.graph, self.strength = graph, abs(graph).sum(axis=1)
        self.is_dense = graph.nnz > graph.shape[0] ** 1.5
        self.adjacency = graph.astype(bool).astype(np.float64)

    def couplings(self, y: NDArray, alphas: list[float]) -> list[Coupling]:
        """β without an intercept, for each robustness in `alphas`."""
        agreement, found = snap_to_zero(y * (self.graph @ y), self.strength), []
        # Graphs with few distinct weights have few distinct agreements, however many nodes.
        values, counts = np.unique(agreement, return_counts=True)
        for alpha in alphas:
            beta, note = minimise_loss(values, counts, alpha)
            if not np.isfinite(beta):
                found.append(Coupling(beta, np.nan, note))
                continue
            _, slope, curvature = binary_terms(beta * agreement, alpha)
            score = slope * agreement
            if self.is_dense:
                shared = self._expected_products(y, agreement, beta, alpha, score, curvature)
            else:
                shared = score @ (self.adjacency @ score)
            se, caveat = _sandwich(curvature @ agreement**2, score @ score, shared)
            found.append(Coupling(beta, se, f"{note} {caveat}".strip()))
        return found

    def adjusted_coupling(self, y: NDArray, robustness: float) -> Coupling:
        """β beside an intercept, which absorbs the share of each label."""
        votes = self.graph @ y
        intercept, beta = _fit_with_intercept(y, votes, robustness)
        _, slope, curvature = binary_terms(y * (intercept + beta * votes), robustness)
        # Centred by the curvature, the votes' score is free of the intercept's.
        centred = votes - curvature @ votes / curvature.sum()
        score, information = slope * y * centred, curvature @ centred**2 + _PRIOR_PRECISION
        shared = np.nan if self.is_dense else score @ (self.adjacency @ score)
        se, caveat = _sandwich(information, score @ score + _PRIOR_PRECISION, shared)
        note = _ONLY_PRIOR if information < 100 * _PRIOR_PRECISION else ""
        return Coupling(beta, se, f"{note} {caveat}".strip())

    @cached_property
    def _squared(self) -> sparse.csr_array:
        return self.graph.power(2)

    def _expected_products(
        self,
        y: NDArray,
        agreement: NDArray,
        beta: float,
        robustness: float,
        score: NDArray,
        curvature: NDArray,
    ) -> float:
        """Σ E[s_i s_j] over edges, for graphs so dense that the observed products are useless.

        The scores sum to zero at the estimate, so on a complete graph those products would cancel
        the whole variance. Under the model, E[s_i s_j] = -E[h_i m_i D_i s_j], with h the curvature
        and D_i half the change as y_i goes from -1 to +1. A dense graph has small weights, so two
        terms of a Taylor series give D_i s_j.
        """
        step = 1e-3 * np.sqrt(np.mean(agreement**2))
        below, above = (scores(agreement + shift, beta, robustness) for shift in (-step, step))
        first, second = (above - below) / (2 * step), (above - 2 * score + below) / step**2
        weighted = curvature * agreement
        return second @ (self._squared @ weighted) - (y * first) @ (self.graph @ (y * weighted))


def _sandwich(curvature: float, own: float, shared: float) -> tuple[float, str]:
    """The error from the scores' `own` squares, and their `shared` products if those are usable."""
    is_usable = own + shared > 1e-9 * own
    se = np.sqrt(own + shared if is_usable else own) / curvature
    return se, "" if is_usable else _NO_EDGE_TERM


def _fit_with_intercept(y: NDArray, votes: NDArray, robustness: float) -> NDArray[np.float64]:
    """The intercept and β, from the distinct pairs of a label and its neighbours' sum."""
    sides = {sign: np.unique(votes[y == sign], return_counts=True) for sign in (-1, 1)}
    design = np.vstack([sign * np.vander(v, 2, increasing=True) for sign, (v, _) in sides.items()])
    counts = np.concatenate([counts for _, counts in sides.values()])
    ridge = np.array([0, _PRIOR_PRECISION])

    def loss_and_gradient(point: NDArray) -> tuple[float, NDArray]:
        loss, slope, _ = binary_terms(design @ point, robustness)
        return loss @ counts + ridge @ point**2 / 2, (slope * counts) @ design + ridge * point

    return minimize(loss_and_gradient, [np.arctanh(y.mean()), 0], jac=True).x
