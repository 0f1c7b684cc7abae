"""The cells and genes that a panel is chosen from: few enough of each to hold densely."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from spatialising._matrix import Matrix, Scale

_CELLS = 8000  # enough for correlations to about 0.01
_LEAST_A_GROUP = 300  # cells, so that thinning leaves a group's variance good to a tenth or so
_RIVALS = 2  # for each group: the likest others, against which genes are shortlisted too
_PRIOR_CELLS = 50  # a group of this size relies half on its own variance, half on the pooled
# Of the difference between groups, the share that shows across their borders: what a merely smooth
# gene can reach, and what clears a gene. Markers of annotated regions reach a third or so.
_NO_STEP, _STEP = 0.1, 0.3


def even_sample(codes: np.ndarray, order: np.ndarray, n_cells: int) -> np.ndarray:
    """Some of the cells in `order`, sorted: evenly spaced, with an equal ration for each group.

    Where groups weigh the same, the smallest decide the precision, so thinning the largest costs
    little.
    """
    listed = codes[order]
    sizes = np.bincount(listed)
    ration = max(n_cells // int(np.count_nonzero(sizes)), _LEAST_A_GROUP)
    groups = np.split(order[np.argsort(listed, kind="stable")], sizes.cumsum()[:-1])
    kept = [g if len(g) <= ration else g[np.arange(ration) * len(g) // ration] for g in groups]
    return np.sort(np.concatenate(kept))


class Groups:
    """The groups' sizes and weights, and an even sample of their cells, sorted by group."""

    def __init__(self, codes: np.ndarray, order: np.ndarray) -> None:
        self.codes, self.order, self.sizes = codes, order, np.bincount(codes)
        self.credibility = self.sizes / (self.sizes + _PRIOR_CELLS)  # of a group's own variance
        self.shares = self.credibility / self.credibility.sum()  # of each group in what is pooled
        sample = even_sample(codes, order, _CELLS)
        self.sample = sample[np.argsort(codes[sample], kind="stable")]
        counts = np.bincount(codes[sample])
        self.starts, self.weights = counts.cumsum() - counts, (1 / counts).repeat(counts)

    def averager(self, factor: np.ndarray | float = 1.0) -> sparse.csr_array:
        """What averages rows of the sample in each group, after multiplying them by `factor`."""
        n = len(self.sample)
        parts = (self.weights * factor).astype(np.float32), np.arange(n), np.append(self.starts, n)
        return sparse.csr_array(parts, shape=(len(self.sizes), n))


class Space:
    """The borders between the groups, and one neighbour for each cell of their sample."""

    def __init__(self, groups: Groups, graph: sparse.csr_array) -> None:
        members = sparse.eye_array(len(groups.sizes), format="csr")[groups.codes]
        # The graph's Laplacian times the groups' indicators: zero except along the borders.
        votes = graph @ members
        borders = sparse.diags_array(votes.sum(axis=1)) @ members - votes
        self.contacts, self.overlaps = members.T @ borders, borders.T @ borders
        self.on_border = np.flatnonzero(np.diff(borders.indptr))
        self.borders = borders[self.on_border]

        edges, ranks = graph[groups.sample].tocoo(), np.argsort(groups.order)
        heaviest_first = np.lexsort((ranks[edges.col], -edges.data, edges.row))
        linked, first = np.unique(edges.row[heaviest_first], return_index=True)
        self.neighbours = groups.sample.copy()
        self.neighbours[linked] = edges.col[heaviest_first[first]]
        self.has_neighbour = self.neighbours != groups.sample

    def steps(self, matrix: Matrix, columns: np.ndarray) -> np.ndarray:
        """For each group, the sum of each column's differences across its border."""
        steps = np.zeros((self.borders.shape[1], len(columns)))
        for top, places, piece in matrix.take_rows(self.on_border).pieces(columns):
            steps[:, places] += (self.borders[top : top + piece.shape[0]].T @ piece).toarray()
        return steps


class Pool(NamedTuple):
    """Some columns, in standard deviations. Each is the last axis of every array."""

    means: np.ndarray  # of each group
    residuals: np.ndarray  # the sample's cells, less their groups' means
    variances: np.ndarray  # in each group
    reliability: np.ndarray  # from 0 to 1: how much of its differences another section should show


class Candidates:
    """Every column's mean in each group, from all cells and in standard deviations."""

    def __init__(self, matrix: Matrix, groups: Groups, space: Space | None = None) -> None:
        self.matrix, self.groups, self.space = matrix, groups, space
        self.varies = matrix.moments.sd > 0
        self.sd = np.where(self.varies, matrix.moments.sd, np.inf)
        totals = matrix.sums([groups.codes], groups.codes, scale=Scale("as given")).values
        self.means = (totals / groups.sizes[:, None] - matrix.moments.mean) / self.sd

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
        """These columns, in rising order, on the sample of cells."""
        groups, space, means = self.groups, self.space, self.means[:, columns]
        cells = [groups.sample] if space is None else [groups.sample, space.neighbours]
        rows, places = np.unique(cells, return_inverse=True)
        values = self.matrix.take_rows(rows).read(columns).toarray(order="C")
        values -= self.matrix.moments.mean[columns].astype(values.dtype)
        values /= self.sd[columns].astype(values.dtype)
        values -= means.astype(values.dtype)[groups.codes[rows]]
        own, *beside = values.astype(np.float32, copy=False)[places.reshape(len(cells), -1)]
        variances = groups.averager() @ own**2
        if space is None:
            return Pool(means, own, variances, np.ones(len(columns)))
        within = groups.shares @ variances
        smooth = groups.shares @ (groups.averager(space.has_neighbour) @ (own * beside[0]))
        return Pool(means, own, variances, self._reliability(space, columns, within, smooth))

    def _reliability(
        self, space: Space, columns: np.ndarray, within: np.ndarray, smooth: np.ndarray
    ) -> np.ndarray:
        """Discount a gene that is smooth regardless of the groups and takes no step at borders.

        Such a gene differs between compact regions by chance, and differently on the next section.
        `smooth` is the part of the variance `within` groups that neighbours share.
        """
        shares, means = self.groups.shares, self.means[:, columns]
        between = shares @ (means - shares @ means) ** 2
        # Full once it is half the variance between groups, and a third of that within them.
        suspicion = np.clip(smooth / (np.maximum(between / 2, within / 3) + 1e-12), 0, 1) ** 2

        # Regress differences along the edges on those of the groups' means: a step has slope 1.
        expected = (means * (space.contacts @ means)).sum(axis=0)
        noise = (means * (space.overlaps @ means)).sum(axis=0)
        error = np.sqrt(abs(noise * (within - smooth)))
        steps = space.steps(self.matrix, columns) / self.sd[columns]
        found = (means * steps).sum(axis=0) + error  # the benefit of the doubt
        slope = np.divide(found, expected, out=np.ones_like(found), where=expected > 1e-9)
        return 1 - suspicion * np.clip((_STEP - slope) / (_STEP - _NO_STEP), 0, 0.999)
