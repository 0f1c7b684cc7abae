"""Telling the genes that follow the labels from those that are merely smooth.

A few neighbours say only part of what position tells. Any smooth gene can take up the rest, and
its gain grows with N while BIC's price does not. So wherever the neighbours leave some smoothness
unexplained, a smooth gene must earn that price once more, in a test that allows for its smoothness.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spatialising._matrix import ColumnStore
from spatialising._runtime.lanes import LANES, aligned_zeros
from spatialising._solver.objective import Problem
from spatialising._solver.steps import Step
from spatialising._tissue.patches import Patches

_SMOOTH = 2.0  # how many times its smoothness must inflate the variance of a gene's contrast
_QUARTERS = 4  # a patch has as many parts, and the whole tissue as many independent ones
_SPAN_ROWS = 2**15
_ROUNDING = 1e-6  # of a gene's variance
_RIDGE = 1e-3


class Sieve:
    """Finds the merely smooth features of problems that share cells, genes and covariates."""

    def __init__(self, patches: Patches) -> None:
        self._patches, self._price = patches, np.log(len(patches.of_cell))
        self._known: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # see `_describe`
        self._lacking: dict[bytes, dict[int, float]] = {}  # by a group's members, and by gene

    def sift(self, step: Step) -> tuple[Step, np.ndarray]:
        """The step with its merely smooth features set to zero, and those features.

        Where β is held back, an output that has no others keeps the best of them: a domain on a
        small section may have no better, and the user is told.
        """
        if not len(step.features):
            return step, step.features
        problem, point = step.objective.problem, step.point.copy()
        lacking = self.shortfall(problem, step.features, self.leaves_smoothness(step))
        is_dropped, outputs = lacking > 0, step.features // problem.store.matrix.shape[1]
        if _is_at_bound(step):
            for output in np.setdiff1d(outputs, outputs[~is_dropped]):
                is_dropped[np.where(outputs == output, lacking, np.inf).argmin()] = False
        point[problem.n_free + np.flatnonzero(step.active)[is_dropped]] = 0
        return replace(step, point=point), step.features[lacking > 0]

    def leaves_smoothness(self, step: Step) -> np.ndarray:
        """For each output, whether β is held back or the residuals cluster beyond chance.

        Under the model, residuals correlate only between neighbours, and negatively if β > 0.
        """
        objective, patches = step.objective, self._patches
        store, n_outputs = objective.problem.store, objective.problem.response.n_outputs
        if _is_at_bound(step):
            return np.ones(n_outputs, bool)
        sums, squares = np.zeros((2, n_outputs, len(patches.sizes[0])), np.float32)
        points = step.point[:, None].repeat(LANES, axis=1)
        for span in _spans(store):
            slopes = objective.slopes(points, objective.precision(), span)[..., 0]
            for output, residuals in enumerate(slopes.astype(np.float32)):
                np.add.at(sums[output], patches.of_cell[span], residuals)
                np.add.at(squares[output], patches.of_cell[span], residuals**2)
        clusters = np.zeros(n_outputs, bool)
        for total, own in zip(patches.totals(sums.T), patches.totals(squares.T), strict=True):
            between_cells = (total**2 - own).sum(axis=0, dtype=np.float64)
            variance = 2 * (own**2).sum(axis=0, dtype=np.float64)
            clusters |= between_cells > np.sqrt(self._price * variance)
        return clusters

    def shortfall(self, problem: Problem, features: np.ndarray, asked: np.ndarray) -> np.ndarray:
        """The evidence that fetched `features` lack: above 0 if they are merely smooth.

        Only those in the `asked` outputs are tested.
        """
        store, labels, lacking = problem.store, problem.response.labels, np.zeros(len(features))
        outputs, genes = np.divmod(features, store.matrix.shape[1])
        for output in np.unique(outputs[asked[outputs]]):
            members = labels > 0 if len(asked) == 1 else labels == output
            known = self._lacking.setdefault(np.packbits(members).tobytes(), {})
            own = genes[outputs == output].tolist()
            if new := [gene for gene in own if gene not in known]:
                evidence, inflation = self.weigh(store, members, np.array(new), problem.covariates)
                short = (self._price - evidence) * (inflation > _SMOOTH)
                known.update(zip(new, short, strict=True))
            lacking[outputs == output] = [known[gene] for gene in own]
        return lacking

    def weigh(
        self, store: ColumnStore, members: np.ndarray, genes: np.ndarray, covariates: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each gene's χ² for differing in the `members`, and how much its smoothness inflates it.

        The gene is regressed on the label at each scale, and the scales are weighted by how little
        else it varies there: generalised least squares. A marker differs at every scale, and a
        smooth gene only at those where it varies anyway.
        """
        patches, freedom = self._patches, self._patches.degrees_of_freedom[:, None]
        counts = np.bincount(patches.of_cell[members], minlength=len(patches.sizes[0]))
        label = patches.squares_by_scale(counts, members.sum().item())[:, None].clip(_ROUNDING)
        squares, slopes = self._describe(store, genes, covariates)
        raw = self._products(store, members, counts, np.append(covariates, store.number[genes]))
        products = raw[:, len(covariates) :] - raw[:, : len(covariates)] @ slopes
        rest = (squares - products**2 / label) / (freedom - 1).clip(1)
        variance = np.maximum.accumulate(rest.clip(_ROUNDING), axis=0)
        inflation = (variance * label).sum(axis=0) / (variance[0] * label.sum())
        # A gradient runs on from patch to patch, so they are not independent witnesses. Taking
        # the variance from the next scale up allows for that. The coarsest has none above it, and
        # its many patches, such as the pieces of a broken graph, may all lie on one gradient.
        beyond = max(freedom[-1, 0] / _QUARTERS, _QUARTERS) * variance[-1]
        variance = np.vstack([variance[1:], beyond])
        return (products / variance).sum(axis=0) ** 2 / (label / variance).sum(axis=0), inflation

    def _describe(
        self, store: ColumnStore, genes: np.ndarray, covariates: np.ndarray
    ) -> Iterator[np.ndarray]:
        """What `_adjust` finds for the genes, as two tables. All groups share the work."""
        unknown = [gene for gene in genes.tolist() if gene not in self._known]
        size = max(LANES, len(covariates))
        for first in range(0, len(unknown), size):
            batch = unknown[first : first + size]
            squares, slopes = self._adjust(store, store.number[batch], covariates)
            self._known.update(zip(batch, zip(squares.T, slopes.T, strict=True), strict=True))
        return map(np.column_stack, zip(*(self._known[g] for g in genes.tolist()), strict=True))

    def _adjust(
        self, store: ColumnStore, columns: np.ndarray, covariates: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The sums of squares by scale that the covariates leave, and the slopes on those.

        All are standardised. The slopes come from within the finest patches, where nothing overlaps
        by chance.
        """
        patches, both, q = self._patches, np.append(covariates, columns), len(covariates)
        sums = np.zeros((len(patches.sizes[0]), len(both)), np.float32)
        gram = np.zeros((len(both), len(both)))
        # Each stretch of rows costs a table of all patches, so there are few.
        for span in store.spans(min(len(_spans(store)), LANES)):
            rows = np.arange(span.start, span.stop)
            values = store.dense(both, rows, store.mean[both], store.sd[both])
            sums += patches.add(values.T, span)
            gram += values @ values.T
        within = gram[:q] - (sums[:, :q].T / patches.sizes[0]) @ sums
        # The ridge silences a covariate that does not vary within patches, such as the slide.
        slopes = np.linalg.solve(within[:, :q] + _RIDGE * store.n_rows * np.eye(q), within[:, q:])
        less = np.vstack([-slopes, np.eye(len(columns))]).astype(np.float32)
        return patches.squares_by_scale(sums @ less, (less.T @ gram @ less).diagonal()), slopes

    def _products(
        self, store: ColumnStore, members: np.ndarray, counts: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """Of the label's part at each scale with the standardised columns: scales × columns."""
        patches = self._patches
        totals = zip(patches.totals(counts), patches.sizes, strict=True)
        shares = [total / size for total, size in totals]
        products = np.zeros((len(shares) // LANES + 1, len(columns), LANES))
        for span in _spans(store):
            lanes = aligned_zeros((len(products), span.stop - span.start, LANES), np.float64)
            lanes[0, :, 0] = members[span]
            for level, values in enumerate(patches.spread(shares, span), 1):
                lanes[level // LANES, :, level % LANES] = values
            for right, out in zip(lanes, products, strict=True):
                store.transpose_dot(columns, span, right, out)
        # Every level has the same sum, so the differences need no centring.
        return -np.diff(np.hstack(list(products)).T[: len(shares) + 1], axis=0) / store.sd[columns]


def _is_at_bound(step: Step) -> bool:
    index = step.objective.shared_index
    low, high = (bound[index, 0] for bound in step.objective.bounds())
    return bool(low < high and not low < step.point[index] < high)


def _spans(store: ColumnStore) -> list[slice]:
    return store.spans(-(-store.n_rows // _SPAN_ROWS))
