from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, special

from spatialising.model._labels.noisy_fit import Design, NoisyFit

N = 20_000
COEF = np.array([[2.0, 0, 0], [0, -1.5, 0], [0, 1, 0]])  # classes × genes
USED = np.array([[1, 0, 0], [0, 1, 0], [0, 1, 1]], bool)


def fitted(shares, seed=0, used=USED):
    """To labels drawn from the model, of which `shares` are replaced by either kind of draw."""
    rng = np.random.default_rng(seed)
    X, votes = rng.normal(0.5, 1, (N, 3)), rng.dirichlet([0.5] * 3, N).astype(np.float32)
    truth = (2 * (X @ COEF.T + 1.2 * votes + [1, 0, -1]) + rng.gumbel(size=(N, 3))).argmax(axis=1)
    options = rng.integers(3, size=N), rng.permutation(truth), truth
    labels = np.choose(rng.choice(3, N, p=[*shares, 1 - sum(shares)]), options)
    start = NoisyFit.start(Design.of(sparse.csc_array(X), used), labels, votes)
    return start.with_noise(0.05).improved(10, fit_noise=False).improved(300)


@pytest.mark.parametrize(("seed", "shares"), [(0, (0.2, 0)), (1, (0, 0.2)), (2, (0.05, 0.05))])
def test_recovers_the_model_and_both_kinds_of_noise(seed, shares):
    fit = fitted(shares, seed)
    np.testing.assert_allclose(special.softmax([0, *fit.point[:2]])[1:], shares, atol=0.03)
    np.testing.assert_allclose(fit.coef, COEF[USED], atol=0.2)
    assert fit.beta == pytest.approx(1.2, abs=0.15)


def test_the_evidence_of_a_label_is_bayes_rule():
    fit = fitted((0.1, 0.1))
    kept, uniform, by_size = special.softmax([0, *fit.point[:2]])
    confusion = kept * np.eye(3) + uniform / 3 + by_size * np.bincount(fit.labels) / N
    joint = special.softmax(2 * fit.design.times(fit.point[3:]).T, 1) * confusion.T[fit.labels]
    posterior = joint / joint.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(special.softmax(2 * fit.field(), 1), posterior, atol=1e-5)


def test_only_useless_genes_are_pruned_and_they_stay_out():
    fit = fitted((0.1, 0), used=np.eye(3, dtype=bool)).pruned(np.ones(3, bool))
    moved = replace(fit, votes=fit.votes[::-1]).improved(5)
    assert list(fit.coef != 0) == list(moved.coef != 0) == [True, True, False]
