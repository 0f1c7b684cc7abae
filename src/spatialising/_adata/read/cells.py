"""The fitted cells: their labels and their place in the tissue."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse

from spatialising._adata.frames import axis_names
from spatialising._adata.target import Target
from spatialising._tissue.graph import check_k, knn_graph, scale_graph
from spatialising._tissue.tree import flatten, lay_out, spatial_blocks

from .labels import Labels, by_name, is_default, read_labels
from .space.connectivities import find_connectivity_key, read_connectivities
from .space.overlap import refuse_stacked
from .space.positions import has_positions, read_positions
from .space.slides import declared_library_key, read_slides

# Blocks must be as wide as the smooth patterns that fool a selection, yet leave many halves,
# and a block of each slide for each of four folds.
_BLOCKS, _BLOCKS_A_SLIDE = 16, 4
_MANY_SLIDES = 10  # enough to be resampled whole: they have 126 ways of being halved

# Where it is "optional", an object may lack coordinates. Where it is "ignored", so are the slides.
Space = Literal["needed", "optional", "ignored"]


@dataclass(frozen=True)
class Cells(Labels):
    """Labels with positions or a given graph. Every array has one entry for each of `rows`."""

    obs_names: pd.Index  # of the whole object
    positions: np.ndarray | None  # None when the user gave a graph
    connectivities: sparse.csr_array | None  # the user's graph, symmetric but not yet scaled
    slides: np.ndarray  # indices into `slide_names`; all 0 on a single slide
    slide_names: list[str]
    settings: dict[str, Any]  # how they were read, for `params`

    def graph(self, k: int) -> sparse.csr_array:
        """The scaled graph among these cells: the user's own, or else the `k` nearest."""
        check_k(k)
        graph = self.connectivities
        if graph is None:
            assert self.positions is not None
            names = _Names(self.obs_names, self.rows)
            slides = self.slides if len(self.slide_names) > 1 else None
            graph = knn_graph(self.positions, k, slides=slides, names=names)
        if graph.nnz == 0:
            raise ValueError(
                "The graph has no edges among the cells to fit. Check that connectivity_key names "
                "a neighbour graph, and that library_key names slides and not single cells."
            )
        return scale_graph(graph)

    @property
    def has_space(self) -> bool:
        """Whether there are positions or a graph, as there are wherever they are needed."""
        return self.positions is not None or self.connectivities is not None

    def places(self, target: Target) -> tuple[np.ndarray, np.ndarray]:
        """The positions and slides to partition by. A given graph serves only for want of them."""
        positions, key = self.positions, self.settings["library_key"]
        if positions is None:
            with suppress(KeyError, TypeError, ValueError):  # a given graph needs no coordinates
                found = read_positions(target, self.rows, self.settings["spatial_key"])
                if key is not False:
                    refuse_stacked(target.adata, self.rows, found, key, self.slides)
                positions = found
        if positions is not None:
            return flatten(positions, self.slides)
        assert self.connectivities is not None
        return lay_out(self.connectivities, self.obs_names[self.rows].argsort().argsort())

    def order(self, n_blocks: float | None = None) -> np.ndarray:
        """The one order of the cells, which never goes by row: by a hash of their names.

        That is as good as random. With `n_blocks`, it holds within each of about that many spatial
        blocks, or within each slide if there are no positions.
        """
        names, slides = self.obs_names[self.rows], by_name(self.slides, self.slide_names)
        keys = [pd.util.hash_array(names.to_numpy(object), categorize=False)]
        if self.positions is not None and not self.obs_names.is_unique:
            keys = [*self.positions.T, slides, *keys]
        if n_blocks is not None:
            at = self.positions
            keys.append(slides if at is None else spatial_blocks(at, slides, n_blocks))
        return np.lexsort(keys)

    def tissue_order(self) -> np.ndarray:
        """The same with a block for each position, so that neighbours tend to follow each other."""
        return self.order(2 * len(self.rows))

    def blocks(self, target: Target) -> np.ndarray:
        """Each cell's block, to hold out or resample, numbered by neither row nor category."""
        count = max(_BLOCKS, _BLOCKS_A_SLIDE * len(self.slide_names))
        renumbered = replace(self, slides=by_name(self.slides, self.slide_names))
        return spatial_blocks(*renumbered.places(target), count)

    def resampling_units(self, target: Target) -> tuple[str, np.ndarray]:
        """``"slides"`` if there are many, and else ``"blocks"``, with each cell's number."""
        if len(self.slide_names) >= _MANY_SLIDES:
            return "slides", by_name(self.slides, self.slide_names)
        return "blocks", self.blocks(target)

    def take(self, subset: np.ndarray) -> Self:
        """Some of the cells, by ascending index into `rows`. The list of groups stays whole."""
        if len(subset) == len(self.rows):
            return self
        given = self.connectivities
        return replace(
            self,
            rows=self.rows[subset],
            codes=self.codes[subset],
            slides=self.slides[subset],
            positions=None if self.positions is None else self.positions.take(subset, axis=0),
            connectivities=None if given is None else given[subset][:, subset],
        )

    def join_graphs(self, parts: list[tuple[np.ndarray, sparse.csr_array]]) -> sparse.csr_array:
        """The union of graphs on subsets of these cells. A shared edge keeps its largest weight."""
        spread = (_spread(graph, subset, len(self.rows)) for subset, graph in parts)
        return reduce(sparse.csr_array.maximum, spread)

    def to_obs(self, values: Any) -> Any:
        """Spread floats or a Categorical over all cells, missing where they were not fitted."""
        source = np.full(len(self.obs_names), -1)
        source[self.rows] = np.arange(len(self.rows))
        return pd.api.extensions.take(values, source, allow_fill=True)

    def to_obsp(self, graph: sparse.csr_array) -> sparse.csr_matrix:
        """Spread a graph over all cells, as the matrix type that scanpy and squidpy store."""
        return sparse.csr_matrix(_spread(graph, self.rows, len(self.obs_names)))


