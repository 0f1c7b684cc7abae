"""Refusing values that no statistic survives."""

from typing import Any

import numpy as np

from .matrix import Matrix
from .scale import wild_row


def refuse_bad_values(matrix: Matrix, log_base: float | None, where: str, names: Any) -> None:
    """Raise, with the `names` of their columns, on missing, infinite and wild values."""
    if not np.isfinite(matrix.survey.totals).all():
        bad = [repr(str(name)) for name in names[~matrix.moments.finite]]
        raise ValueError(
            f"{where} has NaN or infinite values in {len(bad)} of its genes: {', '.join(bad[:5])}. "
            "Fill them in, or leave those genes out with mask_var."
        )
    if (row := wild_row(matrix.survey, log_base)) is not None:
        values = matrix.take_rows(np.array([row])).moments.mean
        column = abs(values).argmax()
        raise ValueError(
            f"{where} has a wild value: {values[column]:.3g} for the gene {str(names[column])!r}, "
            "far above the largest of nearly every other cell. It would hide that gene's "
            "differences. Correct it, or leave it out with mask_var or mask_obs."
        )
