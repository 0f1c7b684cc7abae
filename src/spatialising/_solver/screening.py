"""Which features the next batch of λ is likely to need."""

from collections import deque

import numpy as np

from spatialising._matrix import ColumnStore

from .objective import Problem

_LIKELY = 0.78  # of the gradient that lets a feature in
_ROOM_FOR_VIOLATORS = 64
_SMALL_SHARE = 1 / 4  # of X's entries
_FEW_ENTRIES, _FEW_A_ROW = 2**20, 72  # the latter are about what a fit holds for each row anyway


class Screen:
    """Forecasts from the gradients, per unit of penalty weight, of the latest checked steps."""

    def __init__(self, problem: Problem) -> None:
        self._moments, self._steepness = problem.store.matrix.moments, problem.steepness
        self._seen: deque[tuple[float, np.ndarray]] = deque(maxlen=5)

    def observe(self, lambda_: float, gradient: np.ndarray) -> None:
        self._seen.append((lambda_, gradient))

    def violators(self, excess: np.ndarray, working: np.ndarray) -> np.ndarray:
        """The features outside `working` that violate optimality at the latest step: the worst."""
        excess[working] = 0
        found = np.flatnonzero(excess > 0)
        return self._best(found, excess, working, _ROOM_FOR_VIOLATORS + len(working))

    def likely(self, lambdas: np.ndarray, kept: np.ndarray, room: int) -> np.ndarray:
        """Up to `room` features that may join those `kept` at `lambdas`, the likeliest first."""
        (before, old), (latest, new) = self._seen[0], self._seen[-1]
        self._seen = deque([(latest, new)], self._seen.maxlen)
        # Between changes of the active set, gradients are nearly linear in λ.
        self._slope = (new - old) / (latest - before) if latest < before else 0 * new
        outlook = self._outlook(slice(None), lambdas[-1])
        outlook[kept] = 0
        return self._best(np.flatnonzero(outlook > _LIKELY), outlook, kept, room)

    def expected(self, features: np.ndarray, lambda_: float) -> np.ndarray:
        """Those of the `likely` features that may have joined by `lambda_`."""
        return features[self._outlook(features, lambda_) > _LIKELY]

    def _outlook(self, features: np.ndarray | slice, lambda_: float) -> np.ndarray:
        latest, gradient = self._seen[-1][0], self._seen[-1][1][features]
        forecast = gradient + self._slope[features] * min(lambda_ - latest, 0)
        return np.maximum(
            self._steepness(forecast, features) / lambda_,
            self._steepness(gradient, features) / latest,
        )

    def _best(
        self, found: np.ndarray, merit: np.ndarray, kept: np.ndarray, room: int
    ) -> np.ndarray:
        """The best of those `found`, less copies of a column: they would split its effect."""
        if not len(found):
            return found
        features = np.append(kept, found)  # of several copies, the first counts
        outputs, columns = np.divmod(features, len(self._moments.sd))
        # Scaling or shifting a column changes neither of these.
        shape = self._moments.sd[columns] / self._moments.weight[columns] + outputs
        size = np.log(self._steepness(self._seen[-1][1][features], features) + 1e-30)
        first = np.unique(shape.round(5) + 1j * size.round(4), return_index=True)[1]
        new = features[np.sort(first[first >= len(kept)])]
        return new[np.argsort(-merit[new], kind="stable")[:room]]


def affordable(
    store: ColumnStore, needed: np.ndarray, wished: np.ndarray, ending: bool
) -> np.ndarray:
    """The columns to hold: the `needed`, and as many of those `wished` as keep them small beside X.

    To save passes they may always hold twice the needed entries, or less if the paths are `ending`.
    """
    entries, needed = store.matrix.moments.n_entries, np.unique(needed)
    small = max(_SMALL_SHARE * entries.sum(), _FEW_ENTRIES, _FEW_A_ROW * store.n_rows)
    room = max(small, entries[needed].sum() * (1.25 if ending else 2))
    ranked = np.concatenate([needed, wished])
    ranked = ranked[np.sort(np.unique(ranked, return_index=True)[1])]
    chosen = ranked[entries[ranked].cumsum() <= room]
    with_idle = np.union1d(chosen, store.fetched)
    return with_idle if entries[with_idle].sum() <= small else chosen
