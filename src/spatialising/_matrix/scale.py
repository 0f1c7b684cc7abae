"""What X holds, and so how its values become shares of a cell's transcripts."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

_LARGEST_LOGARITHM = 20  # of e; no count is as high as 5e8
# A wild value lies far above the peaks of all but a few cells, both as stored and as a share. A
# nearly empty cell can have 200 times the usual share, so that much is allowed.
_FEW_CELLS, _WILD_AS_STORED, _WILD_AS_SHARE = 5, 2, 1000


class Survey(NamedTuple):
    """Each row's total and largest absolute value, and the kinds of number in X."""

    totals: np.ndarray
    peaks: np.ndarray
    has_negatives: bool
    has_fractions: bool


@dataclass(frozen=True)
class Scale:
    """Counts are divided by the cell's total, logarithms are undone, and the rest is left alone."""

    kind: Literal["counts", "logarithms", "as given"]
    log_base: float = np.e  # which matters only to logarithms

    @classmethod
    def of(cls, survey: Survey, log_base: float | None = None) -> Self:
        """Tell it by the values: an object's record of `log1p` does not say which layer it was."""
        totals, base = survey.totals[survey.totals != 0], float(log_base or np.e)
        if survey.has_negatives or not np.isfinite(totals).all():
            return cls("as given")
        if not survey.has_fractions:
            return cls("counts")
        usual = np.partition(totals, len(totals) // 2)[len(totals) // 2]
        is_normalised = np.mean(abs(totals - usual) < 1e-6 * usual) > 0.5
        if is_normalised or survey.peaks.max() * np.log(base) > _LARGEST_LOGARITHM:
            return cls("as given")
        return cls("logarithms", base)


def wild_row(survey: Survey, log_base: float | None = None) -> int | None:
    """The row of a value so far above all others that it would hide its gene's differences."""
    peaks = survey.peaks[survey.peaks > 0]
    if len(peaks) <= 2 * _FEW_CELLS:
        return None
    usual, top = np.partition(peaks, -_FEW_CELLS)[-_FEW_CELLS], peaks.max()
    scale = Scale.of(survey._replace(peaks=usual), log_base)
    gap = (top - usual) * np.log(scale.log_base) if scale.kind == "logarithms" else 0
    is_wild = top > _WILD_AS_STORED * usual and gap > np.log(_WILD_AS_SHARE)
    return int(survey.peaks.argmax()) if is_wild or top > _WILD_AS_SHARE * usual else None
