"""Which features the next batch of λ is likely to need."""

from collections import deque

import numpy as np

from spatialising._matrix import Moments

_LIKELY = 0.8  # of the pull that lets a feature in
_NEWCOMERS_A_STEP = 6


class Screen:
    """Forecasts from the gradients, per unit of penalty weight, of the latest checked steps."""

    def __init__(self, moments: Moments) -> None:
        self._moments = moments
        self._seen: deque[tuple[float, np.ndarray]] = deque(maxlen=5)

    def observe(self, lambda_: float, gradient: np.ndarray) -> None:
        self._seen.append((lambda_, gradient))

    def working_set(self, lambdas: np.ndarray, active: np.ndarray, due: np.ndarray) -> np.ndarray:
        """The `active` features, those that are `due` to join them, and the likeliest others."""
        (before, old), (latest, new) = self._seen[0], self._seen[-1]
        self._seen = deque([(latest, new)], self._seen.maxlen)
        # Between changes of the active set, gradients are nearly linear in λ.
        slope = (new - old) / (latest - before) if latest < before else 0
        end = lambdas[-1]
        outlook = np.maximum(abs(new + slope * min(end - latest, 0)) / end, abs(new) / latest)
        kept = np.union1d(active, due)
        outlook[kept] = 0
        likely = np.flatnonzero(outlook > _LIKELY)
        room = _NEWCOMERS_A_STEP * len(lambdas) + 2 * len(kept)
        likely = likely[np.argsort(-outlook[likely], kind="stable")[:room]]
        return np.union1d(kept, self._without_twins(np.concatenate([kept, likely]), new))

    def _without_twins(self, features: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Drop later copies of a column, scaled or shifted too: they would split its effect."""
        outputs, columns = np.divmod(features, len(self._moments.sd))
        shape = self._moments.sd[columns] / self._moments.weight[columns] + outputs
        size = np.log(abs(gradient[features]) + 1e-30)
        return features[np.unique(shape.round(5) + 1j * size.round(4), return_index=True)[1]]
