import numpy as np
import pytest
from scipy import sparse, special

from spatialising.model._labels.potts import fit_weights, mean_field, softmax


@pytest.mark.parametrize("seed", range(3))
def test_weights_are_those_that_drew_the_labels(seed):
    rng = np.random.default_rng(seed)
    terms = rng.normal(size=(3, 20_000, 4))
    codes = (np.tensordot([1.5, 0.4, -1], terms, 1) + rng.gumbel(size=(20_000, 4))).argmax(axis=1)
    assert fit_weights([terms[0], terms[1], -terms[2]], codes) == pytest.approx([1.5, 0.4, 1], 0.1)
    assert fit_weights(list(terms), codes)[2] == 0


def test_a_weak_mean_field_has_the_marginals_of_the_exact_model():
    scores, coupling = np.array([[1.0, 0, -1], [-0.5, 0.5, 0], [0, 0, 2]]), 0.2
    graph = np.array([[0.0, 1, 0], [1, 0, 1], [0, 1, 0]])
    field = scores - coupling * np.outer(graph.sum(axis=1), special.softmax(scores, 1).mean(axis=0))
    a, b, c = np.indices((3, 3, 3))
    joint = special.softmax(
        field[0, a] + field[1, b] + field[2, c] + coupling * (a == b) + coupling * (b == c)
    )
    exact = [joint.sum(axis=others) for others in [(1, 2), (0, 2), (0, 1)]]
    found = softmax(mean_field(scores, sparse.csr_array(graph), coupling))
    np.testing.assert_allclose(found, exact, atol=0.003)
    assert abs(special.softmax(scores, 1) - exact).max() > 0.015
