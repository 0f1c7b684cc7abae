"""Proximal quasi-Newton steps, for eight penalties at once.

Hessians are sampled, shared and updated, but gradients are exact. So the former decide how long a
fit takes, and only the latter where it ends.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spatialising._runtime.lanes import LANES, fill_lanes

from .hessian import hessian
from .objective import Objective
from .quadratic import MAX_UPDATES, EliminatingModel, Penalty, QuadraticModel

_MAX_SWEEPS = 300
# A single fit is mostly a refit, which goes far into the tails, where a Hessian dates quickly.
_UPDATES_IF_SINGLE = 3
_LADDER = 1 / np.array([1, 0.7, 1.4, 2, 3.5, 0.4, 0.15, 0.03])  # dampings, from step lengths
_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 30  # rows of the Hessian's sample for each parameter
_FLOPS_AN_ENTRY = 250
_TALL, _STRONGEST = 10, 192
_CAUTION = 2.0  # too much curvature only shortens a step, but too little wastes it
_NEAR = 0.85  # of the gradient that lets a feature in
_FINEST = 0.1  # of `tol`, relative to the loss: on many rows, less would take double precision
_MAX_OFFSET = 30  # a column whose mean is larger, in its own scale, is treated as if centred there


class Solution(NamedTuple):
    points: np.ndarray
    loss: np.ndarray
    gradient: np.ndarray  # of the loss alone
    converged: np.ndarray
    precision: type[np.floating]


def lasso(
    objective: Objective, start: np.ndarray, weights: np.ndarray, lambdas: np.ndarray, tol: float
) -> Solution:
    """Minimise with the features' `weights` times one λ a lane, to within `tol` of that λ."""
    start, lambdas = fill_lanes(start), fill_lanes(lambdas)
    weights = np.append(np.zeros(objective.problem.n_free), weights)
    penalty = Penalty(np.outer(weights / objective.scale, lambdas), *fill_lanes(objective.bounds()))
    units = (objective.scale / np.where(weights > 0, weights, 1))[:, None]
    offset = objective.offset[:, None]

    def as_given(points: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The violations as a user would measure them: uncentred, and per unit of weight."""
        uncentred = uncentre(gradient, offset, gradient[objective.intercept_of])
        return penalty.violation(points, uncentred) * units

    tolerance = 0.9 * tol * lambdas  # the rest is left for rounding
    # The intercept that undoes the centring is rounded too, and columns feel that by their offset.
    shifts = offset * start
    centring = max(abs(shifts.sum(axis=0)).max(), np.linalg.norm(shifts, axis=0).max())
    magnification = max(units.max(), centring * abs(offset).max())
    return minimise(objective, start, penalty, lambda loss: tolerance, as_given, magnification)


def uncentre(gradient: np.ndarray, offset: np.ndarray, drift: np.ndarray) -> np.ndarray:
    """The `gradient` for columns whose mean is `offset`, given their intercepts' own `drift`."""
    return gradient + (np.clip(offset, -_MAX_OFFSET, _MAX_OFFSET) * drift).reshape(gradient.shape)


def refit(
    objective: Objective,
    start: np.ndarray,
    bounds: np.ndarray,
    ridge: np.ndarray | float = 0.0,
    tol: float = 1e-3,
) -> Solution:
    """Minimise without an L1 penalty, to within about `tol` standard errors.

    `start` and the `bounds` have a column for each fit, or one for all. There can be as many fits
    as a `Solution` has columns, and the last is repeated in any that are spare.
    """
    n, start = objective.problem.store.n_rows, fill_lanes(start)
    lower, upper = fill_lanes(bounds)
    penalty = Penalty(0 * start, lower, upper, np.reshape(ridge, (-1, 1)))

    def tolerance(loss: np.ndarray) -> np.ndarray:
        return tol * np.maximum(np.sqrt((loss + 1e-12) / n), _FINEST * loss)

    return minimise(objective, start, penalty, tolerance)


def minimise(
    objective: Objective,
    start: np.ndarray,
    penalty: Penalty,
    tolerance: Callable[[np.ndarray], np.ndarray],
    also: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
    magnification: float = 1.0,
) -> Solution:
    """Minimise the loss plus the penalty in each lane.

    A lane has converged once its violations of the optimality conditions, and those that `also`
    finds in the points and their gradient, are within the `tolerance` for its loss. `also` may
    enlarge rounding errors by `magnification`.
    """

    def precision(loss: np.ndarray) -> type[np.floating]:
        return objective.precision(
            (tolerance(loss) / np.maximum(loss * magnification, 1e-30)).min()
        )

    def evaluate(points: np.ndarray, latest_loss: np.ndarray) -> _Iterate:
        loss, gradient = objective.evaluate(points, precision(latest_loss))
        shrinkage = penalty.ridge * points
        value = loss + (penalty.l1 * abs(points) + shrinkage * points / 2).sum(axis=0)
        return _Iterate(points, loss, gradient + shrinkage, value)

    now = evaluate(np.clip(start, penalty.lower, penalty.upper), np.full(LANES, 0.3))
    # Where all lanes hold the same fit, they try steps of different lengths and share the best.
    is_single = all(
        (part == part[:, :1]).all() for part in (start, penalty.l1, penalty.lower, penalty.upper)
    )
    is_single &= objective.problem.response.lane_weights is None
    ladder, most_updates = (_LADDER, _UPDATES_IF_SINGLE) if is_single else (1.0, MAX_UPDATES)
    damping, model, n_models, move = np.ones(LANES), None, 0, (now.points, now.gradient)
    for sweep in range(_MAX_SWEEPS + 1):
        violation = penalty.violation(now.points, now.gradient)
        error = worst = violation.max(axis=0)
        if also is not None:
            error = np.maximum(error, also(now.points, now.gradient).max(axis=0))
        pending = ~(error <= tolerance(now.loss))
        if not pending.any() or sweep == _MAX_SWEEPS:
            break
        if model is None or model.n_updates == most_updates:
            model = _model(objective, now, penalty, pending, 4**n_models)
            n_models += 1
        else:
            model.update(*move)

        live = ((now.points != 0) | (violation > 0))[:, pending].any(axis=1)
        accuracy = np.where(pending, 0.03 * worst, np.inf)
        target = model.minimise(now.points, now.gradient, penalty, live, damping * ladder, accuracy)
        trial = evaluate(np.where(pending, target, now.points), now.loss)
        change = _change(now, trial, penalty)
        if is_single:
            best = np.full(LANES, np.fmin(change, np.inf).argmin())
            trial, change = _Iterate(*(part.take(best, -1) for part in trial)), change[best]
        move, better = (trial.points - now.points, trial.gradient - now.gradient), change <= 0
        if not better.all():
            trial = _Iterate(*(np.where(better, *pair) for pair in zip(trial, now, strict=True)))
        now = trial
        damping = np.where(better, np.maximum(damping / 3, 1), damping * 4)
    gradient = now.gradient - penalty.ridge * now.points
    return Solution(now.points, now.loss, gradient, ~pending, precision(now.loss))


class _Iterate(NamedTuple):
    points: np.ndarray
    loss: np.ndarray
    gradient: np.ndarray  # with the ridge's
    value: np.ndarray


def _model(
    objective: Objective, now: _Iterate, penalty: Penalty, pending: np.ndarray, effort: int
) -> QuadraticModel:
    """A fresh model, from the Hessian in the middle one of the pending lanes."""
    lane, n_free = np.flatnonzero(pending)[pending.sum() // 2], objective.problem.n_free
    coupled = _coupled(objective, now, penalty, lane, effort)
    part = objective
    if not coupled.all():
        part = Objective(objective.problem, objective.features[coupled[n_free:]])
    # More rows save sweeps, but each costs the square of the size.
    affordable = _FLOPS_AN_ENTRY * objective.n_entries / part.size**3
    n_samples = effort * max(min(max(affordable, _FEWEST_SAMPLES), _MOST_SAMPLES) * part.size, 1000)
    matrix = hessian(part, objective.predictors(now.points[:, lane]), n_samples)
    diagonal = _CAUTION * matrix.diagonal()[objective.intercept_of] * objective.variance
    ridge = np.zeros(objective.size) + np.ravel(penalty.ridge)
    matrix.flat[:: part.size + 1] += ridge[coupled] + 1e-12
    # Curvature fades as the fit improves, roughly in step with the loss.
    factor = np.clip((now.loss + 1e-30) / (now.loss[lane] + 1e-30), 0.1, 10)
    if not objective.problem.has_many_categories:
        return QuadraticModel(matrix, coupled, diagonal + ridge, factor)
    eliminated = np.isin(np.arange(objective.size), objective.adjusters())
    eliminated &= (penalty.lower < penalty.upper)[:, 0]
    return EliminatingModel(matrix, coupled, diagonal + ridge, factor, eliminated)


def _coupled(
    objective: Objective, now: _Iterate, penalty: Penalty, lane: int, effort: int
) -> np.ndarray:
    """The parameters that are worth their row of the Hessian; a diagonal does for the others."""
    coupled = ((now.points != 0) | (abs(now.gradient) >= _NEAR * penalty.l1)).any(axis=1)
    # Among far more rows than features, one output's many weak ones are all but uncorrelated.
    problem, count = objective.problem, _STRONGEST * effort
    is_tall = problem.response.n_outputs == 1 and objective.size * _TALL < problem.store.n_rows
    if is_tall and coupled.sum() > 3 * count:
        strength = abs(now.points[:, lane]) + 1e-9 * abs(now.gradient[:, lane])
        coupled &= strength >= np.sort(strength)[-count]
    coupled[: problem.n_free] = True
    return coupled


def _change(old: _Iterate, new: _Iterate, penalty: Penalty) -> np.ndarray:
    """Where rounding could hide the change of value, the two gradients tell it better."""
    change = new.value - old.value
    smooth = (new.points - old.points) * (new.gradient + old.gradient) / 2
    by_gradient = (smooth + penalty.l1 * (abs(new.points) - abs(old.points))).sum(axis=0)
    return np.where(abs(change) < 1e-5 * old.value + 1e-7, by_gradient, change)
