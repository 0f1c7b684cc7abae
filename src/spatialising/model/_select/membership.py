"""The probability of each cell's own label, from fits that each know only one group."""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit

# Keeps the normalisation finite for a cell that every fit disowns.
_LIMIT = 300.0


def against_rest(codes: np.ndarray, log_odds: Mapping[int, np.ndarray]) -> np.ndarray:
    """Normalise the fitted groups' probabilities. Groups without a fit count as one more class."""
    own, total, in_none = np.full(len(codes), np.nan), np.zeros(len(codes)), np.ones(len(codes))
    for code, odds in log_odds.items():
        probability = expit(np.maximum(odds, -_LIMIT))
        np.copyto(own, probability, where=codes == code)
        total += probability
        in_none *= 1 - probability
    others = np.isnan(own)
    return np.where(others, in_none, own) / (total + in_none) if others.any() else own / total


def against_reference(codes: np.ndarray, log_odds: Mapping[int, np.ndarray]) -> np.ndarray:
    """The same where each fit saw only its group and the reference, which has no fit of its own.

    A cell of the reference competes with every group, and any other cell with the reference.
    """
    in_reference = ~np.isin(codes, list(log_odds))
    own, rivals = np.empty(len(codes)), np.zeros(in_reference.sum())
    for code, odds in log_odds.items():
        is_member = (codes == code)[in_reference | (codes == code)]
        own[codes == code] = expit(odds[is_member])
        rivals += np.exp(np.minimum(odds[~is_member], _LIMIT))
    own[in_reference] = 1 / (1 + rivals)
    return own
