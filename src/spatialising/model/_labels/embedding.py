"""Principal components that two objects share, whatever their depth, platform or scale."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg, sparse

from spatialising._matrix import Matrix, Scale

_N_GENES, _N_COMPONENTS = 1000, 50  # with 30 components, rare cell types are missed
_SAMPLED_CELLS = 4000  # of each object, for its genes' moments and for the components


@dataclass(frozen=True)
class LogExpression:
    """Some columns of X as log1p of normalised counts, whichever way they are stored."""

    matrix: Matrix
    columns: np.ndarray
    scale: Scale
    sampled: np.ndarray  # rows, ascending
    unit: float = 1.0  # the share that stands for one count

    @classmethod
    def of(cls, matrix: Matrix, columns: np.ndarray, scale: Scale, order: np.ndarray) -> Self:
        """The first rows in `order` stand for all."""
        return cls(matrix, columns, scale, np.sort(order[:_SAMPLED_CELLS]))

    def sample(self) -> tuple[Self, sparse.csc_array]:
        """The same with its unit set, and the values of the sampled rows."""
        stored = self.matrix.take_rows(self.sampled).read(self.columns)
        stored.eliminate_zeros()
        shares = self._shares(stored.data, self.sampled[stored.indices])
        # Most detected genes have one count, so this undoes any choice of `target_sum`.
        scaled = replace(self, unit=float(np.median(shares)) if len(shares) else 1.0)
        return scaled, scaled._logarithms(stored, self.sampled)

    def times(self, weights: np.ndarray) -> np.ndarray:
        """The product with `weights`, which has a row for each column, in one pass."""
        order, rows = np.argsort(self.columns), np.arange(self.matrix.shape[0])
        weights = weights[order].astype(self.matrix.dtype)
        product = np.zeros((len(rows), weights.shape[1]), weights.dtype)
        for top, columns, piece in self.matrix.pieces(self.columns[order]):
            band = slice(top, top + piece.shape[0])
            product[band] += self._logarithms(piece, rows[band]) @ weights[columns]
        return product

    def _shares(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if self.scale.kind == "counts":
            return values / np.maximum(self.matrix.survey.totals, 1).astype(values.dtype)[rows]
        if self.scale.kind == "logarithms":
            return np.expm1(values * float(np.log(self.scale.log_base)))
        return values

    def _logarithms(self, stored: sparse.csc_array, rows: np.ndarray) -> sparse.csc_array:
        if self.matrix.survey.has_negatives:  # scaled values or residuals cannot be undone
            return stored
        values = np.log1p(self._shares(stored.data, rows[stored.indices]) / self.unit)
        return sparse.csc_array((values, stored.indices, stored.indptr), stored.shape)


def embed(objects: Sequence[LogExpression]) -> tuple[list[np.ndarray], np.ndarray]:
    """Each object's cells by components, and which of the columns were used.

    Genes are standardised within each object, which removes most of what platforms and depth do.
    The components come from all objects: those of the source alone would fit its noise, and shrink
    the target towards the centre.
    """
    objects, samples = zip(*(each.sample() for each in objects), strict=True)
    spreads = np.array([_mean_deviation(sample) for sample in samples])
    varying = np.flatnonzero(spreads.all(axis=0))
    if len(varying) == 0:
        raise ValueError("No shared gene varies among the cells. Check X, layer and genes.")
    used = varying[np.argsort(-spreads[0, varying], kind="stable")[:_N_GENES]]

    correlation, moments = np.zeros((len(used), len(used)), np.float32), []
    for sample in samples:
        values = sample[:, used].toarray()
        values -= (mean := values.mean(axis=0, dtype=np.float64))
        values /= (sd := np.sqrt(np.einsum("ij,ij->j", values, values) / len(values)))
        correlation += values.T @ values / len(values)
        moments.append((mean, sd))
    largest = max(len(used) - _N_COMPONENTS, 0), len(used) - 1
    axes = linalg.eigh(correlation, subset_by_index=largest)[1]

    embeddings = []
    for each, (mean, sd) in zip(objects, moments, strict=True):
        product = replace(each, columns=each.columns[used]).times(axes / sd[:, None])
        product -= mean / sd @ axes
        embeddings.append(product.astype(np.float32, copy=False))
    return embeddings, used


def _mean_deviation(values: sparse.csc_array) -> np.ndarray:
    """Unlike the variance, it still prefers well-detected genes after `sc.pp.scale`."""
    n, counts = values.shape[0], np.diff(values.indptr)
    mean = values.sum(axis=0, dtype=np.float64) / n
    gaps = abs(values.data - mean.astype(values.dtype).repeat(counts))
    stored = sparse.csc_array((gaps, values.indices, values.indptr), values.shape).sum(axis=0)
    deviation = (stored + (n - counts) * abs(mean)) / n
    return np.where(deviation > 1e-6 * abs(mean), deviation, 0)  # less is rounding
