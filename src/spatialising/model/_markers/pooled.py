"""Describing one comparison from sums that were taken over more cells, or in finer classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spatialising._matrix import Sums

from .result import MarkerTest


def describe(
    scores: np.ndarray, sums: Sums, codes: np.ndarray, tested: Sequence[int], n_parts: int = 1
) -> MarkerTest:
    """`MarkerTest.of` the groups in `codes` alone. Each has `n_parts` adjacent rows of `sums`."""
    is_compared = np.bincount(codes)[:, None] > 0
    starts = np.arange(0, len(sums.values), n_parts)
    pooled: dict[str, Any] = {
        name: is_compared * np.add.reduceat(getattr(sums, name), starts)[: len(is_compared)]
        for name in ("shares", "values", "detected")
    }
    return MarkerTest.of(scores, replace(sums, **pooled), codes, tested)
