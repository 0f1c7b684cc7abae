"""How true labels become observed ones: some are replaced by a random draw.

That draw is either uniform over the groups or in proportion to their sizes, and the share of each
kind is estimated. A free confusion matrix could pass off any weakly marked group as noise.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from spatialising._solver.losses import Curvature, Potts

_EM_STEPS = 10


@dataclass(frozen=True)
class LabelNoise:
    """Observed `labels`, of which ``shares[k]`` were drawn from the distribution ``draws[k]``."""

    labels: np.ndarray
    draws: np.ndarray
    shares: np.ndarray

    @classmethod
    def guess(cls, labels: np.ndarray, replaced: float) -> Self:
        sizes = np.bincount(labels)
        draws = np.array([np.full(len(sizes), 1 / len(sizes)), sizes / len(labels)])
        return cls(labels, draws, np.full(2, replaced / 2))

    @property
    def kept(self) -> float:
        return float(1 - self.shares.sum())

    @property
    def floor(self) -> np.ndarray:
        """Each label's probability of turning up by chance."""
        return self.shares @ self.draws

    def likelihood(self, own: np.ndarray) -> np.ndarray:
        """The probability of each observed label, given `own`: that of its being the true one."""
        return self.kept * own + self.floor[self.labels]

    def evidence(self) -> np.ndarray:
        """What each observed label adds to the Potts field of that class."""
        return np.log1p(self.kept / self.floor)[self.labels] / 2

    def refitted(self, own: np.ndarray) -> Self:
        """Improve the shares by EM. One imagined cell of each kind keeps them off zero."""
        noise = self
        for _ in range(_EM_STEPS):
            surprise = np.bincount(self.labels, 1 / noise.likelihood(own))
            counts = noise.shares * (self.draws @ surprise)
            noise = replace(noise, shares=(counts + 0.5) / (len(own) + 2))
        return noise

    def response(self, own: np.ndarray) -> "NoisyPotts":
        """A loss with the gradient and curvature of the observed labels' likelihood at `own`."""
        trust = (self.kept * own / self.likelihood(own)).astype(np.float32)
        floor = (self.floor / self.kept).astype(np.float32)
        return NoisyPotts(self.labels, trust, len(floor), floor=floor, kept=self.kept)


@dataclass(frozen=True, kw_only=True)
class NoisyPotts(Potts):
    """The Potts loss, with each cell weighted by the chance that its label was not replaced.

    That weighted loss has too high a curvature, as always in EM, which would make steps short and
    genes look surer than they are. So this gives the Fisher information of a noisy label.
    """

    floor: np.ndarray
    kept: float

    def curvature(self, predictors: np.ndarray, rows: Any = slice(None)) -> Curvature:
        p = softmax(2 * predictors, axis=0)
        return class_curvature(p, self.kept * p * p / (p + self.floor[:, None]))


def class_curvature(p: np.ndarray, weights: np.ndarray) -> Curvature:
    """4 Σ_c weights_c (e_c − p)(e_c − p)ᵀ."""
    mass = weights.sum(axis=0)
    share, root = weights / mass, 2 * np.sqrt(mass)
    return Curvature(4 * weights, ((-1, root * share), (1, root * (p - share))))
