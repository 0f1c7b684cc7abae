"""Which features the next batch of λ is likely to need."""

from collections import deque
from typing import Any

import numpy as np

from spatialising._matrix import ColumnStore

from .objective import Problem

_LIKELY = 0.78  # of the gradient that lets a feature in
_ROOM_FOR_VIOLATORS = 64
_SMALL_SHARE = 1 / 4  # of X's entries
_FEW_ENTRIES, _FEW_A_ROW = 2**20, 72  # the latter are about what a fit holds for each row anyway


class Screen:
    """Forecasts from the latest checked gradients, which have an entry for each of `candidates`."""

    def __init__(self, problem: Problem, candidates: np.ndarray) -> None:
        self._moments, self._candidates = problem.store.matrix.moments, candidates
        self._sides = None if problem.sides is None else problem.sides[candidates]
        self._seen: deque[tuple[float, np.ndarray]] = deque(maxlen=5)

    def steepness(self, gradient: np.ndarray, places: Any = slice(None)) -> np.ndarray:
        """How fast the loss falls as each candidate leaves 0 for a side that it may take."""
        if self._sides is None:
            return abs(gradient)
        return np.maximum(-self._sides[places] * gradient, 0)

    def observe(self, lambda_: float, gradient: np.ndarray) -> None:
        self._seen.append((lambda_, gradient))

    def violators(self, excess: np.ndarray, working: np.ndarray) -> np.ndarray:
        """The features outside `working` that violate optimality at the latest step: the worst."""
        return self._best(excess, working, _ROOM_FOR_VIOLATORS + len(working))

    def likely(self, lambdas: np.ndarray, kept: np.ndarray, room: int) -> np.ndarray:
        """Up to `room` features that may join those `kept` at `lambdas`, the likeliest first."""
        (before, old), (latest, new) = self._seen[0], self._seen[-1]
        self._seen = deque([(latest, new)], self._seen.maxlen)
        # Between changes of the active set, gradients are nearly linear in λ.
        self._slope = (new - old) / (latest - before) if latest < before else 0 * new
        return self._best(self._outlook(slice(None), lambdas[-1]) - _LIKELY, kept, room)

    def expected(self, features: np.ndarray, lambda_: float) -> np.ndarray:
        """Those of the `likely` features that may have joined by `lambda_`."""
        return features[self._outlook(self._candidates.searchsorted(features), lambda_) > _LIKELY]

    def _outlook(self, places: np.ndarray | slice, lambda_: float) -> np.ndarray:
        latest, gradient = self._seen[-1][0], self._seen[-1][1][places]
        forecast = gradient + self._slope[places] * min(lambda_ - latest, 0)
        then, now = self.steepness(forecast, places), self.steepness(gradient, places)
        return np.maximum(then / lambda_, now / latest)

    def _best(self, merit: np.ndarray, kept: np.ndarray, room: int) -> np.ndarray:
        """The best with some `merit`, less copies of a column: they would split its effect."""
        known = self._candidates.searchsorted(kept)
        merit[known] = 0
        if not len(found := np.flatnonzero(merit > 0)):
            return found
        places = np.append(known, found)  # of several copies, the first counts
        outputs, columns = np.divmod(self._candidates[places], len(self._moments.sd))
        # Scaling or shifting a column changes neither of these.
        shape = self._moments.sd[columns] / self._moments.weight[columns] + outputs
        size = np.log(self.steepness(self._seen[-1][1][places], places) + 1e-30)
        first = np.unique(shape.round(5) + 1j * size.round(4), return_index=True)[1]
        new = places[np.sort(first[first >= len(known)])]
        return self._candidates[new[np.argsort(-merit[new], kind="stable")[:room]]]


def are_few(store: ColumnStore, columns: np.ndarray) -> bool:
    """Whether these columns are small enough to hold, which spares all further passes."""
    return bool(store.matrix.moments.n_entries[columns].sum() <= _room(store, 2 * _SMALL_SHARE))


def affordable(
    store: ColumnStore, needed: np.ndarray, wished: np.ndarray, ending: bool
) -> np.ndarray:
    """The columns to hold: the `needed`, and as many of those `wished` as keep them small beside X.

    To save passes they may always hold twice the needed entries, or less if the paths are `ending`.
    """
    entries, needed = store.matrix.moments.n_entries, np.unique(needed)
    small = _room(store, _SMALL_SHARE)
    room = max(small, entries[needed].sum() * (1.25 if ending else 2))
    ranked = np.concatenate([needed, wished])
    ranked = ranked[np.sort(np.unique(ranked, return_index=True)[1])]
    chosen = ranked[entries[ranked].cumsum() <= room]
    with_idle = np.union1d(chosen, store.fetched)
    return with_idle if entries[with_idle].sum() <= small else chosen


def _room(store: ColumnStore, share: float) -> float:
    entries = store.matrix.moments.n_entries.sum()
    return max(share * entries, _FEW_ENTRIES, _FEW_A_ROW * store.n_rows)
