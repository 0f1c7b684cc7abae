"""The cells and genes that a panel is chosen from: few enough of each to hold densely."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from spatialising._matrix import Matrix
from spatialising._matrix.blocks import PASS_WIDTH

_CELLS = 8000
_LEAST_A_GROUP = 300
_RIVALS = 2  # for each group: the likest others, against which genes are shortlisted too
_PRIOR_CELLS = 50  # a group of this size relies half on its own variance, half on the pooled
# Of the difference between groups, the share that shows across their borders: what a merely smooth
# gene can reach, and what clears a gene. Markers of annotated regions reach a third or so.
_NO_STEP, _STEP = 0.1, 0.3


def even_sample(codes: np.ndarray, order: np.ndarray, n_cells: int) -> np.ndarray:
    """Some of the cells in `order`, sorted: evenly spaced, with an equal ration for each group.

    Where groups weigh the same, the smallest decide the precision, so thinning the largest costs
    little. The ration is never below 300 cells.
    """
    listed = codes[order]
    sizes = np.bincount(listed)
    ration = max(n_cells // int(np.count_nonzero(sizes)), _LEAST_A_GROUP)
    groups = np.split(order[np.argsort(listed, kind="stable")], sizes.cumsum()[:-1])
    kept = [g if len(g) <= ration else g[np.arange(ration) * len(g) // ration] for g in groups]
    return np.sort(np.concatenate(kept))


class Tissue:
    """The groups, their borders, and a sample of their cells with one neighbour for each."""

    def __init__(self, codes: np.ndarray, order: np.ndarray, graph: sparse.csr_array) -> None:
        self.codes, self.sizes = codes, np.bincount(codes)
        self.reliance = self.sizes / (self.sizes + _PRIOR_CELLS)
        self.shares = self.reliance / self.reliance.sum()  # of each group in what is pooled
        self.members = sparse.eye_array(len(self.sizes), format="csr")[codes]
        # The graph's Laplacian times the indicators: zero except along the borders.
        self.borders = sparse.diags_array(graph.sum(axis=1)) @ self.members - graph @ self.members

        sample = even_sample(codes, order, _CELLS)
        self.sample = sample[np.argsort(codes[sample], kind="stable")]
        counts = np.bincount(codes[sample])
        self.starts, self.weights = counts.cumsum() - counts, (1 / counts).repeat(counts)
        edges, rank = graph[self.sample], np.empty_like(order)
        rank[order] = np.arange(len(order))
        self.has_neighbour = np.diff(edges.indptr) > 0
        first = np.minimum.reduceat(rank[edges.indices], edges.indptr[:-1][self.has_neighbour])
        self.neighbours = self.sample.copy()
        self.neighbours[self.has_neighbour] = order[first]

    def group_means(self, factor: np.ndarray | float = 1.0) -> sparse.csr_array:
        """What averages rows of the sample in each group, after multiplying them by `factor`."""
        n = len(self.sample)
        parts = (self.weights * factor).astype(np.float32), np.arange(n), np.append(self.starts, n)
        return sparse.csr_array(parts, shape=(len(self.sizes), n))


class Pool(NamedTuple):
    """Some columns, in standard deviations. Each is the last axis of every array."""

    means: np.ndarray  # of each group
    residuals: np.ndarray  # the sample's cells, less their groups' means
    variances: np.ndarray  # in each group
    trust: np.ndarray  # from 0 to 1: how much of its differences another section should show


class Survey:
    """Every column's mean in each group and its step at the borders, from all cells."""

    def __init__(self, matrix: Matrix, tissue: Tissue) -> None:
        self.matrix, self.tissue, self.varies = matrix, tissue, matrix.moments.sd > 0
        self.scale = np.where(self.varies, matrix.moments.sd, np.inf)
        sums = _centred_sums(matrix, sparse.hstack([tissue.members, tissue.borders], "csc"))
        totals, self._steps = np.split(sums / self.scale, 2)
        self.means = totals / tissue.sizes[:, None]

    def is_raised(self, tested: np.ndarray) -> np.ndarray:
        """Whether a column stands out by being high in a tested group, and not by being low."""
        effects = self.means - np.median(self.means, axis=0)
        return effects[tested].max(axis=0) > -0.999 * effects.min(axis=0)  # two groups mirror

    def shortlist(self, columns: np.ndarray, tested: np.ndarray, room: int) -> np.ndarray:
        """The `columns` that best set each group apart from the typical one and from its rivals."""
        if len(columns) <= room or not room:
            return columns[:room]
        means = self.means[:, columns]
        products = means @ means.T
        rivals = np.argsort(products.diagonal() - 2 * products[tested], axis=1)[:, 1 : 1 + _RIVALS]
        references = [np.median(means, axis=0), *(means[rival] for rival in rivals.T)]
        contrasts = np.vstack([abs(means[tested] - reference) for reference in references])
        best = np.argsort(-contrasts, axis=1)[:, :room].T.ravel()  # every first, every second, …
        return columns[best[np.sort(np.unique(best, return_index=True)[1])[:room]]]

    def pool(self, columns: np.ndarray) -> Pool:
        tissue, means = self.tissue, self.means[:, columns]
        rows, places = np.unique([tissue.sample, tissue.neighbours], return_inverse=True)
        values = self.matrix.take_rows(rows).read(columns).toarray(order="C")
        values -= self.matrix.moments.mean[columns].astype(values.dtype)
        values /= self.scale[columns].astype(values.dtype)
        values -= means.astype(values.dtype)[tissue.codes[rows]]
        own, beside = values.astype(np.float32, copy=False)[places.reshape(2, -1)]
        variances = tissue.group_means() @ own**2
        smooth = tissue.shares @ (tissue.group_means(tissue.has_neighbour) @ (own * beside))
        return Pool(means, own, variances, self._trust(columns, tissue.shares @ variances, smooth))

    def _trust(self, columns: np.ndarray, within: np.ndarray, smooth: np.ndarray) -> np.ndarray:
        """Doubt a gene that is smooth regardless of the groups and takes no step at their borders.

        Such a gene differs between compact regions by chance, and differently on the next section.
        `smooth` is the part of the variance `within` groups that neighbours share.
        """
        tissue, means = self.tissue, self.means[:, columns]
        between = tissue.shares @ (means - tissue.shares @ means) ** 2
        suspicion = np.clip(smooth / (np.maximum(between / 2, within / 3) + 1e-12), 0, 1) ** 2

        # Regress differences along the edges on those of the groups' means: a step has slope 1.
        expected = (means * ((tissue.members.T @ tissue.borders) @ means)).sum(axis=0)
        noise = (means * ((tissue.borders.T @ tissue.borders) @ means)).sum(axis=0)
        error = np.sqrt(abs(noise * (within - smooth)))
        found = (means * self._steps[:, columns]).sum(axis=0) + error  # the benefit of the doubt
        slope = np.divide(found, expected, out=np.ones_like(found), where=expected > 1e-9)
        return 1 - suspicion * np.clip((_STEP - slope) / (_STEP - _NO_STEP), 0, 0.999)


def _centred_sums(matrix: Matrix, weights: sparse.csc_array) -> np.ndarray:
    """``weights.T @ (X − its column means)``, in as few passes as memory allows."""
    moments, width = matrix.moments, matrix.lanes_per_pass
    # Centring after the product would cancel the digits of a gene with a large offset.
    is_offset = (abs(moments.mean) > 10 * moments.sd)[moments.sd > 0].any()
    dtype = np.float64 if is_offset else np.float32
    batches = (weights[:, j : j + width].tocsr() for j in range(0, weights.shape[1], width))
    sums = [matrix.transpose_dot(partial(_lanes, b), b.shape[1], dtype) for b in batches]
    return np.vstack(sums) - np.outer(weights.sum(axis=0), moments.mean)


def _lanes(weights: sparse.csr_array, rows: slice) -> Iterator[np.ndarray]:
    band = weights[rows]
    return (band[:, j : j + PASS_WIDTH].toarray() for j in range(0, band.shape[1], PASS_WIDTH))
