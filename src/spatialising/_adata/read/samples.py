"""The independent units of a study, such as patients, and a guard for labels that need them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from spatialising._adata.frames import listing, read_column
from spatialising._matrix import Sums
from spatialising.model._markers.replicates import (
    MIN_CELLS,
    Replicates,
    fills_whole_units,
    find_replicates,
    holds_both,
)
from spatialising.model._markers.samples import Totals

from .cells import Cells
from .covariates import covariate_keys, read_covariates
from .labels import MAY_MEAN_MISSING, Labels, by_name, factorize


@dataclass(frozen=True)
class Samples:
    """The sample of each labelled cell. A class is one group's cells in one sample."""

    key: str
    labels: Labels
    codes: np.ndarray  # for each of `labels.rows`, an index into `names`
    names: list[str]
    sizes: np.ndarray  # the cells of each class, as (groups, samples)
    covariates: np.ndarray | None = None  # a row for each sample

    @property
    def classes(self) -> np.ndarray:
        return self.labels.codes * len(self.names) + self.codes

    def by_group(self, by_class: np.ndarray) -> np.ndarray:
        """A table with a row for each class up to the last that occurs, as (groups, samples, …)."""
        if missing := self.sizes.size - len(by_class):
            by_class = np.pad(by_class, [(0, missing), (0, 0)])
        return by_class.reshape(*self.sizes.shape, -1)

    def sides(self, by_class: np.ndarray) -> Iterator[np.ndarray]:
        """For each group, such a table as (its own and its reference's, samples, …)."""
        return _sides(self.by_group(by_class), self.labels)

    @cached_property
    def n_obs(self) -> dict[str, np.ndarray]:
        """For each group, the cells on its two sides in each sample."""
        return dict(zip(self.labels.groups, _sides(self.sizes, self.labels), strict=True))

    def totals(self, sums: Sums) -> Iterator[tuple[str, Totals]]:
        """Each group with its two sides, from `sums` whose groups are the `classes`."""
        sides = zip(self.sides(sums.shares), self.sides(sums.squared_shares), strict=True)
        for (group, n), parts in zip(self.n_obs.items(), sides, strict=True):
            yield group, Totals(n[..., None], *parts)

    @property
    def units(self) -> np.ndarray:
        """Each cell's sample, by numbers that go by neither row nor category order."""
        return by_name(self.codes, self.names)

    def is_whole(self, group: str) -> bool:
        return fills_whole_units(*self.n_obs[group])

    def parts(self, group: str) -> np.ndarray:
        """Three masks of samples: with the group, with its reference, and with both."""
        n = self.n_obs[group]
        both = holds_both(*n)
        return np.vstack([(n >= MIN_CELLS) & (both | [n[0] > n[1], n[0] <= n[1]]), both])

    def replicates(self, group: str) -> Replicates:
        inside, outside = self.n_obs[group]
        return find_replicates(inside, outside, self.covariates)

    def obstacle(self, group: str) -> str:
        """Why the group cannot be tested across these samples, if so."""
        where, problem = f"adata.obs[{self.key!r}]", self.replicates(group).problem
        if problem == "confounded":
            return (
                f"The covariates give the label away: they tell which samples of {where} are "
                f"{group!r}, which leaves nothing for genes to explain. Drop the covariate that "
                "stands for the label; if it is a batch, no test can tell the two apart."
            )
        if problem == "covariates":
            return (
                f"Too few samples in {where} to test {group!r} with these covariates: none is "
                "left to show how samples vary. Drop a covariate."
            )
        inside, outside, _ = self.parts(group).sum(axis=1)
        other = "the rest" if self.labels.reference is None else repr(self.labels.reference)
        return problem and (
            f"Too few samples: {group!r} is in {inside} of {where} and {other} in {outside}, "
            f"with {MIN_CELLS} cells or more. Each side needs at least two samples of its own, or "
            "two samples must hold both; cells cannot stand in for them. Add samples or merge "
            "groups, and check that sample_key names the patients or animals."
        )

    def too_few_note(self, group: str) -> str:
        """What to say where the test has run and no gene passes."""
        return (
            f"The test had {self.replicates(group).n_samples} samples of {self.key!r}: if the "
            "group does differ, the patients are too few, not the cells."
        )


