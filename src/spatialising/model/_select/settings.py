"""How to select: the one form of the settings, from the user's call to the stored result."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from spatialising.model._checks import as_count, as_lambdas, as_number, as_robustness
from spatialising.model._markers.result import MarkerTest

CRITERIA = ("bic", "ebic")


@dataclass(frozen=True)
class Settings:
    """See `sp.tl.ising_select`. The defaults are the papers' estimator. Bad values are refused."""

    robustness: float = 0.0
    criterion: str = "bic"
    lambdas: Any = None
    max_beta: float | None = None
    max_genes: int | None = None
    min_gain: float = 0.0
    only_positive: bool = False
    drop_smooth: bool = False
    fdr: float = 0.05
    tol: float = 1e-3

    def __post_init__(self) -> None:
        as_robustness(self.robustness)
        as_lambdas(self.lambdas)
        as_number(self.tol, "tol", 1e-12, 1)
        as_number(self.min_gain, "min_gain", 0, 1)
        if not as_number(self.fdr, "fdr", 0, 1):
            raise ValueError("fdr must be above 0, or no gene could pass. Try 0.05.")
        if self.criterion not in CRITERIA:
            raise ValueError(f"criterion must be 'bic' or 'ebic', not {self.criterion!r}.")
        if isinstance(self.max_beta, float) and self.max_beta == np.inf:
            raise ValueError("max_beta must be finite. None lifts the bound.")
        if self.max_beta is not None:
            as_number(self.max_beta, "max_beta", 0)
        if self.max_genes is not None:
            as_count(self.max_genes, "max_genes")
        for name in ("only_positive", "drop_smooth"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise ValueError(f"{name} must be True or False, not {getattr(self, name)!r}.")

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> Self:
        """Those among the `params` of a stored selection."""
        return cls(**{f.name: params[f.name] for f in fields(cls) if f.name in params})

    def sides(self, test: MarkerTest, n_groups: int) -> np.ndarray | None:
        """For each tested group and gene: the sign that its coefficient may take, or 0 for none.

        None leaves every gene free. Between just two groups, a lower gene marks the other one.
        """
        if not (self.drop_smooth or self.only_positive):
            return None
        sides = np.sign(test.mean_differences).astype(np.int8)
        if self.only_positive and n_groups > 2:
            sides = sides.clip(0)
        if self.drop_smooth:
            sides *= (test.pvals_adj <= self.fdr) & (sides * test.scores > 0)
        return sides
