"""How well some genes tell the groups apart on cells that a classifier has not seen."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from spatialising._matrix import Matrix
from spatialising._runtime.threads import parallel_map

from .pool import even_sample

_TRAINING_CELLS = 20_000  # hundreds for each gene of a usual panel; more only cost time
_VALUES_AT_ONCE = 2**16  # cells times groups, which then stay in the cache


def cross_validate(
    matrix: Matrix,
    codes: np.ndarray,
    order: np.ndarray,
    folds: Sequence[np.ndarray],
    panels: Sequence[Sequence[np.ndarray]],
    progress: Callable[[float], None],
) -> np.ndarray:
    """Confusion matrices, as (panel, fold, true group, predicted group).

    `folds` are masks of held-out cells, and a panel has its columns for each. Large groups are
    thinned evenly along `order` for training.
    """
    needed = np.unique(np.concatenate([columns for panel in panels for columns in panel]))
    values, counts = matrix.read(needed), []
    for fold, held_out in enumerate(folds):
        train = even_sample(codes, order[~held_out[order]], _TRAINING_CELLS)
        parts = values[train], codes[train], values[held_out], codes[held_out]
        places = [needed.searchsorted(panel[fold]) for panel in panels]
        counts.append(parallel_map(partial(_confusion, *parts, codes.max() + 1), places))
        progress((fold + 1) / len(folds))
    return np.swapaxes(counts, 0, 1)


def _confusion(
    train: sparse.csc_array,
    train_codes: np.ndarray,
    test: sparse.csc_array,
    test_codes: np.ndarray,
    n_groups: int,
    columns: np.ndarray,
) -> np.ndarray:
    values = train[:, columns].astype(np.float64).toarray(order="C")
    mean, sd = values.mean(axis=0), values.std(axis=0)
    sd[np.ptp(values, axis=0) == 0] = np.inf
    classes, targets = np.unique(train_codes, return_inverse=True)
    coef, intercept = balanced_logistic((values - mean) / sd, targets)
    coef = (coef / sd).T  # in the units of the genes, so that `test` can stay sparse
    intercept, rows = intercept - mean @ coef, test[:, columns].tocsr()
    best = [
        (rows[batch] @ coef + intercept).argmax(axis=1)
        for batch in _batches(len(test_codes), len(classes))
    ]
    pairs = test_codes * n_groups + classes[np.concatenate(best)]
    return np.bincount(pairs, minlength=n_groups**2).reshape(n_groups, n_groups)


def balanced_logistic(values: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's coefficients and intercept, with every class weighing the same.

    This is scikit-learn's ``LogisticRegression(class_weight="balanced")``: its loss, optimiser and
    tolerance. Evaluating the loss in batches of cells makes it two to four times as fast.
    """
    (n, d), sizes = values.shape, np.bincount(codes)
    design, weights = np.column_stack([values, np.ones(n)]), 1 / (len(sizes) * sizes[codes])
    observed = sparse.csc_array((weights, codes, np.arange(n + 1))) @ design
    ridge = np.append(np.ones(d), 0) / n

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        coef = flat.reshape(observed.shape)
        loss, gradient = np.sum((ridge * coef / 2 - observed) * coef), ridge * coef - observed
        for batch in _batches(n, len(sizes)):
            odds = coef @ design[batch].T
            largest = odds.max(axis=0)
            odds -= largest
            total = np.exp(odds, out=odds).sum(axis=0)
            loss += (np.log(total) + largest) @ weights[batch]
            odds *= weights[batch] / total
            gradient += odds @ design[batch]
        if len(sizes) == 2:  # the first class is then the baseline, and stays at zero
            gradient[0] = 0
        return loss, gradient.ravel()

    options = {"gtol": 1e-4, "ftol": 64 * np.finfo(float).eps, "maxls": 50}
    start = np.zeros(observed.size)
    found = minimize(loss_and_gradient, start, method="L-BFGS-B", jac=True, options=options)
    coef = found.x.reshape(observed.shape)
    return coef[:, :-1], coef[:, -1]


def _batches(n_cells: int, n_groups: int) -> list[slice]:
    step = _VALUES_AT_ONCE // n_groups
    return [slice(start, start + step) for start in range(0, n_cells, step)]


def f1_scores(counts: np.ndarray) -> np.ndarray:
    """Each group's F1 from confusion matrices in the last two axes; NaN for an absent group."""
    true, predicted = counts.sum(axis=-1), counts.sum(axis=-2)
    return 2 * counts.diagonal(axis1=-2, axis2=-1) / np.where(true > 0, true + predicted, np.nan)


def recalls(counts: np.ndarray) -> np.ndarray:
    """The share of each group that was recognised, likewise."""
    true = counts.sum(axis=-1)
    return counts.diagonal(axis1=-2, axis2=-1) / np.where(true > 0, true, np.nan)
