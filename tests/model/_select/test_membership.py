import numpy as np
from scipy.special import logit

from spatialising.model._select.membership import against_reference, against_rest


def test_probabilities_are_normalised_over_the_groups():
    p = np.array([[0.6, 0.1], [0.2, 0.1]])
    np.testing.assert_allclose(against_rest(np.arange(2), dict(enumerate(logit(p)))), [0.75, 0.5])


def test_one_fit_serves_both_of_two_groups():
    np.testing.assert_allclose(against_rest(np.arange(2), {0: logit([0.9, 0.3])}), [0.9, 0.7])


def test_a_cell_that_every_fit_disowns_still_gets_a_probability():
    odds = np.full(2, -1e4)
    np.testing.assert_allclose(against_rest(np.arange(2), {0: odds, 1: odds}), 0.5)


def test_the_reference_competes_with_every_group():
    odds = {0: np.log([4.0, 2.0]), 2: np.log([1.0, 9.0])}  # each over its own and the reference's
    np.testing.assert_allclose(against_reference(np.arange(3), odds), [0.8, 0.25, 0.9])
