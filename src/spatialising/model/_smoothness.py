"""How smooth genes are on the graph: Moran's I, worked out only for those that are asked for."""

from collections.abc import Callable
from functools import cached_property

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
        for first in range(0, len(unknown), LANES):
            batch = unknown[first : first + LANES]
            self._known[batch] = self._measure(self._store.number[batch])
        return self._known[genes]

    def _measure(self, columns: np.ndarray) -> np.ndarray:
        store, own = self._store, np.zeros((self._store.n_rows, LANES), np.float32)
        standard = store.mean[columns], store.sd[columns]
        own[:, : len(columns)] = store.dense(columns, np.arange(store.n_rows), *standard).T
        add_neighbours, total_weight = self._product
        add_neighbours(own, nearby := np.zeros_like(own))
        return (own.T @ nearby).diagonal()[: len(columns)] / total_weight

    @cached_property
    def _product(self) -> tuple[Callable[..., None], float]:
        return lane_multiplier(self._graph.astype(np.float32)), abs(self._graph.data).sum()
