"""Labels for one tissue, learned from another or from its own labelled cells.

A linear classifier sees each cell's expression and that of ever wider surroundings. Its scores are
corrected for each slide's batch effect, and become the field of a Potts model. How much the
surroundings and the neighbours count, and how sure to be, is learned from the source.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .classifier import class_means, cross_validate
from .potts import coupling_of, fit_weights, mean_field, one_hot, softmax, votes_of

_WALKS = (2, 6, 24)  # further steps of a random walk: each doubles the radius of the surroundings
_SURROUNDINGS = 0.7  # their weight beside the cell's own expression, where labels are smooth
_LEAST_VARIANCE = 1e-3  # within a class, where a gene is a copy of the label
# The classifier has seen the neighbours' expression, so their inferred labels are not all news.
_INFERRED_VOTE = 1 / 3
# A slide differs from the source by its batch and by its mix of classes. The mix is taken this far
# from the source's towards the predicted one: the rest keeps one class from swallowing the slide.
_OWN_MIX, _MIX_ROUNDS = 0.9, 12
_FEW_CELLS = 30  # a slide's mean is shrunk towards the object's, as if by this many more cells
_USUAL_SURENESS = 0.6  # the factor on the mean field's log odds, where no source can show it
_CERTAIN = 1e4  # the score of a label that was given


@dataclass(frozen=True)
class Tissue:
    """Every array has a row for each cell."""

    embedding: np.ndarray
    codes: np.ndarray  # −1 for a cell without a label
    slides: np.ndarray
    graph: sparse.csr_array | None  # scaled; None for dissociated cells

    def smooth(self, values: np.ndarray, n_steps: int) -> np.ndarray:
        for _ in range(n_steps):
            values = self._walk @ values
        return values

    def slide_means(
        self, values: np.ndarray, cells: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Slides × columns, of `values` that belong to `cells`."""
        members = self._members[:, cells]
        totals = members @ values + _FEW_CELLS * values.mean(axis=0)
        return totals / (members.sum(axis=1)[:, None] + _FEW_CELLS)

    @cached_property
    def _walk(self) -> sparse.csr_array:
        assert self.graph is not None
        stay = sparse.eye_array(len(self.codes), dtype=np.float32) * self.graph.data.max()
        steps = self.graph + stay
        return sparse.diags_array(1 / steps.sum(axis=1)).tocsr() @ steps

    @cached_property
    def _members(self) -> sparse.csc_array:
        n = len(self.slides)
        return sparse.csc_array((np.ones(n, np.float32), self.slides, np.arange(n + 1)))


class Predicted(NamedTuple):
    """The result of `predict`."""

    probabilities: np.ndarray
    """Cells × classes."""
    beta: float
    """The coupling of the labels, beyond what the classifier explains."""
    accuracy: float
    """On parts of the source that were held out."""


def predict(source: Tissue, order: np.ndarray, target: Tissue) -> Predicted:
    """Label `target`, which may be `source`. `order` runs through the source region by region."""
    assert target.graph is not None
    order = order[source.codes[order] >= 0]
    codes = source.codes[order]
    features, units = _features(source, order)
    model, held_out = cross_validate(features, codes)
    (temper,) = fit_weights([held_out], codes)

    weights = np.split(model.weights, len(units))
    scores = _scores(target, [part * unit for part, unit in zip(weights, units, strict=True)])
    expected = class_means(features, codes) @ model.weights
    scores = temper * _without_batches(target, scores, model.intercepts, expected, codes)

    n_classes = scores.shape[1]
    if source.graph is None:  # then only the target can tell how its labels cluster
        coupling = inferred = coupling_of(scores.argmax(axis=1), target.graph, n_classes)
        sureness = _USUAL_SURENESS
    else:
        votes = votes_of(source.codes, source.graph, n_classes)[order]
        coupling = fit_weights([held_out, votes], codes)[1]
        inferred = _INFERRED_VOTE * coupling
        held_out = mean_field(temper * held_out, source.graph[order][:, order], inferred)
        (sureness,) = fit_weights([held_out], codes)  # the mean field is too sure of itself
    if source is target:
        scores += (coupling - inferred) * votes_of(target.codes, target.graph, n_classes)
        scores += _CERTAIN * one_hot(target.codes, n_classes)
    probabilities = softmax(sureness * mean_field(scores, target.graph, inferred))
    return Predicted(probabilities, coupling / 2, float((held_out.argmax(axis=1) == codes).mean()))


def _features(source: Tissue, cells: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """The labelled `cells`' own and smoothed components, and the factor on each of those parts."""
    codes, parts = source.codes[cells], [source.embedding[cells]]
    variances = (parts[0] - class_means(parts[0], codes)[codes]).var(axis=0)
    units = [float(max(np.median(variances), _LEAST_VARIANCE)) ** -0.5]
    if source.graph is not None:
        smoothed = source.embedding
        for n_steps in _WALKS:
            smoothed = source.smooth(smoothed, n_steps)
            parts.append(smoothed[cells])
        units += [units[0] * _SURROUNDINGS * _smoothness(source, cells) ** 2] * len(_WALKS)
    features = np.hstack([part * unit for part, unit in zip(parts, units, strict=True)])
    residuals = features - class_means(features, codes)[codes]
    return features - source.slide_means(residuals, cells)[source.slides[cells]], units


def _smoothness(source: Tissue, cells: np.ndarray) -> float:
    """Cohen's κ of neighbours' labels, averaged over the classes: 0 if intermixed, 1 if apart."""
    assert source.graph is not None
    members = one_hot(source.codes, source.codes.max() + 1)
    pairs, shares = members.T @ (source.graph @ members), members[cells].mean(axis=0)
    alike = pairs.diagonal() / np.maximum(pairs.sum(axis=1), 1)
    return float(((alike - shares) / (1 - shares)).clip(0).mean())


def _scores(target: Tissue, weights: list[np.ndarray]) -> np.ndarray:
    """The features times their weights. Smoothing is linear, and cheaper on scores."""
    scores = target.embedding @ weights[-1]
    for part, n_steps in reversed(list(zip(weights[:-1], _WALKS, strict=False))):
        scores = target.smooth(scores, n_steps) + target.embedding @ part
    return scores


def _without_batches(
    target: Tissue,
    scores: np.ndarray,
    intercepts: np.ndarray,
    expected: np.ndarray,
    source_codes: np.ndarray,
) -> np.ndarray:
    """Shift each slide's scores to the mean that its mix of classes should have.

    `expected` has a row for each class: the mean scores of its cells in the source.
    """
    source_mix = np.bincount(source_codes).astype(np.float32) / len(source_codes)
    means, known = target.slide_means(scores), np.flatnonzero(target.codes >= 0)
    # Labels that were given show a slide's batch effect directly.
    n_known = np.bincount(target.slides[known], minlength=len(means))[:, None].astype(np.float32)
    is_shown, shown = n_known / (n_known + _FEW_CELLS), 0 * means
    if len(known):
        shown = target.slide_means(scores[known] - expected[target.codes[known]], known)

    mix = source_mix
    for _ in range(_MIX_ROUNDS + 1):
        batches = is_shown * shown + (1 - is_shown) * (means - mix @ expected)
        corrected = scores + (intercepts - batches)[target.slides]
        mix = source_mix + _OWN_MIX * (target.slide_means(softmax(corrected)) - source_mix)
    return corrected
