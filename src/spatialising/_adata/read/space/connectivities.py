"""A neighbour graph that the user brings."""

import numpy as np
from anndata import AnnData
from scipy import sparse

from spatialising._adata.frames import check_name, in_memory, not_found
from spatialising._runtime.scanpy_settings import log


def find_connectivity_key(adata: AnnData, key: str) -> str:
    """The full key in `obsp`: squidpy's may be given without its suffix."""
    check_name(key, "connectivity_key", "a graph in adata.obsp")
    found = next((name for name in (key, f"{key}_connectivities") if name in adata.obsp), None)
    if found is None:
        raise not_found(key, "adata.obsp", adata.obsp)
    twin = found.removesuffix("distances") + "connectivities"
    if found.endswith("distances") and twin in adata.obsp:
        raise ValueError(
            f"adata.obsp[{found!r}] holds distances, so the farthest neighbours would weigh most. "
            f"Pass connectivity_key={twin!r}."
        )
    return found


def read_connectivities(
    adata: AnnData, key: str, rows: np.ndarray, slides: np.ndarray | None
) -> sparse.csr_array:
    """The graph among `rows`: symmetric, and without self-edges or edges between slides.

    A pair keeps the larger of its two weights, so a directed kNN graph becomes the usual union.
    """
    graph = sparse.csr_array(in_memory(adata.obsp[key]), dtype=np.float64)
    graph = graph.copy() if len(rows) == adata.n_obs else graph[rows][:, rows]
    if not (np.isfinite(graph.data) & (graph.data >= 0)).all():
        raise ValueError(
            f"adata.obsp[{key!r}] has negative, NaN or infinite weights. "
            "Pass a graph whose weights say how strongly two cells are joined."
        )
    source = np.repeat(np.arange(len(rows), dtype=graph.indices.dtype), np.diff(graph.indptr))
    graph.data[source == graph.indices] = 0
    if slides is not None:
        crosses = slides[source] != slides[graph.indices]
        if count := np.count_nonzero(graph.data[crosses]):
            log(
                "warning",
                f"{count} entries of adata.obsp[{key!r}] join two slides and are left out. "
                "Build the graph slide by slide, or pass library_key=False to keep them.",
            )
        graph.data[crosses] = 0
    graph = graph.maximum(graph.T).tocsr()
    graph.eliminate_zeros()
    graph.sort_indices()
    if graph.nnz == 0:
        raise ValueError(
            f"adata.obsp[{key!r}] has no edges among the cells to fit. "
            "Pass the connectivity_key of a neighbour graph."
        )
    return graph
