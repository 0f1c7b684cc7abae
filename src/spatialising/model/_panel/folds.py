"""Folds for cross-validation. Each function numbers the cells by the fold that holds them out."""

import numpy as np

from spatialising._tissue.blocks import halve

N_FOLDS = 4  # a quarter is held out: enough to score rare groups, and most is left to train on
_MOST_LEFT_OUT_SINGLY = 8  # samples; one fold for each of more would cost too many fits


def sample_folds(samples: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each sample is a fold, unless there are many."""
    is_few = samples.max() < _MOST_LEFT_OUT_SINGLY
    return samples if is_few else grouped_folds(samples, codes, rng)


def grouped_folds(units: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Deal whole `units` to four folds, so that each gets its share of every group."""
    first = halve(units, codes, rng)
    folds = 2 * first.astype(np.intp)
    for side in filter(np.any, (first, ~first)):
        folds[side] += halve(units[side], codes[side], rng)
    return np.unique(folds, return_inverse=True)[1]


def stratified_folds(order: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shuffle the cells in `order`, and deal each group's to the folds in turn."""
    shuffled, folds = rng.permutation(order), np.empty_like(order)
    folds[shuffled[np.argsort(codes[shuffled], kind="stable")]] = np.arange(len(order)) % N_FOLDS
    return folds