def read_samples(adata: AnnData, key: str, labels: Labels, covariates: Any = None) -> Samples:
    """Read the samples of the labelled cells, and the covariates that describe them."""
    codes, names = factorize(read_column(adata.obs, key).iloc[labels.rows])
    is_blank = np.array([*(name.strip().lower() in MAY_MEAN_MISSING for name in names), True])
    if missing := np.count_nonzero(is_blank[codes]):
        raise ValueError(
            f"{missing} of the cells have no sample in adata.obs[{key!r}]: it is missing, or text "
            "such as 'nan'. Fill it in, or leave those cells out with mask_obs."
        )
    used, codes = np.unique(codes, return_inverse=True)
    if MIN_CELLS * len(used) > len(codes):
        raise ValueError(
            f"adata.obs[{key!r}] has {len(used)} values for {len(codes)} cells, too many for "
            f"samples of {MIN_CELLS} cells. sample_key names the patients or animals, not cells."
        )
    sizes, design = _count(labels, codes, len(used)), None
    if keys := covariate_keys(covariates):
        design = _describe_samples(adata, keys, labels, codes, key)
    return Samples(key, labels, codes, [names[code] for code in used], sizes, design)


def untestable_across(samples: Samples) -> dict[str, str]:
    """Notes for the groups that the samples cannot speak of. Raise if that is all of them."""
    tested = samples.labels.tested
    notes = {group: note for group in tested if (note := samples.obstacle(group))}
    if len(notes) == len(tested):
        raise ValueError(notes[tested[0]])
    return notes


def untestable_within_slides(cells: Cells) -> dict[str, str]:
    """Notes for the groups that fill whole slides. Raise if that is all of them."""
    sizes = _sides(_count(cells, cells.slides, len(cells.slide_names)), cells)
    fills = {group: fills_whole_units(*n) for group, n in zip(cells.groups, sizes, strict=True)}
    whole = [group for group in cells.tested if fills[group]]
    reason = (
        f"whole slides of adata.obs[{cells.settings['library_key']!r}], and any two slides differ, "
        "however many cells they have. Pass sample_key with the column of independent samples: "
        "the patients or animals, or the slides if each has its own. Each side needs two."
    )
    if len(whole) == len(cells.tested):
        raise ValueError(f"The labels to compare, {listing(whole)}, belong to {reason}")
    return dict.fromkeys(whole, f"Not tested: the group fills {reason}")


def _sides(by_group: np.ndarray, labels: Labels) -> Iterator[np.ndarray]:
    """From a table with a row for each group, each group's own and its reference's."""
    total = by_group.sum(axis=0)
    reference = (
        None if labels.reference is None else by_group[labels.groups.index(labels.reference)]
    )
    for own in by_group:
        yield np.stack([own, total - own if reference is None else reference])


def _count(labels: Labels, units: np.ndarray, n_units: int) -> np.ndarray:
    shape = len(labels.groups), n_units
    return np.bincount(labels.codes * n_units + units, minlength=np.prod(shape)).reshape(shape)


def _describe_samples(
    adata: AnnData, keys: list[str], labels: Labels, codes: np.ndarray, sample_key: str
) -> np.ndarray | None:
    design = read_covariates(adata, keys, labels, check_labels=False)
    first = np.unique(codes, return_index=True)[1]
    for key in keys:
        values = pd.factorize(read_column(adata.obs, key).iloc[labels.rows])[0]
        if (values != values[first][codes]).any():
            raise ValueError(
                f"The covariate {key!r} varies within the samples of adata.obs[{sample_key!r}]. "
                "With sample_key a covariate must describe whole samples, as sex or age does. "
                "Give each sample one value, such as its mean, or test one level of it at a time "
                "with mask_obs."
            )
    return None if design is None else design[first].toarray()
