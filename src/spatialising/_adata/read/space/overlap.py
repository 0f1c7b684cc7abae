"""A guard against sections that lie on top of each other unawares.

Cells keep their distance within a section, but not from the cells of another. So the closest
pairs of cells hardly ever share a value of the column of sections, whereas they share a cell type,
a region or a field of view at least as often as chance has it.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.spatial import KDTree
from scipy.special import bdtr

from spatialising._adata.frames import read_column

_SLIDE_LIKE = re.compile(
    r"(?<![a-z])(bio|cryo|tissue)?(sample|section|slide|slice|librar(?!y.?size)|lib.?id|batch"
    r"|fov(?!ea)|field.of.view|puck|orig.ident|image.?(id|num))"
)
_PROBED_CELLS = 6000  # enough to tell about 400 stacked sections
# A small overlap shows only in the very closest pairs, and hundreds of sections need them all.
_CLOSEST_SHARES = (0.01, 0.03, 0.1, 0.3, 1.0)
# Pairs within one value, over what chance gives: on real tissue, 0.02 or less for sections and 0.69
# or more for other columns.
_MAX_RATIO = 0.25
_MAX_P_VALUE = 1e-5  # after Bonferroni's correction for the columns tried
_SHUFFLES = 8  # averaged into the count that chance gives, which need only be rough
# On one lattice the third neighbour is about as near as the first, and any periodic column would
# pass for sections.
_LATTICE_RATIO = 0.75
_STRAY_SHARE = 0.1  # of a tile's cells, which may lie in the margin that it shares with the next
_FEW_CELLS = 30  # may cross a border by chance
_OVERRIDE = "If all cells do lie in one piece of tissue, pass library_key=False."


@dataclass(frozen=True)
class _Pairs:
    """A sample of cells, each with its nearest neighbour on its slide. The closest come first."""

    ends: np.ndarray  # two rows of indices into the positions
    slides: np.ndarray
    distances: np.ndarray  # to the first and to the third neighbour

    @property
    def is_lattice(self) -> bool:
        first, third = np.quantile(self.distances, 0.01, axis=0, method="lower")
        return bool(first > _LATTICE_RATIO * third)


def is_slide_like(key: object) -> bool:
    """Whether a column is named as columns of slides often are."""
    words = re.sub("(?<=[a-z])(?=[A-Z])", "_", str(key)).lower()
    return _SLIDE_LIKE.search(words) is not None


def slide_like_first(adata: AnnData) -> list[Any]:
    """The names of the columns of `obs` that can be read, the likeliest slides first."""
    return sorted(adata.obs.columns.drop_duplicates(keep=False), key=is_slide_like, reverse=True)


def refuse_stacked(
    adata: AnnData,
    rows: np.ndarray,
    positions: np.ndarray,
    library_key: str | None = None,
    slides: np.ndarray | None = None,
) -> None:
    """Raise if sections overlap within the `slides` of `library_key`, or among all the cells."""
    pairs = _nearest_pairs(positions, np.zeros(len(rows), int) if slides is None else slides)
    if not len(pairs.slides):
        return
    columns = _groupings(adata, rows[pairs.ends])
    # Uniformly random positions carry no sign of sections, which leaves the name. Within slides
    # that are known, a batch is more likely a covariate.
    named = (
        [key]
        for key, codes in columns.items()
        if is_slide_like(key if library_key is None else re.sub("(?i)batch", "", str(key)))
        and _is_interleaved(codes, len(rows))
    )
    if keys := _kept_apart(pairs, columns) or next(named, []):
        is_finer = library_key is None or _is_nested(adata, rows, keys, library_key)
        raise ValueError(_overlap_message(keys, library_key, is_finer))
    if library_key is None and (share := np.mean(pairs.distances[:, 0] == 0)) > 0.5:
        raise ValueError(
            f"{share:.0%} of the cells share their position with another, as if several slides "
            f"were stacked. Pass library_key with the obs column of slides. {_OVERRIDE}"
        )


def _nearest_pairs(positions: np.ndarray, slides: np.ndarray) -> _Pairs:
    rng, n = np.random.default_rng(0), len(positions)
    probed = np.sort(rng.choice(n, min(n, _PROBED_CELLS), replace=False))
    if positions.shape[1] == 3:
        counts = [len(np.unique(axis)) for axis in positions[probed].T]
        if min(counts) <= len(probed) / 10:  # a stack, whose planes are apart in any unit
            planes = pd.factorize(positions[:, np.argmin(counts)])[0]
            slides = pd.factorize(planes * (slides.max() + 1) + slides)[0]
            positions = np.delete(positions, np.argmin(counts), axis=1)
    if slides.any():  # side by side, so that one tree serves them all
        positions = positions - positions[0]
        positions[:, 0] += slides * (8 * np.abs(positions).max() + 1e-300)
    tree = KDTree(positions, leafsize=128, balanced_tree=False, compact_nodes=False)
    probed = tree.indices[probed]  # as random as before, and twice as fast in the tree's order
    distances, found = tree.query(positions[probed], 4)
    nearest = np.where(found[:, 0] == probed, found[:, 1], found[:, 0])
    order = np.lexsort((rng.random(len(probed)), distances[:, 1]))  # no direction wins a tie
    order = order[slides[probed[order]] == slides[nearest[order]]]
    return _Pairs(
        np.array([probed, nearest])[:, order], slides[probed[order]], distances[order, 1::2]
    )


def _groupings(adata: AnnData, ends: np.ndarray) -> dict[Any, np.ndarray]:
    """For each column that could name sections, its ranks at these rows; -1 where missing."""
    rows, places = np.unique(ends.ravel(), return_inverse=True)
    columns = {}
    for key in slide_like_first(adata):
        with suppress(TypeError):  # lists and other values that cannot be compared
            codes, values = pd.factorize(read_column(adata.obs, key, rows=rows))
            if 0 < np.ptp(codes) < ends.shape[1] / 10:  # barcodes and measurements have more
                ranks = np.append(pd.factorize(values, sort=True)[0], -1).astype(np.int16)
                columns[key] = ranks[codes][places].reshape(ends.shape)
    return {key: codes for key, codes in columns.items() if not _is_coordinate(codes)}


def _is_coordinate(codes: np.ndarray) -> bool:
    """Whether neighbours mostly differ, but only by a step or two, as in Visium's array_col."""
    steps = np.abs(codes[0] - codes[1])
    return bool(2 * np.count_nonzero(steps) > len(steps) and steps.mean() < codes[0].std() / 4)


