"""What a map needs of a result's cells: where they lie, their annotations and their expression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from spatialising._adata.frames import (
    axis_names,
    listing,
    not_found,
    read_column,
    read_gene_symbols,
)
from spatialising._adata.read.expression import expression_source
from spatialising._adata.read.labels import factorize, group_name
from spatialising._adata.read.space.images import Image, lone_slide_name, read_images
from spatialising._adata.read.space.positions import read_positions
from spatialising._adata.read.space.slides import find_library_key, read_slides
from spatialising._adata.target import Target
from spatialising._matrix import Matrix
from spatialising._runtime.scanpy_settings import scanpy_threads


@dataclass(frozen=True)
class Slide:
    """The cells of one slide, and its image if it has one."""

    name: str
    cells: np.ndarray  # indices into the fitted cells
    x: np.ndarray
    y: np.ndarray
    image: Image | None = None


class FittedTissue:
    """The cells that a selection fitted, as far as the object still has them."""

    def __init__(self, target: Target, key: str, params: Mapping[str, Any]) -> None:
        self.target, self.adata, self.params = target, target.adata, params
        self.rows = np.flatnonzero(read_column(self.adata.obs, f"{key}_prob").notna().to_numpy())
        if len(self.rows) == 0:
            raise ValueError(f"None of these cells was fitted by the selection {key!r}.")

    def column(self, name: str) -> np.ndarray | pd.Categorical:
        """An `obs` column as floats, or else as categories named by strings."""
        column = read_column(self.adata.obs, name)
        if column.dtype.kind in "iuf" and name != self.params["labels_key"]:
            return column.to_numpy(dtype=float, na_value=np.nan)[self.rows]
        return self.categories(name)

    def categories(self, name: str) -> pd.Categorical:
        """An `obs` column with all its categories, so that its stored colours line up."""
        codes, names = factorize(read_column(self.adata.obs, name))
        return pd.Categorical.from_codes(codes[self.rows], names)

    def expression(self, genes: Sequence[str], gene_symbols: str | None = None) -> np.ndarray:
        """One row for each gene, given by name or symbol, from the selection's layer."""
        values, var, _ = expression_source(
            self.adata, self.params.get("layer"), self.params["use_raw"]
        )
        names = list(axis_names(var))
        symbols = np.array(read_gene_symbols(self.adata, names, gene_symbols), object)

        def column(gene: str) -> int:
            found = [names.index(gene)] if gene in names else np.flatnonzero(symbols == gene)
            if len(found) == 0:
                known = dict.fromkeys([*names, *symbols, *self.adata.obs.columns])
                raise not_found(gene, "the genes or adata.obs", list(known))
            if len(found) > 1:
                raise ValueError(
                    f"{len(found)} genes have the symbol {gene!r}. Name the one that you mean: "
                    f"{listing([names[j] for j in found])}."
                )
            return int(found[0])

        columns = [column(gene) for gene in genes]
        with scanpy_threads(None):
            return Matrix(values, rows=self.rows).read(columns).toarray(order="F").T

    def slides(
        self,
        library_id: Any = None,
        *,
        library_key: str | bool | None = None,
        spatial_key: str | None = None,
        img: bool = True,
    ) -> list[Slide]:
        """The slides that `library_id` names, or all. The keys default to the selection's."""
        spatial_key = spatial_key or self.params["spatial_key"]
        positions = read_positions(self.target, self.rows, spatial_key)
        if library_key is None:
            library_key = self.params.get("library_key")
        if library_key is None and self.params.get("connectivity_key"):
            library_key = find_library_key(self.adata, self.rows, positions)  # never looked for
        if isinstance(library_key, str):
            codes, names = read_slides(self.adata, self.rows, library_key)
        else:
            codes = np.zeros(len(self.rows), np.int8)
            names = [lone_slide_name(self.adata, self.rows)]

        wanted = names
        if library_id is not None:
            listed = library_id if pd.api.types.is_list_like(library_id) else [library_id]
            wanted = [group_name(name) for name in listed] or names
        for name in wanted:
            if name not in names:
                raise not_found(name, "the slides", names)
        # Only obsm["spatial"] is known to count in the image's pixels.
        has_images = img and spatial_key == "spatial"
        images = read_images(self.adata, wanted) if has_images else [None] * len(wanted)
        slides = []
        for name, image in zip(wanted, images, strict=True):
            cells = np.flatnonzero(codes == names.index(name))
            x = positions[cells, 0]
            y = positions[cells, 1] if positions.shape[1] > 1 else np.zeros_like(x)
            slides.append(Slide(name, cells, x, y, image))
        return slides