def _spread(graph: sparse.csr_array, rows: np.ndarray, n: int) -> sparse.csr_array:
    if len(rows) == n:
        return graph
    indptr = np.zeros(n + 1, dtype=graph.indptr.dtype)
    indptr[rows + 1] = np.diff(graph.indptr)
    indices = rows.astype(graph.indices.dtype)[graph.indices]
    return sparse.csr_array((graph.data, indices, indptr.cumsum(dtype=indptr.dtype)), shape=(n, n))


@dataclass(frozen=True)
class _Names:
    """The names of some rows, fetched only for the few cells that share a position."""

    index: pd.Index
    rows: np.ndarray

    def take(self, indices: np.ndarray) -> pd.Index:
        return self.index.take(self.rows[indices])


def read_cells(
    target: Target,
    labels_key: str,
    *,
    groups: Any = "all",
    reference: Any = "rest",
    mask_obs: Any = None,
    library_key: str | bool | None = None,
    spatial_key: str = "spatial",
    connectivity_key: str | None = None,
    space: Space = "needed",
) -> Cells:
    """Read and check the labels, the slides, and the positions or graph of the cells to fit."""
    target.check_writable()
    labels = read_labels(
        target.adata, labels_key, groups=groups, reference=reference, mask_obs=mask_obs
    )
    if space == "ignored":
        library_key, connectivity_key = False, None
    is_placed = space == "needed" or (space == "optional" and has_positions(target, spatial_key))
    cells = locate(target, labels, library_key, spatial_key, connectivity_key, is_placed)
    choice = {
        "labels_key": labels_key,
        "groups": "all" if is_default(groups, "all") else list(labels.sizes),
        "reference": "rest" if labels.reference is None else labels.reference,
        "mask_obs": mask_obs if isinstance(mask_obs, str | None) else "<array>",
    }
    return replace(cells, settings=choice | cells.settings)


def locate(
    target: Target,
    labels: Labels,
    library_key: str | bool | None,
    spatial_key: str,
    connectivity_key: str | None,
    is_placed: bool,
) -> Cells:
    """Add the slides of these cells, and their graph, or else their positions if `is_placed`."""
    adata, rows, positions, connectivities = target.adata, labels.rows, None, None
    library_key = bool(library_key) if isinstance(library_key, np.bool_) else library_key
    if library_key is True:
        raise TypeError("library_key must name the obs column of slides, or be False for just one.")
    if connectivity_key is None and is_placed:
        positions = read_positions(target, rows, spatial_key)
    if library_key is None:
        library_key = declared_library_key(adata, rows)
    slides, slide_names = np.zeros(len(rows), dtype=np.int32), [""]
    if library_key is not None and not isinstance(library_key, bool):
        slides, slide_names = read_slides(adata, rows, library_key)
    if positions is not None and not isinstance(library_key, bool):
        refuse_stacked(adata, rows, positions, library_key, slides)
    if connectivity_key is not None:
        connectivity_key = find_connectivity_key(adata, connectivity_key)
        split = slides if len(slide_names) > 1 else None
        connectivities = read_connectivities(adata, connectivity_key, rows, split)
    return Cells(
        **vars(labels),
        obs_names=axis_names(adata.obs),
        positions=positions,
        connectivities=connectivities,
        slides=slides,
        slide_names=slide_names,
        settings={
            "library_key": library_key,
            "spatial_key": spatial_key,
            "connectivity_key": connectivity_key,
            "table_key": target.table_key,
        },
    )
