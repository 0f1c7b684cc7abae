"""The loss of one cell: pseudo-likelihood at ``robustness`` 0, density power divergence above.

A response holds the labels and knows three things about their predictors η, which come as one
array an output: the loss and its slope (in lanes), and the expected curvature.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from scipy.special import softmax

from spatialising._runtime.compile import kernel
from spatialising._runtime.lanes import LANES, aligned_zeros, load, store, zeros

_BATCH, _PAIR = 64, 2 * LANES


class Curvature(NamedTuple):
    """For each cell, the matrix diag(`diagonal`) + Σ sign · v vᵀ over `outer`'s (sign, v)."""

    diagonal: np.ndarray
    outer: tuple[tuple[int, np.ndarray], ...] = ()

    def between(self, c: int, d: int) -> np.ndarray:
        """The entry for two outputs."""
        start = self.diagonal[c] * (c == d)
        return sum((sign * v[c] * v[d] for sign, v in self.outer), start)

    def trace(self) -> np.ndarray:
        return np.maximum(sum((s * v * v for s, v in self.outer), self.diagonal).sum(axis=0), 0)


@register_jitable(inline="always")
def binary_terms(margin: Any, robustness: float) -> tuple[Any, Any, Any]:
    """The loss, its slope and its expected curvature at ``margin`` = y·η, on arrays or lanes."""
    odds = np.exp(-2 * abs(margin))
    likelier = 1 / (1 + odds)
    p = np.where(margin > 0, likelier, odds * likelier)
    q = np.where(margin > 0, odds * likelier, likelier)
    log_p = np.minimum(2 * margin, 0) - np.log1p(odds)
    if robustness == 0:
        return -log_p, -2 * q, 4 * p * q
    p_power_less_1 = np.expm1(robustness * log_p)
    p_power = np.exp(robustness * log_p)
    q_power = np.exp(robustness * (log_p - 2 * margin))
    loss = (q * (q_power - p_power) - p_power_less_1 * (1 / robustness)) * (1 / (1 + robustness))
    weight = p_power * q + p * q_power
    return loss, -2 * q * weight, 4 * p * q * weight


