"""The expected Hessian of an objective: exact, or cheaply from a sample of rows."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from spatialising._runtime.threads import parallel_stream

from .losses import Curvature, Response
from .objective import Objective

_CHUNK_VALUES, _CHUNK_ROWS = 2**18, 2**14
_FEW_PARAMETERS = 12  # for which drawing a sample takes as long as using all rows

Design = Sequence[tuple[np.ndarray, np.ndarray]]


def hessian(objective: Objective, predictors: np.ndarray, n_samples: float = np.inf) -> np.ndarray:
    """The Hessian of the mean loss, from about `n_samples` rows chosen for their curvature."""
    response, n = objective.problem.response, predictors.shape[1]
    if objective.problem.has_many_categories:  # a sample would miss most of them
        return _with_sparse_covariates(objective, predictors)
    if n_samples < n and objective.size > _FEW_PARAMETERS:
        rows, boost, missed = _sample(response, predictors, n_samples)
    else:
        rows, boost, missed = np.arange(n), np.ones(n, np.float32), 0.0

    def part(piece: slice) -> np.ndarray:
        chunk = rows[piece]
        curvature = response.curvature(predictors.take(chunk, axis=1), chunk)
        return _gram(list(objective.design(chunk)), curvature, boost[piece], objective.size)

    total = np.zeros((objective.size, objective.size), np.float32)
    pieces = _pieces(len(rows), min(max(_CHUNK_VALUES // objective.size, 512), _CHUNK_ROWS))
    for matrix in parallel_stream(part, pieces):
        total += matrix
    if missed:  # chance correlations in the sample would make some directions look flat
        total.flat[:: objective.size + 1] *= 1 + objective.size / (2 * n_samples)
        # A rare column may have no entry in the sample, so credit each with part of one.
        total.flat[:: objective.size + 1] += 0.25 * missed / objective.variance / response.n_outputs
    return total / np.float32(n)


def _with_sparse_covariates(objective: Objective, predictors: np.ndarray) -> np.ndarray:
    """The exact Hessian, for which each row costs only its own few covariates."""
    problem, adjusters, n = objective.problem, objective.adjusters(), predictors.shape[1]
    bare = Objective(replace(problem, covariates=problem.covariates[:0]), objective.features)
    others = np.delete(np.arange(objective.size), adjusters[:, 1:])  # the parameters of `bare`
    total = np.zeros((objective.size, objective.size))
    columns = problem.store.to_csr(np.append(0, problem.covariates))
    columns.data /= objective.scale[adjusters[0]][columns.indices]
    for piece in _pieces(n, _CHUNK_ROWS):
        curvature = problem.response.curvature(predictors[:, piece].astype(np.float64), piece)
        own, design = columns[piece], list(bare.design(np.arange(n)[piece]))
        for c, d in product(range(len(adjusters)), repeat=2):
            weighted, (parameters, values) = own.copy(), design[d]
            weighted.data *= curvature.between(c, d).repeat(np.diff(own.indptr)) / n
            pairs = (weighted.T @ own).tocoo()
            total[adjusters[c, pairs.row], adjusters[d, pairs.col]] += pairs.data
            total[np.ix_(adjusters[c], others[parameters[1:]])] += weighted.T @ values[1:].T
    rest, covariates = np.setdiff1d(others, adjusters[:, 0]), adjusters[:, 1:].ravel()
    inner = np.ix_(*[np.arange(len(adjusters), bare.size)] * 2)
    total[rest] = total[:, rest].T
    total[np.ix_(rest, rest)] = hessian(bare, predictors)[inner]
    for side in total, total.T:  # only now are the covariates centred
        side[covariates] -= (
            objective.offset[covariates, None] * side[objective.intercept_of[covariates]]
        )
    return total


def _sample(
    response: Response, predictors: np.ndarray, count: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """Rows, how many each stands for, and the curvature that one stands for."""
    importance = np.empty(predictors.shape[1])
    for piece in _pieces(len(importance), _CHUNK_ROWS):
        importance[piece] = response.curvature(predictors[:, piece], piece).trace() + 1e-30
    each = importance.sum() / count
    drawn = np.floor(np.minimum(importance / each, 1).cumsum())
    rows = np.flatnonzero(np.append(drawn[0] > 0, drawn[1:] > drawn[:-1]))
    return rows, np.maximum(each / importance[rows], 1), each


def _pieces(length: int, size: int) -> list[slice]:
    return [slice(first, first + size) for first in range(0, length, size)]


def _gram(design: Design, curvature: Curvature, weights: np.ndarray, size: int) -> np.ndarray:
    """Σ weight · (design)ᵀ curvature (design) over the rows."""
    roots = np.sqrt(curvature.diagonal * weights).astype(np.float32)
    scaled = (columns * root for (_, columns), root in zip(design, roots, strict=True))
    grams = [columns @ columns.T for columns in scaled]
    if len(design) == 1:
        return grams[0]
    result = np.zeros((size, size), np.float32)
    for (parameters, _), gram in zip(design, grams, strict=True):
        result[np.ix_(parameters, parameters)] += gram
    for sign, vector in curvature.outer:
        columns, factors = np.zeros((size, len(weights)), np.float32), vector * np.sqrt(weights)
        for (parameters, own), factor in zip(design, factors.astype(np.float32), strict=True):
            columns[parameters] += own * factor
        result += sign * (columns @ columns.T)
    return result
