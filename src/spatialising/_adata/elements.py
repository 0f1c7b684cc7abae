"""Tables and positions of a SpatialData. The library is imported only once the user has."""

import sys
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .frames import in_memory, listing, not_found, read_column


def is_spatialdata(data: object) -> bool:
    return isinstance(data, getattr(sys.modules.get("spatialdata"), "SpatialData", ()))


def find_table(sdata: Any, table_key: str | None) -> str:
    """The name of the table to use, which may go unsaid if there is only one."""
    tables = list(sdata.tables)
    if table_key is None and len(tables) == 1:
        return tables[0]
    if table_key is None:
        raise ValueError(f"Choose a table with table_key: sdata.tables holds {listing(tables)}.")
    if table_key not in tables:
        raise not_found(table_key, "sdata.tables", tables)
    return table_key


def with_table(sdata: Any, table_key: str, table: AnnData) -> Any:
    """A SpatialData with one table replaced, which shares all other elements with `sdata`."""
    kinds = ("images", "labels", "points", "shapes")
    return type(sdata)(
        **{kind: dict(getattr(sdata, kind)) for kind in kinds},
        tables={**sdata.tables, table_key: table},
        attrs=deepcopy(sdata.attrs),
    )


def annotation(adata: AnnData) -> dict[str, Any]:
    """A table's `region_key` and `instance_key`; empty if it annotates nothing."""
    return in_memory(adata.uns.get("spatialdata_attrs", {}))


def element_centroids(sdata: Any, adata: AnnData, rows: np.ndarray) -> np.ndarray:
    """The centres of the shapes, labels or points that these rows of the table annotate."""
    from spatialdata import get_centroids
    from spatialdata.transformations import get_transformation

    keys = annotation(adata)
    codes, regions = pd.factorize(read_column(adata.obs, keys["region_key"], rows=rows))
    instances = read_column(adata.obs, keys["instance_key"], rows=rows).to_numpy()
    elements = {name: element for _, name, element in sdata.gen_spatial_elements()}
    for region in regions:
        if region not in elements:
            remedy = "Add the element that the table annotates, or put positions in its obsm."
            raise not_found(region, "the SpatialData", elements, remedy)
    transformations: list[Any] = [get_transformation(elements[r], get_all=True) for r in regions]
    systems = [set(by_system) for by_system in transformations]
    shared = set.intersection(*systems)

    positions = np.zeros((len(rows), 3))
    positions[codes < 0] = np.nan
    for code, region in enumerate(regions):
        choices = shared or systems[code]
        system = "global" if "global" in choices else min(choices)
        centres = get_centroids(elements[region], coordinate_system=system).compute()
        if not centres.index.is_unique:
            raise ValueError(f"The instances of {region!r} share ids. Give each its own index.")
        ids = pd.Index(instances[codes == code])
        if not ids.isin(centres.index).any():
            raise ValueError(
                f"The ids in the table's obs[{keys['instance_key']!r}] match none of the index of "
                f"{region!r}: they are {ids.dtype}, such as {ids.tolist()[0]!r}, and the index is "
                f"{centres.index.dtype}, such as {centres.index.tolist()[0]!r}. "
                "Give both the same ids, of the same type."
            )
        axes = [axis for axis in "xyz" if axis in centres]
        found = centres[axes].reindex(ids)
        positions[codes == code, : len(axes)] = found.to_numpy(dtype=float)
    return positions
