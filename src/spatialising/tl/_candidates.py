"""From the marker test to the groups to fit, for a selection and for its resamples alike."""

from dataclasses import replace

from spatialising._adata import Comparison
from spatialising.model._markers.result import MarkerTest
from spatialising.model._select.problems import Groups
from spatialising.model._select.settings import Settings


def to_test(comparisons: list[Comparison], multiclass: str) -> list[Comparison]:
    """A joint model needs the candidates of every group, also of those that are not reported."""
    return [
        c._replace(tested=c.cells.groups) if _is_joint(c, multiclass) else c for c in comparisons
    ]


def settings_for(comparison: Comparison, settings: Settings) -> Settings:
    """Neighbours always share a condition, so there they would explain all and mean nothing."""
    return replace(settings, max_beta=0.0) if comparison.is_between_samples else settings


def groups_to_fit(
    comparison: Comparison, test: MarkerTest, settings: Settings, multiclass: str
) -> Groups:
    """The tested groups with their candidates. Of just two, the first is fitted for both."""
    n_groups = len(comparison.cells.groups)
    rows, sides = slice(1 if n_groups == 2 else None), settings.sides(test, n_groups)
    sides = None if sides is None else sides[rows]
    return Groups(
        comparison.cells.codes, list(test.groups[rows]), sides, _is_joint(comparison, multiclass)
    )


def _is_joint(comparison: Comparison, multiclass: str) -> bool:
    return multiclass == "potts" and len(comparison.cells.groups) > 2
