"""BIC and EBIC along a path, and when to stop looking.

Where `max_beta` holds the coupling back, the fit leaves some smoothness of the labels unexplained.
Any smooth gene can take up a share of that, and its gain grows with N while BIC's price does not.
So two rules apply there, and only there: see `_prices`.
"""

from collections.abc import Sequence

import numpy as np

from spatialising._solver.newton import Solution
from spatialising._solver.objective import Objective
from spatialising._solver.path import GRID_RATIO
from spatialising._solver.steps import Step

from ._refit import refit_supports

CRITERIA = ("bic", "ebic")
_LOOSENING = 0.02
_CLEAR_TURN = 40  # genes' worth above the best, times the steps since


class Criterion:
    """The judge of one path. Steps with more than `max_genes` genes score infinity."""

    def __init__(self, name: str, n_cells: int, n_genes: int, max_genes: int | None = None) -> None:
        self._name, self._n_cells, self._max_genes = name, n_cells, max_genes
        log_genes = np.log(max(n_genes, 1))
        self._price = np.log(n_cells) + (log_genes if name == "ebic" else 0)
        self._beyond_chance = np.log(n_cells) + 2 * log_genes

    def begin(self, null: Step) -> None:
        # The dispersion is fixed without genes: one that moves along the path lets in decoys.
        self._null, response = null, null.objective.problem.response
        self._dispersion = response.dispersion(null.objective.predictors(null.point))

    def deviance(self, loss: Sequence[float] | np.ndarray | float) -> np.ndarray:
        return 2 * self._n_cells * np.asarray(loss) / self._dispersion

    def loss(self, objective: Objective, solution: Solution) -> np.ndarray:
        if self._name == "ebic" and solution.points[objective.problem.n_free :].any():
            return refit_supports(objective, solution.points).loss
        return solution.loss

    def scores(self, steps: Sequence[Step]) -> np.ndarray:
        entering = np.diff([0] + [len(step.features) for step in steps])
        scores = self.deviance([step.judged_loss for step in steps])
        scores += np.cumsum(entering * self._prices(steps))
        if self._max_genes is not None:
            scores[[_most_genes(step) > self._max_genes for step in steps]] = np.inf
        return scores

    def has_seen_enough(self, steps: Sequence[Step]) -> bool:
        scores, deviance = self.scores(steps), self.deviance([step.loss for step in steps])
        best = int(scores.argmin())
        rise, since = scores[-2:].min() - scores[best], len(steps) - 1 - best
        turned = rise > max(_CLEAR_TURN / max(since, 1), _CLEAR_TURN / 5) * self._price
        separated = deviance[-1] < max(1e-3 * deviance[0], 1)
        exhausted = len(steps) > 4 and deviance[-5] - deviance[-1] < 0.5
        return bool(turned or separated or exhausted)

    def _prices(self, steps: Sequence[Step]) -> np.ndarray:
        """What a gene pays to enter at each step."""
        # A gene must be worth more than a slightly looser bound would be. It serves the border of
        # one group, and each border has two sides.
        share = min(2 / self._null.objective.problem.response.n_outputs, 1)
        prices = self._price + _LOOSENING * share * self.deviance([step.strain for step in steps])
        # The leading genes are too shrunk to pay that, so they enter free if beyond chance.
        for index, step in enumerate(steps):
            shrinkage = step.lambda_ / self._null.lambda_
            if shrinkage < GRID_RATIO - 1e-6:
                break
            gain = self.deviance(self._null.loss - step.loss)
            # Unshrunk, a quadratic loss would fall by gain / (1 − shrinkage²).
            if step.strain and gain > self._beyond_chance * (1 - shrinkage**2):
                prices[index] = 0
        return prices


def _most_genes(step: Step) -> int:
    """In any one output."""
    outputs = step.features // step.objective.problem.store.matrix.shape[1]
    return int(np.bincount(outputs).max(initial=0))