def _kept_apart(pairs: _Pairs, columns: dict[Any, np.ndarray]) -> list[Any]:
    """The column, or else the two together, whose groups the closest pairs avoid sharing."""
    if not columns or pairs.is_lattice:
        return []
    codes = np.stack(list(columns.values()), axis=-1)
    # Two cells that are each other's neighbour count once.
    distinct = np.flatnonzero(~pd.DataFrame(np.sort(pairs.ends.T)).duplicated())
    p_values = np.ones((len(columns), len(columns)))
    for share in _CLOSEST_SHARES:
        closest = distinct[: int(np.ceil(share * len(distinct)))]
        p_values = np.minimum(p_values, _avoidance(codes[:, closest], pairs.slides[closest]))
    for tried in (p_values.diagonal(), p_values):
        if tried.min() * tried.size < _MAX_P_VALUE:
            return [list(columns)[i] for i in np.argwhere(tried == tried.min())[0]]
    return []


def _avoidance(codes: np.ndarray, slides: np.ndarray) -> np.ndarray:
    """For every two columns, the p-value of so few pairs agreeing in both; 1 unless far too few.

    Chance is what partners give when they are shuffled within their slide.
    """

    def agreeing(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        same = (codes[0].take(ours, axis=0) == codes[1].take(theirs, axis=0)).astype(np.float32)
        return (same.T @ same).astype(int)

    rng, n, by_slide = np.random.default_rng(0), len(slides), slides.argsort()
    shuffles = [(slides + rng.random(n)).argsort() for _ in range(_SHUFFLES)]
    expected = np.mean([agreeing(by_slide, shuffle) for shuffle in shuffles], axis=0)
    observed = agreeing(by_slide, by_slide)
    return np.where(observed < _MAX_RATIO * expected, bdtr(observed, n, expected / n), 1)


def _is_interleaved(codes: np.ndarray, n_cells: int) -> bool:
    """Whether neighbours cross between groups more than borders explain, in one group or in all."""
    ours, theirs = codes[:, (codes >= 0).all(axis=0)]
    probed = np.bincount(ours)
    # A tile of n cells has about √n whose neighbour lies across its border. Allow twice that.
    along_borders = 2 * np.sqrt(probed * codes.shape[1] / n_cells)
    excess = np.bincount(ours, ours != theirs) - np.maximum(along_borders, _STRAY_SHARE * probed)
    return bool(excess.max(initial=excess.sum()) > _FEW_CELLS)


def _is_nested(adata: AnnData, rows: np.ndarray, keys: list[Any], library_key: str) -> bool:
    """Whether each group of `keys` lies within one slide, so that they alone name the sections."""
    *inner, outer = (read_column(adata.obs, key, rows=rows) for key in [*keys, library_key])
    return bool(outer.groupby(inner, observed=True).nunique().max() == 1)


def _overlap_message(keys: list[Any], library_key: str | None, is_finer: bool) -> str:
    where = " and ".join(f"adata.obs[{key!r}]" for key in keys)
    within = "" if library_key is None else f" within the slides of {library_key!r}"
    needed = keys if is_finer else [library_key, *keys]
    remedy = f"Pass library_key={needed[0]!r}."
    if len(needed) > 1:
        remedy = (
            f"Set adata.obs['piece'] = adata.obs.groupby({needed}, observed=True).ngroup() "
            "and pass library_key='piece'."
        )
    otherwise = _OVERRIDE
    if library_key is not None:
        otherwise = f"If they are no sections, drop that column. {_OVERRIDE}"
    return (
        f"The groups of {where} overlap in space{within}, as stacked sections do. "
        f"{remedy} {otherwise}"
    )
