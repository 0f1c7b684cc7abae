"""Wrong labels. Each function changes a copy, at positions drawn afresh for every sample."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spatialising.model._checks import as_labels, as_number

from ._samplers import Seed


def flip(y: ArrayLike, fraction: float, *, rng: Seed = 0) -> NDArray[np.int8]:
    """Negate a fraction of the labels ±1, in one sample or in each row of `y`.

    Examples
    --------
    >>> import spatialising as sp
    >>> int((sp.sim.flip([1] * 100, 0.1) == -1).sum())
    10
    """
    labels = as_labels(y, many=True).astype(np.int8)
    labels[_choose(labels.shape, fraction, _generator(rng))] *= -1
    return labels


def force_positive(y: ArrayLike, fraction: float, *, rng: Seed = 0) -> NDArray[np.int8]:
    """Set a fraction of the labels ±1 to +1, whatever they were, in one sample or in each row.

    Examples
    --------
    >>> import spatialising as sp
    >>> int((sp.sim.force_positive([-1] * 100, 0.2) == 1).sum())
    20
    """
    labels = as_labels(y, many=True).astype(np.int8)
    labels[_choose(labels.shape, fraction, _generator(rng))] = 1
    return labels


def scramble(labels: ArrayLike, fraction: float, *, rng: Seed = 0) -> NDArray:
    """Replace a fraction of labels of any kind, each by one of the other labels that occur.

    Examples
    --------
    >>> import numpy as np, spatialising as sp
    >>> labels = np.repeat(["a", "b", "c"], 10)
    >>> int((sp.sim.scramble(labels, 0.2) != labels).sum())
    6
    """
    import pandas as pd

    # Among strings in a list, NumPy would turn NaN into the label "nan".
    labels, missing = np.asarray(labels), pd.isna(np.asarray(labels, dtype=object))
    codes, classes = pd.factorize(labels.ravel(), sort=True)
    if len(classes) < 2 or np.any(missing):
        raise ValueError("labels must hold at least two different values, and no missing ones.")
    codes, rng = codes.reshape(labels.shape), _generator(rng)
    chosen = _choose(codes.shape, fraction, rng)
    codes[chosen] += rng.integers(1, len(classes), chosen.sum())
    return classes[codes % len(classes)]


def _generator(rng: Seed) -> np.random.Generator:
    """A stream apart from the one that the same seed gave the sampler of the labels."""
    return np.random.default_rng(np.random.default_rng(rng).integers(2**63, size=2))


def _choose(shape: tuple[int, ...], fraction: float, rng: np.random.Generator) -> NDArray[np.bool_]:
    count = round(as_number(fraction, "fraction", 0, 1) * shape[-1])
    return rng.permuted(np.broadcast_to(np.arange(shape[-1]) < count, shape), axis=-1)
