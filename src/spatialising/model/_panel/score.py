"""How well some genes tell the groups apart on cells that a classifier has not seen."""

import numpy as np
from scipy import sparse

from spatialising._tissue.blocks import halve

_MOST_SLIDES = 8  # to hold out one at a time


def slide_folds(slides: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Number the cells by the fold that holds them out: their slide, or a quarter of many."""
    return slides if slides.max() < _MOST_SLIDES else quarters(slides, codes, rng)


def quarters(blocks: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Deal whole blocks to four folds, so that each gets its share of every group."""
    first = halve(blocks, codes, rng)
    folds = 2 * first.astype(np.intp)
    for side in filter(np.any, (first, ~first)):
        folds[side] += halve(blocks[side], codes[side], rng)
    return np.unique(folds, return_inverse=True)[1]


def confusion(
    train: np.ndarray,
    train_codes: np.ndarray,
    test: sparse.csc_array,
    test_codes: np.ndarray,
    n_groups: int,
) -> np.ndarray:
    """Count the test cells by true group (rows) and by a class-balanced logistic prediction."""
    from sklearn.linear_model import LogisticRegression

    mean, sd = train.mean(axis=0), train.std(axis=0)
    sd[np.ptp(train, axis=0) == 0] = np.inf
    model = LogisticRegression(class_weight="balanced", max_iter=5000)
    model.fit((train - mean) / sd, train_codes)
    coef = (model.coef_ / sd).T  # in the units of the genes, so that `test` can stay sparse
    scores = test @ coef + (model.intercept_ - mean @ coef)
    best = scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(np.intp)
    counts = np.bincount(test_codes * n_groups + model.classes_[best], minlength=n_groups**2)
    return counts.reshape(n_groups, n_groups)


def f1_scores(counts: np.ndarray) -> np.ndarray:
    """Each group's F1 from confusion matrices in the last two axes; NaN for an absent group."""
    true, predicted = counts.sum(axis=-1), counts.sum(axis=-2)
    return 2 * counts.diagonal(axis1=-2, axis2=-1) / np.where(true > 0, true + predicted, np.nan)


def recalls(counts: np.ndarray) -> np.ndarray:
    """The share of each group that was recognised, likewise."""
    true = counts.sum(axis=-1)
    return counts.diagonal(axis1=-2, axis2=-1) / np.where(true > 0, true, np.nan)
