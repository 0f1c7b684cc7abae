"""What a marker test gives, whichever way its scores were found."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr

from spatialising._matrix import Sums

_PSEUDOCOUNT = 1e-9  # scanpy's


@dataclass(frozen=True)
class MarkerTest:
    """Every array has a row for each of `groups` and a column for each gene."""

    groups: np.ndarray
    """The groups that were tested."""
    scores: np.ndarray
    """Standard normal deviates, positive where the gene is higher in the group."""
    logfoldchanges: np.ndarray
    """scanpy's figure for logarithms, and else the log2 ratio of mean shares."""
    mean_differences: np.ndarray
    """The mean of X, as it is stored, in the group less that in the other cells."""
    pts: np.ndarray
    """The fraction of the group's cells in which the gene is not zero."""
    pts_rest: np.ndarray
    """The same for the other cells."""
    scale: str
    """What X was taken to hold: ``"counts"``, ``"logarithms"``, or values ``"as given"``."""

    @cached_property
    def pvals(self) -> np.ndarray:
        """Two-sided p-values."""
        return 2 * ndtr(-abs(self.scores))

    @cached_property
    def pvals_adj(self) -> np.ndarray:
        """The same, adjusted by Benjamini and Hochberg's method within each group."""
        from scipy.stats import false_discovery_control  # slow to import

        return false_discovery_control(self.pvals, axis=1)

    @classmethod
    def of(cls, scores: np.ndarray, sums: Sums, codes: np.ndarray, tested: Sequence[int]) -> Self:
        """Describe the `tested` groups among `codes`, by which `sums` was taken."""
        sizes = np.bincount(codes)[tested, None]

        def means(totals: np.ndarray) -> np.ndarray:
            inside = totals[tested]
            return np.array([inside / sizes, (totals.sum(axis=0) - inside) / (len(codes) - sizes)])

        values = means(sums.values)
        if sums.scale.kind == "logarithms":
            shares = np.expm1(values * np.log(sums.scale.log_base))
        else:
            shares = means(sums.shares)
        with np.errstate(invalid="ignore", divide="ignore"):  # centred values have no fold change
            fold_changes = np.subtract(*np.log2(shares + _PSEUDOCOUNT))
        inside, outside = means(sums.detected)
        described = fold_changes, values[0] - values[1], inside, outside, sums.scale.kind
        return cls(np.array(tested), scores, *described)
