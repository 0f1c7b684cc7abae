"""The call of the marker test, which `rank_genes_groups` and `ising_select` share."""

import numpy as np

from spatialising._adata import Comparison, Expression
from spatialising._adata.read.samples import Samples
from spatialising.model._markers.pooled import describe
from spatialising.model._markers.result import MarkerTest
from spatialising.model._markers.samples import sample_scores
from spatialising.model._markers.spatial import spatial_scores


def compare_all(comparisons: list[Comparison], expression: Expression) -> list[MarkerTest]:
    """Test every comparison: across samples in one pass in all, or else in one pass for each."""
    samples = comparisons[0].samples
    if samples is None:
        return [_within_slides(comparison, expression) for comparison in comparisons]
    return _across_samples(comparisons, samples, expression)


def _within_slides(comparison: Comparison, expression: Expression) -> MarkerTest:
    assert comparison.places is not None
    codes, tested = comparison.cells.codes, comparison.codes
    add_up = expression.take(comparison.subset).sums
    scores, sums = spatial_scores(add_up, codes, tested, *comparison.places, comparison.design)
    scores[np.isin(comparison.tested, list(comparison.untestable))] = 0
    return MarkerTest.of(scores, sums, codes, tested)


def _across_samples(
    comparisons: list[Comparison], samples: Samples, expression: Expression
) -> list[MarkerTest]:
    sums = expression.sums([samples.labels.codes], samples.classes)
    tested = {group for comparison in comparisons for group in comparison.tested}
    are_shares = not expression.matrix.survey.has_negatives
    scores = {
        group: sample_scores(totals, samples.replicates(group), are_shares=are_shares)
        for group, totals in samples.totals(sums)
        if group in tested
    }
    return [
        describe(
            np.where(sums.squares > 0, [scores[group] for group in comparison.tested], 0),
            sums,
            comparison.cells.codes,
            comparison.codes,
            n_parts=len(samples.names),
        )
        for comparison in comparisons
    ]
