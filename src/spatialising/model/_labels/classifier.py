"""A linear classifier that travels well from one section to another."""

from typing import NamedTuple

import numpy as np

from spatialising._runtime.threads import parallel_map

from .potts import one_hot

# Features come in units of their spread within a class. This much is added to that variance, as
# directions in which the source hardly varies are not so quiet in another section.
_RIDGE = 0.3
_LOGISTIC_C, _TOLERANCE = 0.02, 1e-3  # a weaker penalty follows the source too closely
# Classes count by this power of their size: 1 would be best for accuracy, and 0 for rare classes.
_SIZE_POWER = 0.5
_TRAINING_CELLS, _FEWEST_A_CLASS = 6000, 100  # larger classes are thinned
_N_FOLDS = 3


class Linear(NamedTuple):
    """Log probabilities up to a constant: ``features @ weights + intercepts``."""

    weights: np.ndarray
    intercepts: np.ndarray


def class_means(values: np.ndarray, codes: np.ndarray, n_classes: int = 0) -> np.ndarray:
    """Classes × columns; 0 for an empty class."""
    members = one_hot(codes, n_classes or codes.max() + 1)
    return members.T @ values / np.maximum(members.sum(axis=0), 1)[:, None]


def whitening(residuals: np.ndarray, ridge: float) -> np.ndarray:
    """The matrix that gives rows unit covariance, once `ridge` is added to their variances."""
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    return axes / np.sqrt(variances.clip(0) + ridge)


def cross_validate(features: np.ndarray, codes: np.ndarray) -> tuple[Linear, np.ndarray]:
    """The classifier of all rows, and each row's scores from one that has not seen its fold.

    A fold is a run of each class's rows. Where those go region by region, it is a part of the
    tissue, and yet no class is ever missing from training.
    """
    sizes, rank = np.bincount(codes), np.empty(len(codes), np.intp)
    rank[np.argsort(codes, kind="stable")] = np.arange(len(codes))
    rank -= (sizes.cumsum() - sizes)[codes]
    folds = rank * _N_FOLDS // sizes[codes]
    kept = np.minimum(sizes, max(_TRAINING_CELLS // len(sizes), _FEWEST_A_CLASS))[codes]
    is_sampled = rank * kept % sizes[codes] < kept  # evenly along the class

    def fit_without(fold: int) -> Linear:
        rows = is_sampled & (folds != fold)
        return fit_classifier(features[rows], codes[rows], sizes)

    whole, *partial = parallel_map(fit_without, range(-1, _N_FOLDS))
    held_out = np.empty((len(codes), len(sizes)), np.float32)
    for fold, (weights, intercepts) in enumerate(partial):
        held_out[folds == fold] = features[folds == fold] @ weights + intercepts
    return whole, held_out


def fit_classifier(features: np.ndarray, codes: np.ndarray, sizes: np.ndarray) -> Linear:
    """The mean of linear discriminant analysis and logistic regression.

    The first holds up better in another donor, and the second follows clusters' borders better.
    `sizes` are those of the classes, of which `codes` may be a sample.
    """
    from sklearn.linear_model import LogisticRegression  # slow to import

    means, prior = class_means(features, codes), sizes**_SIZE_POWER
    whiten = whitening(features - means[codes], _RIDGE)
    centres = means @ whiten
    weights, intercepts = centres.T, np.log(prior) - (centres**2).sum(axis=1) / 2

    importance = (prior / np.bincount(codes))[codes]
    importance *= _LOGISTIC_C / importance.mean()  # the same as `C`, which scikit-learn is retiring
    logistic = LogisticRegression(tol=_TOLERANCE, max_iter=1000)
    logistic.fit(features @ whiten, codes, importance.astype(np.float32))
    fitted = slice(len(sizes) - len(logistic.coef_), None)  # of two classes, only the second
    weights[:, fitted] += logistic.coef_.T
    intercepts[fitted] += logistic.intercept_
    return Linear(whiten @ weights / 2, (intercepts / 2).astype(np.float32))
