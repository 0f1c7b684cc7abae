"""The sets of cells that are compared: all of them, or each group with the reference."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from spatialising._adata.target import Target

from .cells import Cells
from .covariates import read_covariates
from .samples import Samples, read_samples, untestable_across, untestable_within_slides


class Comparison(NamedTuple):
    """Cells that are tested and fitted together."""

    subset: np.ndarray  # of all fitted cells
    cells: Cells
    tested: list[str]
    design: sparse.csc_array | None
    places: tuple[np.ndarray, np.ndarray] | None  # for a test within slides
    samples: Samples | None  # of all fitted cells, for a test across samples
    untestable: dict[str, str]  # those of `tested` that can get no genes, and why

    @property
    def codes(self) -> list[int]:
        """Those of the tested groups."""
        return [self.cells.groups.index(group) for group in self.tested]

    @property
    def is_between_samples(self) -> bool:
        """Whether the labels belong to whole samples, as a condition's do."""
        return self.samples is not None and all(map(self.samples.is_whole, self.tested))


def read_comparisons(
    target: Target, cells: Cells, covariates: list[str], sample_key: str | None = None
) -> list[Comparison]:
    """Read and check all that the comparisons need besides the expression."""
    if sample_key is None:
        samples, notes = None, untestable_within_slides(cells)
    else:
        samples = read_samples(target.adata, sample_key, cells, covariates)
        notes = untestable_across(samples)
    comparisons = []
    for subset, tested in cells.comparisons():
        part = cells.take(subset)
        # Cells without space are only ever tested by sample, and the samples have the covariates.
        design = read_covariates(target.adata, covariates, part) if cells.has_space else None
        places = part.places(target) if samples is None else None
        untestable = {group: notes[group] for group in tested if group in notes}
        comparisons.append(Comparison(subset, part, tested, design, places, samples, untestable))
    return comparisons
