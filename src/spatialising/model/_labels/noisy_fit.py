"""The Potts model for labels that are seen through noise: some were replaced by a random draw.

That draw is either uniform over the classes or in proportion to their sizes, and the share of each
kind is estimated. A free confusion matrix could pass off any weakly marked class as noise.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import optimize, sparse

from .potts import softmax

# The precision of a normal prior on each standardised coefficient. It has to be firm: noisy labels
# cannot rule out that the true ones separate, and then one class could swallow its neighbour.
_PRIOR = 1.0
_VOTES_SD = 0.5  # by which β counts as standardised
_TOLERANCE = 0.01  # a step that gains about this much log posterior is the last


@dataclass(frozen=True)
class Design:
    """Each coefficient joins one column to one class. The classes' intercepts come first."""

    matrix: sparse.csc_array  # (classes · cells) × coefficients, standardised but not centred
    classes: np.ndarray
    means: np.ndarray  # in standard units
    sds: np.ndarray

    @classmethod
    def of(cls, X: sparse.csc_array, used: np.ndarray) -> Self:
        """`used` (classes × columns) says which columns of `X` may explain which class."""
        n_cells, n_classes = X.shape[0], len(used)
        X = sparse.hstack([np.ones((n_cells, 1)), X], "csc", np.float64)
        means = X.mean(axis=0)
        sds = np.sqrt(np.maximum(X.power(2).mean(axis=0) - means**2, 0))
        sds[sds <= 1e-6 * abs(means)] = np.inf  # a constant column, give or take rounding
        means[0], sds[0] = 0, 1
        classes, columns = np.hstack([np.outer([1, 0], range(n_classes)), np.nonzero(used)])
        columns[n_classes:] += 1
        taken = (X @ sparse.diags_array(1 / sds)).tocsc()[:, columns]
        taken.sort_indices()
        rows = taken.indices + n_cells * classes.repeat(np.diff(taken.indptr))
        matrix = sparse.csc_array(
            (taken.data.astype(np.float32), rows, taken.indptr), (n_classes * n_cells, len(columns))
        )
        return cls(matrix, classes, (means / sds)[columns], sds[columns])

    def times(self, coef: np.ndarray) -> np.ndarray:
        """Classes × cells."""
        centres = np.bincount(self.classes, self.means * coef).astype(np.float32)
        return (self.matrix @ coef.astype(np.float32)).reshape(len(centres), -1) - centres[:, None]

    def transposed_times(self, slopes: np.ndarray) -> np.ndarray:
        return self.matrix.T @ slopes.ravel() - self.means * slopes.sum(axis=1)[self.classes]


