"""Which samples can speak of a group, and how: by a difference within them, or as a whole."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth

# Fewer cells on one side of a sample are more likely slips of the labels than a population.
MIN_CELLS = 5
# Labels still belong to whole units if no more than this share of the smaller side is astray.
_STRAYS = 0.05


def fills_whole_units(inside: np.ndarray, outside: np.ndarray) -> bool:
    """Whether two sides, given as cells on each slide or in each sample, hardly ever share one."""
    return bool(np.minimum(inside, outside).sum() <= _STRAYS * min(inside.sum(), outside.sum()))


def holds_both(inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """Which samples have enough cells on both sides, strays apart."""
    return (np.minimum(inside, outside) >= MIN_CELLS) & (not fills_whole_units(inside, outside))


@dataclass(frozen=True)
class Replicates:
    """The samples of one comparison. No sample is both `paired` and `whole`."""

    paired: np.ndarray  # samples that hold both sides: none, or at least two
    whole: np.ndarray  # samples that stand for one side: none, or at least two for each
    is_inside: np.ndarray  # for each of `whole`, its side
    nuisance: np.ndarray  # for `whole`, an orthonormal basis of the intercept and the covariates
    problem: str  # why there are no samples at all: "samples", "confounded" or "covariates"

    @property
    def n_samples(self) -> int:
        return len(self.paired) + len(self.whole)


def find_replicates(
    inside: np.ndarray, outside: np.ndarray, covariates: np.ndarray | None = None
) -> Replicates:
    """Sort the samples by their cells on each side. `covariates` has a row for each sample.

    A sample with both sides is only ever compared with itself. So whatever sets the samples that
    hold a group apart from those that lack it cannot pass for a difference within them.
    """
    has_both = holds_both(inside, outside)
    has_both &= has_both.sum() >= 2
    whole = np.flatnonzero(~has_both & (np.maximum(inside, outside) >= MIN_CELLS))
    is_inside = (inside > outside)[whole]
    nuisance, problem = np.ones((len(whole), 1)), "samples"
    if 2 <= is_inside.sum() <= len(whole) - 2:
        nuisance = orth(
            nuisance if covariates is None else np.c_[nuisance, covariates[whole]], 1e-7
        )
        if np.allclose(nuisance @ (nuisance.T @ is_inside), is_inside, atol=1e-4):
            problem = "confounded"
        else:
            problem = "covariates" if nuisance.shape[1] + 1 == len(whole) else ""
    used = slice(0 if problem else None)
    problem = "" if has_both.any() else problem
    return Replicates(
        np.flatnonzero(has_both), whole[used], is_inside[used], nuisance[used], problem
    )
