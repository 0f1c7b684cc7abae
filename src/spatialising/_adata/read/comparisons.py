"""The sets of cells that are compared: all of them, or each group with the reference."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from spatialising._adata.target import Target

from .cells import Cells
from .covariates import read_covariates


class Comparison(NamedTuple):
    """Cells that are tested and fitted together."""

    subset: np.ndarray  # of all fitted cells
    cells: Cells
    tested: list[str]
    design: sparse.csc_array | None
    places: tuple[np.ndarray, np.ndarray]

    @property
    def codes(self) -> list[int]:
        """Those of the tested groups."""
        return [self.cells.groups.index(group) for group in self.tested]


def read_comparisons(target: Target, cells: Cells, covariates: list[str]) -> list[Comparison]:
    """Read and check all that the comparisons need besides the expression."""
    comparisons = []
    for subset, tested in cells.comparisons():
        part = cells.take(subset)
        design = read_covariates(target.adata, covariates, part)
        comparisons.append(Comparison(subset, part, tested, design, part.places(target)))
    return comparisons