@dataclass(frozen=True)
class NoisyFit:
    """The observed `labels`, given the `votes` of their neighbours' true ones (cells × classes)."""

    design: Design
    labels: np.ndarray
    votes: np.ndarray
    point: np.ndarray  # the log odds of either draw against a kept label, β, and the coefficients
    is_dropped: np.ndarray  # for each entry of `point`, whether it is held at 0

    @classmethod
    def start(cls, design: Design, labels: np.ndarray, votes: np.ndarray) -> Self:
        point, logs = np.zeros(3 + len(design.classes)), np.log(np.bincount(labels)) / 2
        point[3 : 3 + len(logs)] = logs - logs.mean()
        return cls(design, labels, votes, point, np.zeros(len(point), bool))

    @property
    def replaced(self) -> float:
        """The share of labels that were drawn afresh."""
        return 1 - self._noise[0]

    @property
    def beta(self) -> float:
        return float(self.point[2] / _VOTES_SD)

    @property
    def coef(self) -> np.ndarray:
        """In the units of X, and without the intercepts."""
        return (self.point[3:] / self.design.sds)[self.votes.shape[1] :]

    @property
    def log_posterior(self) -> float:
        """Less the noise's own prior, so that fits with and without noise compare."""
        penalty = _PRIOR * self.point[2:] @ self.point[2:] / 2
        return np.log(self._likelihoods[2]).sum() - penalty

    def field(self) -> np.ndarray:
        """Cells × classes: all the evidence on a true label, except its neighbours."""
        kept, floors = self._noise
        field = self.design.times(self.point[3:]).T.astype(np.float64, order="C")
        field[self._own] += np.log1p(kept / floors.sum(axis=0))[self.labels] / 2
        return field

    def with_noise(self, replaced: float) -> Self:
        log_odds = np.log(replaced / 2 / (1 - replaced))
        return replace(self, point=np.r_[log_odds, log_odds, self.point[2:]])

    def pruned(self, is_gene: np.ndarray) -> Self:
        """Drop the genes of each class for which BIC would not keep them.

        They were selected on the observed labels. Once the neighbours are known better, some do
        little but defend the wrong ones. `is_gene` goes with `coef`.
        """
        fit, n_classes = self, self.votes.shape[1]
        owners = np.r_[
            [-1] * (3 + n_classes), np.where(is_gene, self.design.classes[n_classes:], -1)
        ]
        for genes in owners == np.unique(owners)[1:, None]:
            fewer = replace(fit, point=fit.point * ~genes, is_dropped=fit.is_dropped | genes)
            if 2 * (fit.log_posterior - fewer.log_posterior) < genes.sum() * np.log(
                len(self.labels)
            ):
                fit = fewer
        return fit

    def improved(self, n_steps: int, *, fit_noise: bool = True, damping: float = 1) -> Self:
        """Go `damping` of the way to where `n_steps` of L-BFGS lead."""
        sizes = np.bincount(self.labels)
        n_replaced = self.replaced * len(self.labels)
        # Roughly the square roots of the curvatures, as L-BFGS starts from the identity.
        units = np.sqrt(
            1 + np.r_[n_replaced / 2, n_replaced / 2, sizes.sum(), sizes[self.design.classes]]
        )
        free = np.r_[fit_noise, fit_noise, ~self.is_dropped[2:]] / units

        def loss(step: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = replace(self, point=self.point + free * step)._loss()
            return value, free * gradient

        options = {"maxiter": n_steps, "ftol": _TOLERANCE / len(self.labels)}
        step = optimize.minimize(loss, 0 * free, jac=True, method="L-BFGS-B", options=options).x
        return replace(self, point=self.point + damping * free * step)

    @property
    def _own(self) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(len(self.labels)), self.labels

    @cached_property
    def _noise(self) -> tuple[float, np.ndarray]:
        """The share kept, and each label's probability of turning up by either draw."""
        sizes, shares = np.bincount(self.labels), softmax(np.r_[0, self.point[:2]][None])[0]
        return shares[0], np.array(
            [shares[1] / len(sizes) + 0 * sizes, shares[2] * sizes / sizes.sum()]
        )

    @cached_property
    def _likelihoods(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of all true labels; that the observed one is true and was kept; and of observing it."""
        kept, floors = self._noise
        p = softmax(2 * (self.design.times(self.point[3:]).T + self.beta * self.votes))
        intact = kept * p[self._own].astype(np.float64)
        return p, intact, intact + floors.sum(axis=0)[self.labels]

    def _loss(self) -> tuple[float, np.ndarray]:
        """Minus the log posterior, and its gradient. Half a cell of each draw keeps it off zero."""
        (p, intact, likelihood), (kept, floors) = self._likelihoods, self._noise
        weights = (2 * intact / likelihood).astype(np.float32)
        slopes = p.T * weights
        slopes.T[self._own] -= weights
        shares, n_drawn = floors.sum(axis=1), floors @ np.bincount(self.labels, 1 / likelihood)
        gradient = np.r_[
            (len(p) + 2) * shares - n_drawn - 0.5,
            np.einsum("kn,nk->", slopes, self.votes) / _VOTES_SD,
            self.design.transposed_times(slopes),
        ]
        gradient[2:] += _PRIOR * self.point[2:]
        return -self.log_posterior - np.log(shares).sum() / 2 - np.log(kept), gradient
