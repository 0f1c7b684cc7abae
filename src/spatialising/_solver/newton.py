"""Proximal quasi-Newton steps, for eight penalties at once.

Hessians are sampled, shared and updated, but gradients are exact. So the former decide how long a
fit takes, and only the latter where it ends.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spatialising._lanes import LANES

from .hessian import hessian
from .objective import Objective
from .quadratic import MAX_UPDATES, Penalty, QuadraticModel

_MAX_SWEEPS = 300
import os
STATS = dict(sweeps=0, hess=0, calls=0, rejects=0)
NS=float(os.environ.get("NS",30)); FP=float(os.environ.get("FP",1)); AC=float(os.environ.get("AC",.03))


class Solution(NamedTuple):
    points: np.ndarray
    loss: np.ndarray
    gradient: np.ndarray  # of the loss alone
    converged: np.ndarray


def minimise(
    objective: Objective,
    start: np.ndarray,
    penalty: Penalty,
    tolerance: Callable[[np.ndarray], np.ndarray],
    worst: Callable[[Penalty, np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> Solution:
    """Minimise the loss plus the penalty in each lane.

    A lane has converged once its largest violation of the optimality conditions, or the measure
    `worst` of (penalty, points, gradient), is within the `tolerance` for its loss.
    """

    def evaluate(points: np.ndarray, loss: np.ndarray) -> tuple[np.ndarray, ...]:
        STATS["sweeps"] += 1
        dtype = objective.precision((tolerance(loss) / np.maximum(loss, 1e-30)).min())
        loss, gradient = objective.evaluate(points, dtype)
        shrinkage = penalty.ridge * points
        value = loss + (penalty.l1 * abs(points) + shrinkage * points / 2).sum(axis=0)
        return points, loss, gradient + shrinkage, value

    STATS["calls"] += 1
    start = np.clip(start, penalty.lower, penalty.upper)
    points, loss, gradient, value = evaluate(start, np.full(LANES, 0.3))
    damping, model = np.ones(LANES), None
    n_samples = max(NS * objective.size, 1000)
    for sweep in range(_MAX_SWEEPS + 1):
        violation = penalty.violation(points, gradient)
        error = violation.max(axis=0)
        if worst is not None:
            error = np.maximum(error, worst(penalty, points, gradient))
        wanted = tolerance(loss)
        pending = ~(error <= wanted)
        if os.environ.get("TRACE"): print(sweep, objective.size, np.round(error/wanted,1), damping.max())
        if not pending.any() or sweep == _MAX_SWEEPS:
            break

        if model is None or model.n_updates == MAX_UPDATES:
            STATS["hess"] += 1
            lane = np.flatnonzero(pending)[pending.sum() // 2]
            matrix = hessian(objective, objective.predictors(points[:, lane]), n_samples)
            matrix.flat[:: objective.size + 1] += (penalty.ridge + 0 * points)[:, lane]
            # Curvature fades as the fit improves, roughly in step with the loss.
            model = QuadraticModel(matrix, np.clip((loss + 1e-30) / (loss[lane] + 1e-30), 0.1, 10)**FP)
            n_samples *= 4

        live = np.flatnonzero(((points != 0) | (violation > 0))[:, pending].any(axis=1))
        accuracy = np.where(pending, np.maximum(AC * violation.max(axis=0), 0.0 * wanted), np.inf)
        target = model.minimise(points, gradient, penalty, live, damping, accuracy)
        trial = evaluate(np.where(pending, target, points), loss)
        model.update(trial[0] - points, trial[2] - gradient)
        # Where rounding could hide the change of value, the two gradients tell it better.
        step, change = trial[0] - points, trial[3] - value
        by_gradient = step * (trial[2] + gradient) / 2 + penalty.l1 * (abs(trial[0]) - abs(points))
        better = np.where(abs(change) < 1e-5 * value + 1e-7, by_gradient.sum(axis=0), change) <= 0
        STATS["rejects"] += not better.all()
        points, loss, gradient, value = (
            np.where(better, new, old)
            for new, old in zip(trial, (points, loss, gradient, value), strict=True)
        )
        damping = np.where(better, np.maximum(damping / 3, 1), damping * 4)
    return Solution(points, loss, gradient - penalty.ridge * points, ~pending)


def refit(objective: Objective, start: np.ndarray, penalty: Penalty, tol: float = 1e-3) -> Solution:
    """Minimise to within about `tol` standard errors."""
    n = objective.problem.store.n_rows
    return minimise(objective, start, penalty, lambda loss: tol * np.sqrt((loss + 1e-12) / n))
