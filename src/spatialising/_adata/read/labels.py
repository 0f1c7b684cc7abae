"""Which cells are fitted, their groups, and what each group is compared with."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from natsort import natsorted

from spatialising._adata.frames import listing, not_found, read_column, read_mask
from spatialising._runtime.scanpy_settings import log

MAX_GROUPS = 500  # more are measurements or ids, passed by mistake
# Among thousands of genes, some tell any smaller set of cells from the rest by chance.
MIN_GROUP_SIZE = 5
MAY_MEAN_MISSING = ("", "nan", "none", "<na>", "na", "n/a", "#n/a", "null")


@dataclass(frozen=True)
class Labels:
    """The labels of the fitted cells."""

    rows: np.ndarray  # the fitted cells' rows in adata, ascending
    codes: np.ndarray  # for each of them, an index into `groups`
    groups: list[str]  # every group that has fitted cells
    reference: str | None  # None stands for the rest
    sizes: dict[str, int]  # the groups to report, in order; those too small are not in `groups`

    @property
    def tested(self) -> list[str]:
        """The groups to report that are large enough to fit."""
        return [group for group in self.sizes if group in self.groups]

    @property
    def skipped(self) -> dict[str, str]:
        """The groups to report that are too small to fit, with their notes."""
        return {
            group: f"Skipped: too few cells ({size}); a group needs {MIN_GROUP_SIZE}."
            for group, size in self.sizes.items()
            if group not in self.groups
        }

    def signs(self, group: str) -> np.ndarray:
        """+1 for the cells of `group` and -1 for all others."""
        return np.where(self.codes == self.groups.index(group), np.int8(1), np.int8(-1))

    def comparisons(self) -> list[tuple[np.ndarray, list[str]]]:
        """Each set of cells that is fitted together, with the groups that are tested on it."""
        if self.reference is None:
            return [(np.arange(len(self.rows)), self.tested)]
        in_reference = self.signs(self.reference) > 0
        return [
            (np.flatnonzero(in_reference | (self.signs(group) > 0)), [group])
            for group in self.tested
        ]


def group_name(value: object) -> str:
    """The string that stands for a label: 1, 1.0 and "1" are one group."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def factorize(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Codes (-1 where missing) and names, in the order of the categories or else natural order."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, names = column.array.codes, [group_name(v) for v in column.array.categories]
        ordered = list(dict.fromkeys(names))
    else:
        try:
            codes, values = pd.factorize(column)
        except TypeError as error:
            raise TypeError(f"obs[{column.name!r}] must hold one label a cell ({error}).") from None
        names = [group_name(value) for value in values]
        ordered = list(dict.fromkeys(names))
        if len(ordered) <= MAX_GROUPS:  # more are refused, or their order is never shown
            ordered = natsorted(ordered)
    place = {name: code for code, name in enumerate(ordered)}
    return np.array([*(place[name] for name in names), -1], dtype=np.int32)[codes], ordered


def by_name(codes: np.ndarray, names: list[str]) -> np.ndarray:
    """Number slides or samples by their names, and not by the order of the categories."""
    return np.argsort(np.argsort(names))[codes]


