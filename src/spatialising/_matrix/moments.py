"""Column moments, from sums that stay accurate for a gene with a large offset."""

from dataclasses import dataclass
from functools import cached_property
from math import comb
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Moments:
    """What one pass says of each column. A constant column has `sd` and `weight` of 0."""

    mean: np.ndarray
    sd: np.ndarray
    weight: np.ndarray  # the fourth root of the fourth central moment
    finite: np.ndarray
    n_entries: np.ndarray  # that reading the column gives

    @cached_property
    def largest_offset(self) -> float:
        """Of the means, in units of `weight`."""
        varies = self.weight > 0
        return float(abs(self.mean[varies] / self.weight[varies]).max(initial=0))


class PowerSums(NamedTuple):
    """Σ (x − `shift`)ᵏ for k = 0 … 4. The shift is a value of the column, so little cancels."""

    shift: np.ndarray
    sums: np.ndarray
    n_entries: np.ndarray

    def about(self, shift: np.ndarray) -> np.ndarray:
        """The same sums about another shift."""
        gap = self.shift - shift
        sums = np.zeros_like(self.sums)
        for k in range(5):
            for power in range(k + 1):  # Horner's rule on the binomial expansion
                sums[k] = sums[k] * gap + comb(k, power) * self.sums[power]
        return sums

    def moments(self, precision: float) -> Moments:
        count = np.maximum(self.sums[0], 1)
        mean = self.shift + self.sums[1] / count
        central = np.maximum(self.about(mean) / count, 0)
        # Differences in the last digits are rounding, not expression.
        varies = np.sqrt(central[2]) > 2 * precision * abs(mean)
        sd, weight = np.where(varies, [central[2] ** 0.5, central[4] ** 0.25], 0)
        finite = np.isfinite(self.sums).all(axis=0)
        return Moments(mean, sd, weight, finite, self.n_entries)
