"""The sets of cells that are compared: all of them, or each group with the reference."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from spatialising._adata.frames import axis_names
from spatialising._adata.target import Target

from .cells import Cells
from .covariates import read_covariates
from .labels import is_default, read_labels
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


def read_cells_without_space(
    target: Target, labels_key: str, *, groups: Any, reference: Any, mask_obs: Any
) -> Cells:
    """`read_cells` for a test across samples, which must not mind what the positions are."""
    target.check_writable()
    adata = target.adata
    labels = read_labels(adata, labels_key, groups=groups, reference=reference, mask_obs=mask_obs)
    settings = {
        "labels_key": labels_key,
        "groups": "all" if is_default(groups, "all") else list(labels.sizes),
        "reference": "rest" if labels.reference is None else labels.reference,
        "mask_obs": mask_obs if isinstance(mask_obs, str | None) else "<array>",
        "table_key": target.table_key,
    }
    return Cells(
        **vars(labels),
        obs_names=axis_names(adata.obs),
        positions=None,
        connectivities=None,
        slides=np.zeros(len(labels.rows), np.int32),
        slide_names=[""],
        settings=settings,
    )
