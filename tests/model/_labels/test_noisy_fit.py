import numpy as np
import pytest
from scipy import optimize, special

from spatialising.model._labels.noise import LabelNoise
from spatialising.model._labels.noisy_fit import eliminate


def observed_probabilities(predictors, noise):
    """Of each label that one cell may show, written out from the model."""
    confusion = (1 - noise.shares.sum()) * np.eye(len(predictors)) + noise.shares @ noise.draws
    return special.softmax(2 * predictors) @ confusion


@pytest.fixture
def noise():
    return LabelNoise.guess(np.array([0, 0, 0, 1, 1, 2], np.int32), 0.3)


def test_the_evidence_of_a_label_is_bayes_rule(noise):
    field = np.array([0.3, -0.2, 0.5])
    for label, evidence in zip(noise.labels, noise.evidence(), strict=True):
        given_truth = [observed_probabilities(50 * truth, noise)[label] for truth in np.eye(3)]
        joint = special.softmax(2 * field) * given_truth
        posterior = special.softmax(2 * (field + evidence * np.eye(3)[label]))
        np.testing.assert_allclose(posterior, joint / joint.sum())


def test_the_curvature_is_the_fisher_information_of_a_noisy_label(noise):
    predictors = np.array([0.9, -0.2, 0.1])
    jacobian = optimize.approx_fprime(predictors, observed_probabilities, 1e-7, noise)
    information = jacobian.T / observed_probabilities(predictors, noise) @ jacobian
    diagonal, outer = noise.response(np.ones(6)).curvature(predictors[:, None])
    found = np.diag(diagonal[:, 0]) + sum(sign * v @ v.T for sign, v in outer)
    np.testing.assert_allclose(found, information, atol=1e-5)


@pytest.mark.parametrize("shares", [(0.2, 0.0), (0.0, 0.2)])
def test_uniform_mistakes_are_told_from_those_that_follow_the_sizes(shares):
    rng, n, sizes = np.random.default_rng(0), 50_000, [0.8, 0.15, 0.05]
    truth = rng.choice(3, n, p=sizes)
    options = rng.integers(3, size=n), rng.permutation(truth), truth
    labels = np.choose(rng.choice(3, n, p=[*shares, 0.8]), options)
    noise = LabelNoise.guess(labels, 0.05)
    for _ in range(20):
        noise = noise.refitted(1.0 * (labels == truth))
    np.testing.assert_allclose(noise.shares, shares, atol=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_elimination_is_backward_selection_by_refitting(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 10)) + 2 * rng.normal(size=(200, 1))
    y = X[:, 2:5].sum(axis=1) * 0.25 + rng.normal(size=200)

    def least_squares(columns):
        covariance = np.linalg.inv(X[:, columns].T @ X[:, columns])
        return covariance @ X[:, columns].T @ y, covariance

    kept = list(range(10))
    while len(kept) > 1:
        estimate, covariance = least_squares(kept)
        z_squared = (estimate**2 / covariance.diagonal())[1:]
        if z_squared.min() >= 5:
            break
        del kept[1 + z_squared.argmin()]
    found = eliminate(*least_squares(range(10)), np.arange(10) > 0, 5)
    assert 1 < len(kept) < 10
    assert np.flatnonzero(found).tolist() == kept
