"""How smooth genes are on the graph: Moran's I, worked out only for those that are asked for."""

import numpy as np
from scipy import sparse

from spatialising._lanes import LANES
from spatialising._matrix import ColumnStore, lane_multiplier


class Smoothness:
    def __init__(self, store: ColumnStore, graph: sparse.csr_array) -> None:
        self._store, self._graph = store, graph
        self._known = np.full(len(store.number), np.nan)

    def of(self, genes: np.ndarray) -> np.ndarray:
        """For genes that the store has fetched."""
        unknown = np.unique(genes[np.isnan(self._known[genes])])
        if len(unknown):
            self._measure(unknown)
        return self._known[genes]

    def _measure(self, genes: np.ndarray) -> None:
        store, graph = self._store, self._graph.astype(np.float32)
        add_neighbours, total_weight = lane_multiplier(graph), abs(graph.data).sum(dtype=np.float64)
        for first in range(0, len(genes), LANES):
            batch = np.resize(genes[first : first + LANES], LANES)
            columns = store.number[batch]
            standard = store.mean[columns], store.sd[columns]
            own = store.dense(columns, np.arange(store.n_rows), *standard).T.copy()
            add_neighbours(own, nearby := np.zeros_like(own))
            self._known[batch] = (own.T @ nearby).diagonal() / total_weight
