"""Which slide each cell lies on, and a guard against slides that were stacked unawares."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.spatial import KDTree

from spatialising._adata.elements import annotation
from spatialising._adata.frames import read_column
from spatialising._runtime.scanpy_settings import log

from .labels import factorize, group_name

_SLIDE_LIKE = re.compile(
    r"(?<![a-z])(bio|cryo|tissue)?"
    r"(sample|section|slide|slice|librar|lib.?id|batch|fov(?!ea)|field.of.view|puck|orig.ident)"
)
_REMEDY = "or library_key=False if all cells do lie in one piece of tissue."
_PROBED_CELLS = 4000
_FEW_COINCIDING = 60  # cells; fewer may all differ in some column by chance
_FEW_CROSSING = 30  # cells; a sliver of a tile may have that many on its border


def read_slides(adata: AnnData, rows: np.ndarray, key: str) -> tuple[np.ndarray, list[str]]:
    """The code of each row's slide, and the slides' names."""
    codes, names = factorize(read_column(adata.obs, key).iloc[rows])
    if missing := np.count_nonzero(codes < 0):
        raise ValueError(
            f"{missing} of the cells to fit have no slide in adata.obs[{key!r}]. "
            "Fill in the missing values, or leave those cells out with mask_obs."
        )
    used = np.bincount(codes, minlength=len(names)) > 0
    return (used.cumsum(dtype=np.int32) - 1)[codes], [names[i] for i in np.flatnonzero(used)]


def find_library_key(adata: AnnData, rows: np.ndarray, positions: np.ndarray) -> str | None:
    """The declared column of slides. Without one, refuse positions that look stacked."""
    key = declared_library_key(adata, rows)
    if key is None:
        refuse_stacked(adata, rows, positions)
    return key


def declared_library_key(adata: AnnData, rows: np.ndarray) -> str | None:
    """The column that the object itself declares as its slides, if it has several."""
    key = _declared_key(adata, rows)
    if key is not None:
        log("info", f"    taking the slides from adata.obs[{key!r}]")
    return key


def _declared_key(adata: AnnData, rows: np.ndarray) -> str | None:
    region_key = annotation(adata).get("region_key", "")
    if region_key in adata.obs.columns and len(read_slides(adata, rows, region_key)[1]) > 1:
        return region_key
    libraries = adata.uns.get("spatial")
    if not isinstance(libraries, Mapping) or len(libraries) < 2:
        return None
    for key in sorted(_columns(adata), key=_is_slide_like, reverse=True):
        column = read_column(adata.obs, key)
        first = group_name(column.iloc[rows[0]])
        # Clusters and flags would match libraries that are named 0, 1, 2.
        if first not in libraries or (re.fullmatch(r"\d\d?", first) and not _is_slide_like(key)):
            continue
        codes, names = factorize(column.iloc[rows])
        present = {names[code] for code in pd.unique(codes) if code >= 0}
        if len(present) > 1 and present <= set(libraries):
            return key
    return None


def _columns(adata: AnnData) -> pd.Index:
    return adata.obs.columns.drop_duplicates(keep=False)


def _is_slide_like(key: object) -> bool:
    words = re.sub("(?<=[a-z])(?=[A-Z])", "_", str(key)).lower()
    return _SLIDE_LIKE.search(words) is not None


def refuse_stacked(adata: AnnData, rows: np.ndarray, positions: np.ndarray) -> None:
    """Raise if the positions look like those of several slides, one on top of the other."""
    _refuse_coinciding(adata, rows, positions)
    suspects = dict(_groupings(adata, rows, filter(_is_slide_like, _columns(adata))))
    if not suspects:
        return
    probed = np.random.default_rng(0).choice(len(rows), min(len(rows), _PROBED_CELLS), False)
    tree = KDTree(positions, leafsize=64, balanced_tree=False, compact_nodes=False)
    pairs = tree.query(positions[probed], 2)[1]
    crosses = {key: codes[pairs[:, 0]] != codes[pairs[:, 1]] for key, codes in suspects.items()}
    for key in sorted(crosses, key=lambda key: -crosses[key].mean()):
        codes, share = suspects[key], crosses[key].mean()
        if share > _crossing_allowed(np.bincount(codes)) or _has_mixed_group(
            codes[pairs[:, 0]], crosses[key]
        ):
            raise ValueError(
                f"The groups of adata.obs[{key!r}] overlap in space: {share:.0%} of "
                f"nearest neighbours cross from one to another. Pass library_key={key!r} if they "
                f"are separate slides, {_REMEDY}"
            )


def _refuse_coinciding(adata: AnnData, rows: np.ndarray, positions: np.ndarray) -> None:
    """Slides on one lattice share most of their positions, or most of the smaller one's."""
    places = _hash_rows(positions)
    count = _count_repeated(places)
    if count < min(_FEW_COINCIDING, len(rows) / 2):
        return
    shares_place, example = pd.Series(places).duplicated(keep=False).to_numpy(), ""
    keys = sorted(_columns(adata), key=_is_slide_like, reverse=True)
    for key, codes in _groupings(adata, rows, keys):
        sizes, shared = np.bincount(codes), np.bincount(codes, shares_place)
        is_covered = (2 * shared > sizes) & (2 * shared >= _FEW_COINCIDING)
        if is_covered.any() and not _count_repeated(places + codes.astype(np.uint64)):
            example = f" (perhaps {key!r})"
            break
    if example or 2 * count > len(rows):
        raise ValueError(
            f"{count / len(rows):.0%} of the cells share their position with another, as if "
            "several slides were stacked. "
            f"Pass library_key with the obs column of slides{example}, {_REMEDY}"
        )


def _groupings(
    adata: AnnData, rows: np.ndarray, keys: Iterable[str]
) -> Iterator[tuple[str, np.ndarray]]:
    """The columns that could name slides, with their codes. Missing counts as a value."""
    for key in keys:
        with suppress(TypeError):  # lists and other values that cannot be compared
            codes = pd.factorize(read_column(adata.obs, key).iloc[rows])[0] + 1
            # Barcodes and measurements have hardly any cells to a value.
            if 1 < np.count_nonzero(np.bincount(codes)) <= len(rows) / 10:
                yield key, codes


def _crossing_allowed(sizes: np.ndarray) -> float:
    """The share of nearest neighbours that may cross between tiles that merely touch."""
    shares = sizes / sizes.sum()
    if_mixed = 1 - shares @ shares
    along_borders = 2 * np.sqrt(sizes).sum() / sizes.sum()
    return float(np.clip(along_borders, 0.2 * if_mixed, 0.6 * if_mixed))


def _has_mixed_group(codes: np.ndarray, crosses: np.ndarray) -> bool:
    """Two slides that overlap among many that do not hardly show in the share of all cells."""
    counts = np.bincount(codes, crosses & (codes > 0))  # cells with no value are no slide
    return bool(((counts >= _FEW_CROSSING) & (3 * counts > np.bincount(codes))).any())


def _hash_rows(positions: np.ndarray) -> np.ndarray:
    keys = np.zeros(len(positions), dtype=np.uint64)
    for axis in positions.T:
        keys = pd.util.hash_array(keys ^ (axis + 0.0).view(np.uint64))  # + 0.0 turns -0.0 into 0.0
    return keys


def _count_repeated(keys: np.ndarray) -> int:
    same = np.diff(np.sort(keys)) == 0
    return int(np.count_nonzero(np.r_[same, False] | np.r_[False, same]))