@dataclass(frozen=True)
class _Weighted:
    """`weights` weigh the cells and average 1, as does each column of `lane_weights`.

    Those give each lane its own loss. The curvature, which only guides the steps, ignores them.
    """

    labels: np.ndarray
    weights: np.ndarray
    lane_weights: np.ndarray | None = field(default=None, kw_only=True)

    def _cells(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        weights = self.weights if self.lane_weights is None else self.lane_weights
        return self.labels[rows], weights[rows]


@dataclass(frozen=True)
class Binary(_Weighted):
    """Labels of ±1, with one predictor."""

    robustness: float = 0.0
    n_outputs = 1

    def to_slopes(self, predictors: np.ndarray, rows: slice) -> np.ndarray:
        """Overwrite the predictors of `rows` with slopes, and return each lane's summed loss."""
        room, total = aligned_zeros((2, _BATCH, LANES), predictors.dtype), np.zeros(LANES)
        cells = self._cells(rows)
        _binary_slopes(predictors, *cells, self.robustness, *room, total)
        return total

    def intercepts(self) -> np.ndarray:
        """The predictor that matches the labels' overall shares."""
        return np.diff(_half_log_counts(self.labels > 0, self.weights, 2))

    def curvature(self, predictors: np.ndarray, rows: Any = slice(None)) -> Curvature:
        if self.robustness:
            return Curvature(self.weights[rows] * binary_terms(predictors, self.robustness)[2])
        odds = np.exp(-2 * abs(predictors))  # which spares the logarithms of the loss
        return Curvature(self.weights[rows] * (4 * odds / (1 + odds) ** 2))

    def dispersion(self, predictors: np.ndarray) -> float:
        """The variance of the slopes over their curvature: 1 for a likelihood."""
        return _dispersion(np.concatenate([predictors, 0 * predictors]), self)


@dataclass(frozen=True)
class Potts(_Weighted):
    """Labels 0 … K − 1, with K predictors and probabilities in proportion to exp(2η)."""

    n_outputs: int
    robustness: float = 0.0

    def to_slopes(self, predictors: np.ndarray, rows: slice) -> np.ndarray:
        """Overwrite the predictors of `rows` with slopes, and return each lane's summed loss."""
        room, total = np.empty((self.n_outputs, LANES), predictors.dtype), np.zeros(LANES)
        cells = self._cells(rows)
        _potts_slopes(predictors, *cells, self.robustness, room, total)
        return total

    def intercepts(self) -> np.ndarray:
        """The predictors that match the labels' overall shares."""
        logs = _half_log_counts(self.labels, self.weights, self.n_outputs)
        return logs - logs.mean()

    def curvature(self, predictors: np.ndarray, rows: Any = slice(None)) -> Curvature:
        # 4 Σ_c p_c^(1+α) (e_c − p)(e_c − p)ᵀ, as a diagonal and two outer products
        p = softmax(2 * predictors, axis=0)
        power = p ** (1 + self.robustness)
        mass = power.sum(axis=0)
        share, root = power / mass, 2 * np.sqrt(self.weights[rows] * mass)
        outer = ((-1, root * share), (1, root * (p - share)))
        return Curvature(root**2 * share, outer if self.robustness else outer[:1])

    def dispersion(self, predictors: np.ndarray) -> float:
        """The variance of the slopes over their curvature: 1 for a likelihood."""
        return _dispersion(predictors, self)


Response = Binary | Potts


def _half_log_counts(codes: np.ndarray, weights: np.ndarray, n_classes: int) -> np.ndarray:
    return np.log(np.bincount(codes, weights, n_classes) + 0.5) / 2


def _dispersion(predictors: np.ndarray, response: Response) -> float:
    if response.robustness == 0:
        return 1.0
    p = softmax(2 * predictors.astype(np.float64), axis=0)
    power = p**response.robustness
    distance = 1 - 2 * p + (p * p).sum(axis=0)  # |e_c − p|²
    mean_score = p * power - p * (p * power).sum(axis=0)
    variance = (p * power**2 * distance - mean_score**2).sum(axis=0) @ response.weights
    curvature = (p * power * distance).sum(axis=0) @ response.weights
    return float(variance / curvature) if min(variance, curvature) > 0 else 1.0


@register_jitable(forceinline=True)
def _weight(weights: np.ndarray, row: int) -> Any:
    if weights.ndim == 1:  # decided when it is compiled
        return weights[row]
    return load(weights, row, LANES)


@kernel
def _binary_slopes(
    predictors: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    robustness: float,
    losses: np.ndarray,
    slopes: np.ndarray,
    total: np.ndarray,
) -> None:
    """`losses` and `slopes` are room for one batch of rows."""
    summed = zeros(total, LANES)
    for first in range(0, len(labels), _BATCH):
        count = min(_BATCH, len(labels) - first)
        for i in range(count):
            store(slopes, i, labels[first + i] * load(predictors, first + i, LANES))
        for pair in range((count + 1) // 2):  # two rows at a time take hardly longer than one
            loss, slope, _ = binary_terms(load(slopes, pair, _PAIR), robustness)
            store(losses, pair, loss)
            store(slopes, pair, slope)
        for i in range(count):
            weight = _weight(weights, first + i)
            store(predictors, first + i, labels[first + i] * weight * load(slopes, i, LANES))
            summed = summed + weight * load(losses, i, LANES)
    store(total, 0, summed)


@kernel
def _potts_slopes(
    predictors: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    robustness: float,
    powers: np.ndarray,
    total: np.ndarray,
) -> None:
    """`powers` is room for one row."""
    n_outputs, n = predictors.shape[:2]
    zero = zeros(predictors, LANES)
    for i in range(n):
        top = load(predictors, i, LANES)
        for c in range(1, n_outputs):
            top = np.maximum(top, load(predictors, c * n + i, LANES))
        own = labels[i] * n + i
        log_own = 2 * (load(predictors, own, LANES) - top)
        norm, mass = zero, zero
        for c in range(n_outputs):
            log_odds = 2 * (load(predictors, c * n + i, LANES) - top)
            odds = np.exp(log_odds)
            power = np.exp((1 + robustness) * log_odds) if robustness else odds
            store(predictors, c * n + i, odds)
            store(powers, c, power)
            norm, mass = norm + odds, mass + power
        log_norm = np.log1p(norm - 1)
        log_own, inverse = log_own - log_norm, 1 / norm
        if robustness:
            to_power = inverse * np.exp(-robustness * log_norm)
            mass, own_power = mass * to_power, np.exp(robustness * log_own)
            loss = mass - own_power - np.expm1(robustness * log_own) / robustness
            loss = loss / (1 + robustness)
        else:
            to_power, mass, own_power, loss = inverse, zero + 1, zero + 1, -log_own
        weight = _weight(weights, i)
        scale, shift = 2 * weight, (own_power - mass) * inverse
        for c in range(n_outputs):
            slope = load(powers, c, LANES) * to_power + load(predictors, c * n + i, LANES) * shift
            store(predictors, c * n + i, scale * slope)
        store(predictors, own, load(predictors, own, LANES) - scale * own_power)
        store(total, 0, load(total, 0, LANES) + weight * loss)
