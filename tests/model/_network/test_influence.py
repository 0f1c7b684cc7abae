import itertools

import numpy as np
import pytest
from scipy import optimize, special

import spatialising as sp

STATES = np.array(list(itertools.product([-1, 1], repeat=10)))


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_influence_is_the_derivative_of_the_contaminated_functional(alpha):
    graph, beta, t = sp.sim.sherrington_kirkpatrick(10), 0.8, STATES[345]
    m = STATES @ graph
    law = special.softmax(beta / 2 * (m * STATES).sum(axis=1))
    mixture = (1 - 1e-6) * law + 1e-6 * (t == STATES).all(axis=1)

    def equation(b):
        weight = np.cosh((alpha - 1) * b * m) / np.cosh(b * m) ** (alpha + 1)
        return mixture @ (weight * m * (STATES - np.tanh(b * m))).sum(axis=1)

    derivative = (optimize.brentq(equation, 0.5, 1.1, xtol=1e-14) - beta) / 1e-6
    clean = np.random.default_rng(0).choice(STATES, 50_000, p=law)
    given = sp.model.influence(t, graph, beta, robustness=alpha, y=clean)
    assert given == pytest.approx(derivative, rel=0.01)
    assert sp.model.influence(t, graph, beta, robustness=alpha) == pytest.approx(given, rel=0.1)


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
@pytest.mark.parametrize("beta", [0.3, 1.5])
@pytest.mark.parametrize("dense", [False, True])
def test_annealing_finds_the_maximum_over_all_labels(alpha, beta, dense):
    graph = sp.sim.sherrington_kirkpatrick(10) if dense else sp.sim.erdos_renyi(10, 0.4)
    options = {"robustness": alpha, "y": sp.sim.gibbs(graph, beta, n_samples=50)}
    found = sp.model.gross_error_sensitivity(graph, beta, **options)
    largest = np.abs(sp.model.influence(STATES, graph, beta, **options)).max()
    assert found.lower_bound == pytest.approx(largest)
    assert abs(sp.model.influence(found.labels, graph, beta, **options)) == pytest.approx(largest)


def test_annealing_finds_the_chequerboard_on_a_lattice():
    labels = sp.model.gross_error_sensitivity(sp.sim.lattice((10, 10)), 0.5).labels
    np.testing.assert_array_equal(labels * labels[0], (-1) ** np.indices((10, 10)).sum(0).ravel())


def test_bad_input():
    with pytest.raises(ValueError, match="no edges"):
        sp.model.gross_error_sensitivity(np.zeros((3, 3)), 0.5)
    with pytest.raises(ValueError, match="3 nodes, but y has 2"):
        sp.model.influence([1, 1, 1], sp.sim.lattice(3), 0.5, y=[1, 1])