def read_labels(
    adata: AnnData,
    labels_key: str,
    *,
    groups: Any = "all",
    reference: Any = "rest",
    mask_obs: Any = None,
) -> Labels:
    """Read the labels, leaving out cells that are unlabelled, masked or in no comparison."""
    where = f"adata.obs[{labels_key!r}]"
    column = read_column(adata.obs, labels_key)
    rows = np.flatnonzero(read_mask(adata.obs, mask_obs, "obs") & column.notna().to_numpy())
    column = column if len(rows) == len(column) else column.iloc[rows]
    _refuse_continuous(column, where)
    codes, names = factorize(column)
    counts = np.bincount(codes, minlength=len(names))
    sizes = {name: int(count) for name, count in zip(names, counts, strict=True) if count}
    _check_sizes(sizes, where)

    baseline = None if is_default(reference, "rest") else _find(reference, sizes, where)
    wanted = set(sizes)
    if not is_default(groups, "all"):
        listed = groups if pd.api.types.is_list_like(groups) else [groups]
        wanted = {_find(group, sizes, where) for group in listed}
    reported = {name: size for name, size in sizes.items() if name in wanted - {baseline}}
    if not reported:
        raise ValueError("groups must name at least one group other than the reference.")
    large = [name for name, size in sizes.items() if size >= MIN_GROUP_SIZE]
    for needed in [list(reported)] + ([] if baseline is None else [[baseline]]):
        if not set(needed) & set(large):
            raise ValueError(
                f"Too few cells in {listing(needed)} of {where}: a group needs {MIN_GROUP_SIZE}. "
                "Choose another group, or merge small ones."
            )

    kept = [name for name in large if baseline in (None, name) or name in reported]
    codes = pd.Index(kept).get_indexer(names).astype(np.int32)[codes]
    _warn_of_odd_names(list(sizes), kept, where)
    return Labels(rows[codes >= 0], codes[codes >= 0], kept, baseline, reported)


def is_default(value: object, word: str) -> bool:
    """Whether `groups` or `reference` was left at its keyword; it may well be an array."""
    return value is None or (isinstance(value, str) and value == word)


def _find(group: object, sizes: dict[str, int], where: str) -> str:
    if not pd.api.types.is_scalar(group):
        raise TypeError(f"Expected one group of {where}, not {group!r}.")
    if group_name(group) not in sizes:
        raise not_found(group, f"the labelled, unmasked cells of {where}", sizes)
    return group_name(group)


def _refuse_continuous(column: pd.Series, where: str) -> None:
    if pd.api.types.infer_dtype(column) in ("floating", "mixed-integer-float", "complex"):
        values = np.abs(column.to_numpy()).astype(float)
        if not (np.isfinite(values) & (values == np.floor(values))).all():
            raise ValueError(
                f"{where} holds continuous values, not labels. Bin it with pandas.cut, "
                "or use .astype('category') if each value is a group."
            )


def _warn_of_odd_names(names: list[str], kept: list[str], where: str) -> None:
    """Such names may be meant, so they are kept; more often a spreadsheet left them."""
    if blanks := [name for name in kept if name.strip().lower() in MAY_MEAN_MISSING]:
        log(
            "warning",
            f"{where} holds the text {listing(blanks)}, which is fitted as a group. "
            "If it means unlabelled, make it a missing value or leave it out with mask_obs.",
        )
    bare = pd.Index(names).str.strip().str.casefold()
    if twins := list(pd.Index(names)[bare.duplicated(keep=False)]):
        log(
            "warning",
            f"{where} holds {listing(twins)}, which differ only in case or in outer spaces. "
            "They count as separate groups; merge them if that is a slip.",
        )


def _check_sizes(sizes: dict[str, int], where: str) -> None:
    if len(sizes) > MAX_GROUPS:
        raise ValueError(
            f"{where} has {len(sizes)} groups and the limit is {MAX_GROUPS}. "
            "If it is continuous, bin it with pandas.cut; otherwise merge groups."
        )
    if len(sizes) < 2:
        found = f"only one label, {listing(sizes)}," if sizes else "no labels"
        raise ValueError(
            f"{where} has {found} among the cells to fit, and at least two groups are needed. "
            "Cells without a label are left out, so give the others a label of their own."
        )
    large = [size for size in sizes.values() if size >= MIN_GROUP_SIZE]
    if len(large) < 2 or 2 * sum(large) < sum(sizes.values()):
        raise ValueError(
            f"{len(sizes) - len(large)} of the {len(sizes)} groups in {where} have fewer than "
            f"{MIN_GROUP_SIZE} cells, which leaves too little to compare. "
            "If it is continuous, bin it with pandas.cut; otherwise merge groups."
        )
