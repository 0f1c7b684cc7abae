"""The Haar basis of a tissue's tree: one orthonormal contrast for each split of a node.

A split's *level* is the height of its node. Level 0 is all that varies within the leaves.
"""

from functools import cached_property

import numpy as np

from spatialising._runtime.compile import kernel
from spatialising._tissue.tree import Tree, bisect

_BLOCKS, _POOLED_BLOCKS = 64, 32  # as wide as smooth patterns, yet enough to give a variance
# Coarse levels have few contrasts, so the growth from the levels below counts for this many more.
_PRIOR_CONTRASTS = 8
_FASTEST_GROWTH = 4  # of the variance from one level to the next: that of a linear gradient


class Contrasts:
    """*Terms* are the leaves, which stand for level 0, and then the splits from the bottom up."""

    def __init__(self, tree: Tree, positions: np.ndarray) -> None:
        self.tree, self.n_leaves = tree, len(tree.sizes)
        heights = np.arange(tree.depths.max() + 1)
        counts = [np.sum(1 << (tree.depths[tree.depths >= h] - h)) for h in heights]
        self.level = heights.repeat(counts)
        self._edges = np.cumsum([0, *counts])
        self._first = np.concatenate([np.arange(c) << h for h, c in enumerate(counts)])
        self._stop = self._first + (1 << self.level)
        self._middle = (self._first + self._stop) // 2
        cells = np.append(0, tree.sizes.cumsum())
        left, right = np.diff(cells[np.stack([self._first, self._middle, self._stop])], axis=0)
        factors = np.sqrt(left * right / np.maximum(left + right, 1)) / np.maximum([left, right], 1)
        self._splits = [part[self.n_leaves :] for part in (self._first, self._middle, *factors)]
        self._degrees_of_freedom = np.bincount(self.level, left * right > 0)
        self._degrees_of_freedom[0] = np.maximum(tree.sizes - 1, 0).sum()
        self._slide = np.arange(len(tree.depths)).repeat(1 << tree.depths)[self._first]
        self._counts, self._centres, self._spreads = self._describe(positions)

    @property
    def levels(self) -> list[slice]:
        """The terms of each level."""
        return list(map(slice, self._edges[:-1], self._edges[1:]))

    def of(self, sums: np.ndarray) -> np.ndarray:
        """Every term, from the `sums` over each leaf. A leaf's is its sum, less that by chance."""
        terms = np.empty((len(self.level), sums.shape[1]), sums.dtype)
        sizes = self.tree.sizes.astype(sums.dtype)[:, None]
        leaves = terms[: self.n_leaves]
        np.subtract(sums, sizes * (sums.sum(axis=0) / sizes.sum()), out=leaves)
        _contrast(leaves.copy(), *self._splits, terms[self.n_leaves :])
        return terms

    def variances(self, terms: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """Each column's variance at each level, and at one more. It never falls with the level.

        `squares` is the sum of squares about the mean, over all cells.
        """
        leaves, *splits = (terms[level] for level in self.levels)
        shares = (1 / np.maximum(self.tree.sizes, 1)).astype(terms.dtype)
        within = squares - shares @ np.square(leaves)
        # A gene that is constant within every leaf still needs a finite weight.
        variances = [np.maximum(within, 1e-4 * squares) / max(self._degrees_of_freedom[0], 1)]
        growth = 1.0
        for split, count in zip(splits, self._degrees_of_freedom[1:], strict=True):
            prior = _PRIOR_CONTRASTS * growth * variances[-1]
            seen = (np.einsum("ij,ij->j", split, split) + prior) / (count + _PRIOR_CONTRASTS)
            growth = np.clip(seen / variances[-1], 1, _FASTEST_GROWTH)
            variances.append(np.maximum(seen, variances[-1]))
        return np.array([*variances, growth * variances[-1]])

    def blocks(self) -> np.ndarray:
        """The spatial block of each term. A split above the blocks is a block of its own."""
        height = max(round(np.log2(self.n_leaves / _BLOCKS)), 0)
        depth = self.tree.depths.repeat(1 << self.tree.depths)[self._first]
        node = np.minimum(depth, np.maximum(self.level, height))
        key = (self._first >> node << node) * len(self._edges) + node
        return np.unique(key, return_inverse=True)[1]

    @cached_property
    def stretches(self) -> np.ndarray:
        """For each term, how many doublings its node's area lies beyond twice its level's median.

        Where cells are sparse, as in debris, a contrast is as coarse as that many levels up.
        """
        peers = self._slide * len(self._edges) + self.level
        order, counts = np.lexsort((self._spreads, peers)), np.bincount(peers)
        usual = self._spreads[order[(counts.cumsum() - (counts + 1) // 2)[peers]]]
        ratio = np.divide(self._spreads, usual, out=np.ones(len(usual)), where=usual > 0)
        return np.log2(np.maximum(ratio / 2, 1)).astype(int)

    @cached_property
    def weights(self) -> np.ndarray:
        """A stretched term counts for less, as it compares cells that are no neighbours."""
        return 0.5**self.stretches

    def pooled_blocks(self) -> np.ndarray:
        """Blocks that run through all slides, laid on top of each other at one centre and size."""
        counts, centres, slide = self._counts, self._centres.copy(), self._slide
        weights = counts / np.bincount(slide, counts)[slide]
        centres -= np.column_stack([np.bincount(slide, weights * x) for x in centres.T])[slide]
        centres[counts == 0] = 0
        radius = np.sqrt(np.bincount(slide, weights * np.square(centres).sum(axis=1)))[slide]
        # Rounding keeps floating-point noise from parting the centres of identical slides.
        centres = (centres / np.where(radius > 0, radius, 1)[:, None]).round(5)
        return bisect(centres, None, len(centres) / _POOLED_BLOCKS).leaf

    def _describe(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each term's number of cells, their centre, and their mean squared distance from it."""
        sizes, axes = self.tree.sizes, np.subtract(positions.T, positions[0, :, None], order="C")
        sums = [np.bincount(self.tree.leaf, x, len(sizes)) for x in (*axes, (axes**2).sum(axis=0))]
        leaves = np.column_stack([sizes, *sums])
        totals = [leaves]
        for level in self.levels[1:]:
            below = totals[-1][: 2 * (level.stop - level.start)]
            totals.append(below[::2] + below[1::2])
        counts, *sums, squares = np.vstack(totals).T
        centres = np.transpose(sums / np.maximum(counts, 1))
        spreads = squares / np.maximum(counts, 1) - np.square(centres).sum(axis=1)
        return (
            counts,
            centres,
            np.where(spreads > 1e-12 * squares / np.maximum(counts, 1), spreads, 0),
        )


@kernel
def _contrast(
    sums: np.ndarray,
    first: np.ndarray,
    middle: np.ndarray,
    left_factor: np.ndarray,
    right_factor: np.ndarray,
    out: np.ndarray,
) -> None:
    """Each node's sum gathers in the row of `sums` of its first leaf."""
    for split in range(len(out)):
        left, right, contrast = sums[first[split]], sums[middle[split]], out[split]
        a, b = out.dtype.type(left_factor[split]), out.dtype.type(right_factor[split])
        for j in range(len(left)):
            contrast[j] = a * left[j] - b * right[j]
        for j in range(len(left)):
            left[j] += right[j]
