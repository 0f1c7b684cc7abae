"""Which features the next batch of λ is likely to need."""

from collections import deque

import numpy as np

from spatialising._matrix import Matrix, Moments

_LIKELY = 0.78  # of the pull that lets a feature in
_ROOM_TO_REFUTE = 64
_SMALL_SHARE, _SPARE_SHARE = 1 / 4, 1 / 20  # of X's entries
_FEW_ENTRIES, _FEW_A_ROW = 2**20, 72  # the latter are about what a fit holds for each row anyway


class Screen:
    """Forecasts from the gradients, per unit of penalty weight, of the latest checked steps."""

    def __init__(self, moments: Moments) -> None:
        self._moments = moments
        self._seen: deque[tuple[float, np.ndarray]] = deque(maxlen=5)

    def observe(self, lambda_: float, gradient: np.ndarray) -> None:
        self._seen.append((lambda_, gradient))

    def refuting(self, excess: np.ndarray, working: np.ndarray) -> np.ndarray:
        """The features outside `working` that pull too hard at the latest step: the worst ones."""
        excess[working] = 0
        found = np.flatnonzero(excess > 0)
        return self._best(found, excess, working, _ROOM_TO_REFUTE + len(working))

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
        return np.maximum(abs(forecast) / lambda_, abs(gradient) / latest)

    def _best(
        self, found: np.ndarray, merit: np.ndarray, held: np.ndarray, room: int
    ) -> np.ndarray:
        """The best of those `found`, less copies of a column: they would split its effect."""
        if not len(found):
            return found
        features = np.append(held, found)  # of several copies, the first counts
        outputs, columns = np.divmod(features, len(self._moments.sd))
        # Scaling or shifting a column changes neither of these.
        shape = self._moments.sd[columns] / self._moments.weight[columns] + outputs
        size = np.log(abs(self._seen[-1][1][features]) + 1e-30)
        first = np.unique(shape.round(5) + 1j * size.round(4), return_index=True)[1]
        new = features[np.sort(first[first >= len(held)])]
        return new[np.argsort(-merit[new], kind="stable")[:room]]


def affordable(matrix: Matrix, needed: np.ndarray, wished: np.ndarray, is_late: bool) -> np.ndarray:
    """The `needed` columns, and as many of those `wished` as keep all of them small beside X.

    However much is needed, there is some room to spare: more once the rounds have run late.
    """
    entries = matrix.moments.n_entries
    needed, total = np.unique(needed), entries.sum()
    wished = wished[np.sort(np.unique(wished, return_index=True)[1])]
    wished = wished[~np.isin(wished, needed)]
    small = max(_SMALL_SHARE * total, _FEW_ENTRIES, _FEW_A_ROW * matrix.shape[0])
    room = max(small - entries[needed].sum(), small if is_late else _SPARE_SHARE * total)
    return np.append(needed, wished[entries[wished].cumsum() <= room])
