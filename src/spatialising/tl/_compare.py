"""The call of the marker test, which `rank_genes_groups` and `ising_select` share."""

from spatialising._adata import Comparison, Expression
from spatialising.model._markers.result import MarkerTest
from spatialising.model._markers.spatial import spatial_scores


def compare(comparison: Comparison, expression: Expression) -> MarkerTest:
    """Test the comparison's groups, in one pass over its cells."""
    codes, tested = comparison.cells.codes, comparison.codes
    add_up = expression.take(comparison.subset).sums
    scores, sums = spatial_scores(add_up, codes, tested, *comparison.places, comparison.design)
    return MarkerTest.of(scores, sums, codes, tested)
