import random

import numpy as np
import pytest
from scipy import sparse, special

import spatialising as sp

RANDOM = {
    "regular": (200, 3),
    "erdos_renyi": (200, 0.03),
    "stochastic_block": ([50, 150], [[0.1, 0.01], [0.01, 0.05]]),
    "beta_model": (np.linspace(-3, -1, 200),),
    "preferential_attachment": (200, 2),
}


@pytest.mark.parametrize("name", RANDOM)
def test_simple_scaled_and_seeded(name):
    make, arguments, state = getattr(sp.sim, name), RANDOM[name], random.getstate()
    plain = make(*arguments, scale=False).toarray()
    assert set(np.unique(plain)) == {0, 1}
    assert (plain == plain.T).all()
    assert not plain.diagonal().any()
    np.testing.assert_allclose(make(*arguments).toarray(), plain / plain.sum(axis=1).mean())
    assert (make(*arguments, scale=False, rng=1).toarray() != plain).any()
    assert random.getstate() == state


def test_lattice_is_numbered_as_numpy_ravels():
    points = np.indices((3, 5)).reshape(2, -1).T
    adjacent = np.abs(points[:, None] - points).sum(axis=2) == 1
    np.testing.assert_array_equal(sp.sim.lattice((3, 5), scale=False).toarray(), adjacent)
    assert (sp.sim.lattice(7, periodic=True, scale=False).sum(axis=1) == 2).all()


def test_edge_probabilities():
    assert sp.sim.erdos_renyi(2000, 0.01).nnz == pytest.approx(0.01 * 2000**2, rel=0.03)
    p = np.array([[0.2, 0.05], [0.05, 0.1]])
    graph = sp.sim.stochastic_block([300, 300], p, scale=False).toarray()
    np.testing.assert_allclose(graph.reshape(2, 300, 2, 300).mean(axis=(1, 3)), p, rtol=0.05)
    levels = np.array([-2.0, 0.5, -1.0])
    graph = sp.sim.beta_model(np.tile(levels, 400), scale=False).toarray()
    expected = special.expit(levels[:, None] + levels)
    np.testing.assert_allclose(graph.reshape(400, 3, 400, 3).mean(axis=(0, 2)), expected, rtol=0.07)


def test_preferential_attachment_is_a_tree_with_the_linear_degree_law():
    graph = sp.sim.preferential_attachment(30_000)
    assert sparse.csgraph.connected_components(graph)[0] == 1
    k = np.arange(1, 4)
    shares = np.bincount(np.diff(graph.indptr))[k] / 30_000
    np.testing.assert_allclose(shares, 4 / (k * (k + 1) * (k + 2)), atol=0.008)


def test_spin_glasses():
    glass, memory = sp.sim.sherrington_kirkpatrick(500), sp.sim.hopfield(500, 3)
    for weights in (glass, memory):
        assert (weights == weights.T).all()
        assert not weights.diagonal().any()
    assert np.linalg.eigvalsh(glass)[-1] == pytest.approx(2, abs=0.08)  # the semicircle's edge
    assert np.linalg.matrix_rank(memory + np.eye(500) * 3 / 500) == 3


def test_a_graph_without_edges_stays_empty():
    assert sp.sim.erdos_renyi(5, 0).nnz == 0


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("erdos_renyi", (10, 5), r"\[0, 1\]"),
        ("regular", (5, 3), "even"),
        ("lattice", ((3, 0),), "side"),
        ("stochastic_block", ([2, 2], [[2, 0], [0, 1]]), r"\[0, 1\]"),
        ("stochastic_block", ([2, 2], [[1, 0], [1, 1]]), "symmetric"),
        ("beta_model", ([0, np.nan],), "finite"),
    ],
)
def test_bad_input(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(sp.sim, name)(*arguments)


def test_block_probabilities_need_only_be_symmetric_up_to_rounding():
    rounded, exact = (sp.sim.stochastic_block([9, 9], [[1, 0.3], [p, 1]]) for p in (0.1 + 0.2, 0.3))
    assert (rounded != exact).nnz == 0
