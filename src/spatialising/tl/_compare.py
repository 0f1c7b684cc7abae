"""The call of the marker test, which `rank_genes_groups` and `ising_select` share."""

from dataclasses import replace
from typing import Any

import numpy as np

from spatialising._adata import Comparison, Expression
from spatialising._adata.read.samples import Samples
from spatialising._matrix import Sums
from spatialising.model._markers.result import MarkerTest
from spatialising.model._markers.samples import Totals, sample_scores
from spatialising.model._markers.spatial import spatial_scores

_USUAL_FDR = 0.05


def compare_all(comparisons: list[Comparison], expression: Expression) -> list[MarkerTest]:
    """Test every comparison: across samples in one pass in all, or else in one pass for each."""
    samples = comparisons[0].samples
    if samples is None:
        return [_within_slides(comparison, expression) for comparison in comparisons]
    sums = expression.sums([samples.labels.codes], samples.classes)
    tested = {group for comparison in comparisons for group in comparison.tested}
    scores = _across_samples(samples, tested, sums, not expression.matrix.survey.has_negatives)
    return [_describe(comparison, samples, scores, sums) for comparison in comparisons]


def notes_of(comparison: Comparison, test: MarkerTest) -> dict[str, str]:
    """Why a group has no genes, where it is the design and not the expression."""
    if (samples := comparison.samples) is None:
        return comparison.untestable
    passes = dict(zip(comparison.tested, map(np.any, test.pvals_adj <= _USUAL_FDR), strict=True))
    empty = {
        group: f"No gene passes, but all are still ranked. {samples.too_few_note(group)}"
        for group in passes
        if not passes[group]
    }
    return empty | comparison.untestable


def _within_slides(comparison: Comparison, expression: Expression) -> MarkerTest:
    assert comparison.places is not None
    codes, tested = comparison.cells.codes, comparison.codes
    add_up = expression.take(comparison.subset).sums
    scores, sums = spatial_scores(add_up, codes, tested, *comparison.places, comparison.design)
    scores[np.isin(comparison.tested, list(comparison.untestable))] = 0
    return MarkerTest.of(scores, sums, codes, tested)


def _across_samples(
    samples: Samples, tested: set[str], sums: Sums, are_shares: bool
) -> dict[str, np.ndarray]:
    scores = {}
    sides = zip(samples.sides(sums.shares), samples.sides(sums.squared_shares), strict=True)
    for (group, n), parts in zip(samples.n_obs.items(), sides, strict=True):
        if group in tested:
            totals = Totals(n[..., None], *parts)
            found = sample_scores(totals, samples.replicates(group), are_shares=are_shares)
            scores[group] = np.where(sums.squares > 0, found, 0)
    return scores


def _describe(
    comparison: Comparison, samples: Samples, scores: dict[str, np.ndarray], sums: Sums
) -> MarkerTest:
    """Add the fold changes and fractions, which pool the comparison's cells as scanpy's do."""
    codes = comparison.cells.codes
    is_compared = np.bincount(codes)[:, None] > 0
    pooled: dict[str, Any] = {
        name: is_compared * samples.by_group(getattr(sums, name)).sum(axis=1)[: len(is_compared)]
        for name in ("shares", "values", "detected")
    }
    own = np.array([scores[group] for group in comparison.tested])
    return MarkerTest.of(own, replace(sums, **pooled), codes, comparison.codes)
