"""The quadratic model that proposes each step: one Hessian for all lanes, corrected for each."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from spatialising._runtime.compile import kernel
from spatialising._runtime.lanes import LANES, aligned_zeros, largest, load, store, zeros

MAX_UPDATES = 12
_MAX_CYCLES = 200
_ROUNDING = 1e-5  # single precision and collinear columns can leave a matrix short of definite
_FLOOR = 1e-6  # of the largest curvature: less is rounding, and would invite huge steps


@dataclass(frozen=True)
class Penalty:
    """Σ l1·|x| + ridge·x²/2 within bounds. All are (parameters, `LANES`); lanes share `ridge`."""

    l1: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    ridge: np.ndarray | float = 0.0

    def violation(self, points: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """How fast the objective falls as each parameter moves its better way; 0 at a minimum."""
        up = -gradient - np.where(points < 0, -self.l1, self.l1)
        down = gradient - np.where(points > 0, -self.l1, self.l1)
        return np.maximum(np.maximum(up * (points < self.upper), down * (points > self.lower)), 0)


class QuadraticModel:
    """Lane l's Hessian is ``factor[l]`` times a shared one, plus BFGS corrections from its steps.

    The shared one is `matrix` among the parameters that are `coupled`, and `diagonal` elsewhere.
    """

    def __init__(
        self, matrix: np.ndarray, coupled: np.ndarray, diagonal: np.ndarray, factor: np.ndarray
    ) -> None:
        diagonal[coupled] = matrix.flat[:: len(matrix) + 1] = matrix.diagonal() * (1 + _ROUNDING)
        self._matrix, self._coupled, self._factor = matrix, coupled, factor
        self._own, self._place = diagonal + 1e-12, (coupled.cumsum() - 1).astype(np.uint32)
        # Corrections come in pairs u, v, and add u uᵀ − v vᵀ.
        self._corrections = aligned_zeros((len(diagonal), 2 * MAX_UPDATES, LANES), np.float64)
        self._diagonal = self._own[:, None] * factor
        self.n_updates = 0

    def minimise(
        self,
        points: np.ndarray,
        gradient: np.ndarray,
        penalty: Penalty,
        live: np.ndarray,
        damping: np.ndarray,
        accuracy: np.ndarray,
    ) -> np.ndarray:
        """The minimum of the model, stiffened `damping` times, over the `live` parameters."""
        target, coupled = points.copy(), np.flatnonzero(live & self._coupled)
        order = np.append(coupled, np.flatnonzero(live & ~self._coupled))
        _descend(
            self._matrix,
            self._place[coupled],
            self._own,
            self._factor,
            self._corrections,
            2 * self.n_updates,
            self._diagonal,
            order.astype(np.uint32),
            gradient / damping,
            penalty.l1 / damping,
            penalty.lower,
            penalty.upper,
            accuracy / damping,
            points,
            target,
            aligned_zeros((len(order), LANES), np.float32),
            np.zeros((2 * MAX_UPDATES, LANES)),
        )
        return target

    def update(self, step: np.ndarray, change: np.ndarray) -> None:
        """Learn from a step and the `change` of gradient that it caused."""
        expected = self._own[:, None] * step
        expected[self._coupled] = self._matrix @ step[self._coupled].astype(np.float32)
        expected *= self._factor
        _correct(self._corrections, 2 * self.n_updates, self._diagonal, step, change, expected)
        self.n_updates += 1


class EliminatingModel(QuadraticModel):
    """The same model, in coordinates that make the `eliminated` parameters independent of all else.

    They must be coupled, unpenalised and unbounded. Coordinate descent would crawl among hundreds
    of categories, above all where some hold only one label and so have next to no curvature.
    """

    def __init__(
        self,
        matrix: np.ndarray,
        coupled: np.ndarray,
        diagonal: np.ndarray,
        factor: np.ndarray,
        eliminated: np.ndarray,
    ) -> None:
        self._gone, self._rest = eliminated, coupled & ~eliminated
        gone, rest = np.flatnonzero(eliminated[coupled]), np.flatnonzero(~eliminated[coupled])
        corner = matrix[gone][:, gone]
        corner.flat[:: len(gone) + 1] += _FLOOR * corner.diagonal().max()
        self._root = linalg.cholesky(corner.T, lower=True, overwrite_a=True, check_finite=False)
        self._link = self._divide(matrix[np.ix_(gone, rest)])
        schur = matrix[np.ix_(rest, rest)] - self._link.T @ self._link
        schur.flat[:: len(rest) + 1] += _ROUNDING * matrix.diagonal()[rest]
        super().__init__(
            schur.astype(np.float32), self._rest, np.where(eliminated, 1, diagonal), factor
        )

    def minimise(
        self,
        points: np.ndarray,
        gradient: np.ndarray,
        penalty: Penalty,
        live: np.ndarray,
        damping: np.ndarray,
        accuracy: np.ndarray,
    ) -> np.ndarray:
        slope, live = self._to_model(gradient), live | self._gone
        target = super().minimise(points, slope, penalty, live, damping, accuracy)
        step = target - points
        own = self._divide(step[self._gone] - self._link @ step[self._rest], "T")
        target[self._gone] = points[self._gone] + own
        return target

    def update(self, step: np.ndarray, change: np.ndarray) -> None:
        step = step.copy()
        step[self._gone] = self._root.T @ step[self._gone] + self._link @ step[self._rest]
        super().update(step, self._to_model(change))

    def _to_model(self, gradient: np.ndarray) -> np.ndarray:
        gradient = gradient.copy()
        gradient[self._gone] = self._divide(gradient[self._gone])
        gradient[self._rest] -= self._link.T @ gradient[self._gone]
        return gradient

    def _divide(self, right: np.ndarray, transpose: str = "N") -> np.ndarray:
        return linalg.solve_triangular(self._root, right, transpose, lower=True, check_finite=False)


@kernel
def _correct(
    corrections: np.ndarray,
    used: int,
    diagonal: np.ndarray,
    step: np.ndarray,
    change: np.ndarray,
    expected: np.ndarray,
) -> None:
    """Add a BFGS pair to those `used`. The `expected` change of gradient still lacks theirs."""
    size, room, zero = len(step), corrections.shape[1], zeros(step, LANES)
    for m in range(used):
        along = zero
        for j in range(size):
            along = along + load(corrections, j * room + m, LANES) * load(step, j, LANES)
        along = -along if m % 2 else along
        for j in range(size):
            store(
                expected,
                j,
                load(expected, j, LANES) + load(corrections, j * room + m, LANES) * along,
            )
    modelled = seen = zero
    for j in range(size):
        modelled = modelled + load(step, j, LANES) * load(expected, j, LANES)
        seen = seen + load(step, j, LANES) * load(change, j, LANES)
    # Powell's damping keeps the model convex where the robust loss is not.
    theta, moved = 0.8 * modelled / np.maximum(modelled - seen, 0.8 * modelled), modelled > 1e-30
    u_norm, v_norm = (
        np.sqrt(np.maximum(theta * seen + (1 - theta) * modelled, 0)),
        np.sqrt(np.maximum(modelled, 0)),
    )
    for j in range(size):
        v, old = load(expected, j, LANES), load(diagonal, j, LANES)
        u = np.where(moved, (theta * load(change, j, LANES) + (1 - theta) * v) / u_norm, 0)
        v = np.where(moved, v / v_norm, 0)
        store(corrections, j * room + used, u)
        store(corrections, j * room + used + 1, v)
        store(diagonal, j, np.maximum(old + u * u - v * v, 1e-3 * old))


@kernel
def _descend(
    matrix: np.ndarray,
    places: np.ndarray,
    own: np.ndarray,
    factor: np.ndarray,
    corrections: np.ndarray,
    n_corrections: int,
    diagonal: np.ndarray,
    live: np.ndarray,
    gradient: np.ndarray,
    l1: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    accuracy: np.ndarray,
    points: np.ndarray,
    target: np.ndarray,
    step: np.ndarray,
    along: np.ndarray,
) -> None:
    """Coordinate descent in all lanes. `step` and `along` track target − points for the model.

    The first of `live` have these `places` in `matrix`; the rest have only their `own` curvature.
    """
    n, room = len(places), corrections.shape[1]
    for _ in range(_MAX_CYCLES):
        worst = zeros(target, LANES)
        for i in range(len(live)):
            j = live[i]
            a = b = c = d = zeros(step, LANES)
            if i < n:
                row = places[i]
                for k in range(0, n - 3, 4):
                    a = a + matrix[row, places[np.uint64(k)]] * load(step, k, LANES)
                    b = b + matrix[row, places[np.uint64(k + 1)]] * load(step, k + 1, LANES)
                    c = c + matrix[row, places[np.uint64(k + 2)]] * load(step, k + 2, LANES)
                    d = d + matrix[row, places[np.uint64(k + 3)]] * load(step, k + 3, LANES)
                for k in range(n - n % 4, n):
                    a = a + matrix[row, places[k]] * load(step, k, LANES)
            else:
                a = own[j] * load(step, i, LANES)
            slope = load(gradient, j, LANES) + load(factor, 0, LANES) * ((a + b) + (c + d))
            for m in range(n_corrections):
                slope = slope + load(corrections, j * room + m, LANES) * load(along, m, LANES)

            curvature, old = load(diagonal, j, LANES), load(target, j, LANES)
            free, shrink = old - slope / curvature, load(l1, j, LANES) / curvature
            new = np.maximum(free - shrink, np.minimum(free + shrink, 0))
            new = np.minimum(np.maximum(new, load(lower, j, LANES)), load(upper, j, LANES))
            store(target, j, new)
            store(step, i, new - load(points, j, LANES))
            moved = new - old
            worst = np.maximum(worst, abs(moved) * curvature)
            for m in range(n_corrections):
                store(
                    along, m, load(along, m, LANES) + load(corrections, j * room + m, LANES) * moved
                )
                moved = -moved
        if largest(worst - load(accuracy, 0, LANES)) <= 0:
            break
