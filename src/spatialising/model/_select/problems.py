"""The Ising and Potts models, put as the solver's problems."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from spatialising._matrix import ColumnStore, Matrix
from spatialising._solver.losses import Binary, Potts
from spatialising._solver.objective import Problem

from .settings import Settings


class Groups(NamedTuple):
    """Which groups to fit, and which genes each may take."""

    codes: np.ndarray  # each cell's group
    tested: Sequence[int]
    sides: np.ndarray | None = None  # a row for each of `tested`; see `Settings.sides`
    joint: bool = False  # one Potts model, for which all groups must be `tested`


def group_problems(
    matrix: Matrix, groups: Groups, graph: sparse.csr_array, settings: Settings, covariates: Any
) -> list[Problem]:
    """Problems whose outputs are the tested groups, in their order."""
    (codes, tested, sides, joint), store = groups, ColumnStore(matrix)
    model = graph, float(settings.robustness), beta_bounds(settings.max_beta), covariates
    if joint:
        return [potts_problem(store, codes, *model, sides=sides)]
    labels = [np.where(codes == code, np.int8(1), np.int8(-1)) for code in tested]
    return ising_problems(store, labels, *model, sides=None if sides is None else list(sides))


def ising_problems(
    store: ColumnStore,
    labels: Sequence[np.ndarray],
    graph: sparse.csr_array,
    robustness: float,
    beta_bounds: tuple[float, float],
    covariates: Any = None,
    fit_intercept: bool = True,
    sides: Sequence[np.ndarray | None] | None = None,
) -> list[Problem]:
    """One problem for each vector of ±1 labels, with its neighbour sum as the shared column.

    `sides` holds each problem's: see `Problem`.
    """
    adjusters, ones = _add_covariates(store, covariates), np.ones(store.n_rows, np.float32)
    return [
        Problem(
            store,
            Binary(y.astype(np.int8), ones, robustness),
            store.add((graph @ y)[:, None]),
            beta_bounds,
            adjusters,
            fit_intercept,
            own_sides,
        )
        for y, own_sides in zip(
            labels, [None] * len(labels) if sides is None else sides, strict=True
        )
    ]


def potts_problem(
    store: ColumnStore,
    codes: np.ndarray,
    graph: sparse.csr_array,
    robustness: float,
    beta_bounds: tuple[float, float],
    covariates: Any = None,
    sides: np.ndarray | None = None,
) -> Problem:
    """The joint problem for labels 0 … K − 1. Each class's shared column counts its neighbours.

    `sides` is classes × genes, or flat: see `Problem`.
    """
    n, n_classes = len(codes), int(codes.max()) + 1
    members = sparse.csr_array((np.ones(n), codes, np.arange(n + 1)), shape=(n, n_classes))
    response = Potts(codes.astype(np.int32), np.ones(n, np.float32), n_classes, robustness)
    shared = store.add(graph @ members)
    adjusters, flat = _add_covariates(store, covariates), None if sides is None else sides.ravel()
    return Problem(store, response, shared, beta_bounds, adjusters, sides=flat)


def beta_bounds(max_beta: float | None) -> tuple[float, float]:
    return (-np.inf, np.inf) if max_beta is None else (-max_beta, max_beta)


def gene_weights(matrix: Matrix, given: np.ndarray | None = None) -> np.ndarray:
    """What multiplies λ for each gene: infinity for a constant one, which is never selected."""
    default = matrix.moments.weight
    return np.where(default > 0, default if given is None else given, np.inf)


def _add_covariates(store: ColumnStore, covariates: Any) -> np.ndarray:
    return np.empty(0, np.intp) if covariates is None else store.add(covariates)
