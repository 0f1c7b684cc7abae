"""The expected Hessian of an objective: exact, or cheaply from a sample of rows."""

from collections.abc import Sequence

import numpy as np

from spatialising._threads import parallel_stream

from .losses import Curvature
from .objective import Objective

_CHUNK_VALUES = 2**19

Design = Sequence[tuple[np.ndarray, np.ndarray]]


def hessian(objective: Objective, predictors: np.ndarray, n_samples: float = np.inf) -> np.ndarray:
    """The Hessian of the mean loss, from about `n_samples` rows chosen for their curvature."""
    response, n = objective.problem.response, predictors.shape[1]
    rows, boost, missed = np.arange(n), np.ones(n), 0.0
    if n_samples < n:
        importance = response.curvature(predictors).trace().astype(np.float64) + 1e-30
        missed = importance.sum() / n_samples
        chance = np.minimum(importance / missed, 1)
        rows = np.flatnonzero(np.diff(np.cumsum(chance).astype(np.int64), prepend=0))
        boost = 1 / chance

    def part(chunk: np.ndarray) -> np.ndarray:
        curvature = response.curvature(predictors[:, chunk], chunk)
        return _gram(list(objective.design(chunk)), curvature, boost[chunk], objective.size)

    total = np.zeros((objective.size, objective.size), np.float32)
    for matrix in parallel_stream(part, chunks(objective, rows)):
        total += matrix
    if missed:  # chance correlations in the sample would make some directions look flat
        total.flat[:: objective.size + 1] *= 1 + objective.size / (2 * n_samples)
    # A rare column may have no entry in the sample, so credit each with part of one.
    total.flat[:: objective.size + 1] += 0.25 * missed / objective.variance / response.n_outputs
    return total / np.float32(n)


def chunks(objective: Objective, rows: np.ndarray) -> list[np.ndarray]:
    """`rows`, cut so that the dense design of each piece is small."""
    size = max(_CHUNK_VALUES // objective.size, 512)
    return np.array_split(rows, -(-len(rows) // size))


def chain(design: Design, slopes: np.ndarray, size: int) -> np.ndarray:
    """Each row's derivative in the parameters, from its `slopes` in the outputs."""
    if len(design) == 1:
        return design[0][1] * slopes[0].astype(np.float32)
    result = np.zeros((size, slopes.shape[1]), np.float32)
    for (parameters, columns), slope in zip(design, slopes.astype(np.float32), strict=True):
        result[parameters] += columns * slope
    return result


def _gram(design: Design, curvature: Curvature, weights: np.ndarray, size: int) -> np.ndarray:
    """Σ weight · (design)ᵀ curvature (design) over the rows."""
    roots = np.sqrt(curvature.diagonal * weights).astype(np.float32)
    scaled = (columns * root for (_, columns), root in zip(design, roots, strict=True))
    blocks = [columns @ columns.T for columns in scaled]
    if len(design) == 1:
        return blocks[0]
    result = np.zeros((size, size), np.float32)
    for (parameters, _), block in zip(design, blocks, strict=True):
        result[np.ix_(parameters, parameters)] += block
    for sign, vector in curvature.outer:
        columns = chain(design, vector * np.sqrt(weights), size)
        result += sign * (columns @ columns.T)
    return result
