"""The cells and genes that a panel is chosen from: few enough of each to hold densely."""

import numpy as np

from .._matrix import Matrix

_SHORTLIST = 384  # genes that a screening of X brings in, beyond those still to be chosen
# A gene of which the chosen ones leave less than this share of the variance has little to add.
_RESIDUE = 0.01
_LEAST_A_GROUP = 300


def even_sample(codes: np.ndarray, order: np.ndarray, n_cells: int) -> np.ndarray:
    """Some of the cells in `order`, sorted: evenly spaced, with an equal ration for each group.

    Where groups weigh the same, the smallest decide the precision, so thinning the largest costs
    little. The ration is never below 300 cells.
    """
    listed = codes[order]
    present = np.unique(listed)
    ration = max(n_cells // len(present), _LEAST_A_GROUP)
    groups = (order[listed == code] for code in present)
    kept = [g if len(g) <= ration else g[np.arange(ration) * len(g) // ration] for g in groups]
    return np.sort(np.concatenate(kept))


def weighted_sums(matrix: Matrix, rows: np.ndarray) -> np.ndarray:
    """``rows @ (X − its column means)``, in one pass."""
    moments = matrix.moments
    # Centring after the product would cancel the digits of a gene with a large offset.
    is_offset = (abs(moments.mean) > 100 * moments.sd)[moments.sd > 0].any()
    sums = matrix.transpose_dot(
        lambda span: (row[span, None] for row in rows),
        len(rows),
        np.float64 if is_offset else np.float32,
    )
    return sums - np.outer(rows.sum(axis=1, dtype=np.float64), moments.mean)


def is_raised(means: np.ndarray) -> np.ndarray:
    """From (groups, genes) means: whether a gene stands out by being high, and not by being low."""
    if len(means) == 2:
        return np.ones(means.shape[1], dtype=bool)
    return means.max(axis=0) + means.min(axis=0) >= 2 * np.median(means, axis=0)


class Pool:
    """Some genes, standardised under the cells' `weights`, less what the chosen ones explain."""

    def __init__(self, matrix: Matrix, members: np.ndarray, weights: np.ndarray) -> None:
        self.matrix, self.members, self.weights = matrix, members, weights
        self.columns = np.empty(0, np.intp)
        self.residuals = np.empty((0, len(weights)), np.float32)
        self.means = np.empty((0, len(members)), np.float32)  # in each group, before any removal
        self._removed: list[np.ndarray] = []  # orthonormal under the weights

    def restock(
        self, slopes: np.ndarray, allowed: np.ndarray, needed: np.ndarray, n_left: int
    ) -> None:
        """Hold the `needed` genes, and the `allowed` ones that pull hardest on each group.

        `slopes` is the derivative of the loss in each group's predictor, as (groups, cells).
        """
        wanted, room = np.flatnonzero(allowed), _SHORTLIST + n_left
        if len(wanted) > room:
            pull = weighted_sums(self.matrix, slopes)[:, wanted] / self.matrix.moments.sd[wanted]
            ranks = np.argsort(np.argsort(-abs(pull), axis=1, kind="stable"), axis=1).min(axis=0)
            wanted = wanted[np.argsort(ranks, kind="stable")[:room]]
        wanted = np.union1d(wanted, needed)
        held, new = np.isin(self.columns, wanted), np.setdiff1d(wanted, self.columns)
        if len(new):
            values = self.standardise(self.matrix.read(new).T.toarray())
            means = values @ (self.members * self.weights).T * len(self.members)
            if self._removed:
                basis = np.array(self._removed)
                values -= values @ (basis * self.weights).T @ basis
            self.columns = np.concatenate([self.columns[held], new])
            self.residuals = np.vstack([self.residuals[held], values])
            self.means = np.vstack([self.means[held], means])

    def standardise(self, values: np.ndarray) -> np.ndarray:
        """Rows of mean 0 and variance 1. A constant row becomes 0."""
        values = (values - values[:, :1]).astype(np.float32)  # exact for a constant
        values -= (values @ self.weights)[:, None]
        values /= np.maximum(abs(values).max(axis=1, keepdims=True), 1e-37)
        return values / np.sqrt(np.maximum(values**2 @ self.weights, 1e-30))[:, None]

    def score_statistics(
        self, slopes: np.ndarray, curvature: np.ndarray, ridge: float
    ) -> np.ndarray:
        """Twice the fall in loss that a Newton step on each gene promises, as (genes, groups)."""
        total = np.maximum(curvature.sum(axis=1), 1e-30)
        # Centred on each group's own boundary, which is what refitting the intercepts would do.
        centred = slopes - curvature * (slopes.sum(axis=1) / total)[:, None]
        pull, centre = np.hsplit(self.residuals @ np.vstack([centred, curvature]).T, 2)
        squares = self.residuals**2 @ np.vstack([curvature, self.weights]).T
        spread = np.maximum(squares[:, :-1] - centre**2 / total, 0)
        return pull**2 / (spread + ridge * (squares[:, -1:] + _RESIDUE))

    def directions(self, places: np.ndarray) -> np.ndarray:
        """What is new in these genes, scaled to variance 1, or less if there is hardly any."""
        residuals = self.residuals[places]
        return residuals / np.sqrt(residuals**2 @ self.weights + _RESIDUE)[:, None]

    def remove(self, direction: np.ndarray) -> None:
        """Take a direction, which is orthogonal to those before, out of every gene."""
        variance = direction**2 @ self.weights
        if variance > 1e-4:
            unit = direction / np.sqrt(variance)
            self.residuals -= np.outer(self.residuals @ (unit * self.weights), unit)
            self._removed.append(unit)

    def adjust_for(self, covariates: np.ndarray) -> np.ndarray:
        """Remove these rows before any gene is held, and return an orthonormal basis of them."""
        root = np.sqrt(self.weights)
        self._removed = list(np.linalg.qr((self.standardise(covariates) * root).T)[0].T / root)
        return np.array(self._removed)
