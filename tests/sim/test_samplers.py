import itertools

import numpy as np
import pytest
from scipy import sparse, special, stats

import spatialising as sp
from spatialising.model._network.gibbs import _exp


def weighted_graph(n, seed, density=0.7):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.normal(0, 0.6, (n, n)) * (rng.random((n, n)) < density), 1)
    return upper + upper.T


def p_value(codes, n_classes, log_weights):
    """Chi-squared test of sampled states against exact weights, in `itertools.product` order."""
    index = np.ravel_multi_index(codes.T, (n_classes,) * codes.shape[1])
    observed = np.bincount(index, minlength=len(log_weights))
    expected = special.softmax(log_weights) * len(codes)
    bins = np.where(expected < 10, expected.argmax(), np.arange(len(expected)))
    observed, expected = (np.bincount(bins, x)[np.unique(bins)] for x in (observed, expected))
    return stats.chisquare(observed, expected).pvalue


@pytest.mark.parametrize(("seed", "beta"), [(0, 0.7), (1, -0.5), (2, 1.0)])
@pytest.mark.parametrize("storage", [np.asarray, sparse.coo_matrix])
def test_gibbs_matches_exact_enumeration(seed, beta, storage):
    graph, field = weighted_graph(6, seed), np.random.default_rng(seed).normal(0, 0.4, 6)
    states = np.array(list(itertools.product([-1, 1], repeat=6)))
    energy, drift = ((states @ graph) * states).sum(axis=1) / 2, states @ field
    y = sp.sim.gibbs(storage(graph), beta, field, n_samples=100_000, n_sweeps=100, rng=seed)
    assert p_value((y + 1) // 2, 2, beta * energy + drift) > 1e-3
    assert p_value((y + 1) // 2, 2, 1.05 * beta * energy + drift) < 1e-3  # the test has power


def test_potts_matches_exact_enumeration():
    graph, field = weighted_graph(4, 3, density=1), np.random.default_rng(0).normal(0, 0.3, (4, 3))
    states = np.array(list(itertools.product(range(3), repeat=4)))
    energy = ((states[:, :, None] == states[:, None]) * graph).sum(axis=(1, 2))
    drift = 2 * field[np.arange(4), states].sum(axis=1)
    codes = sp.sim.potts(graph, 0.6, field, n_samples=100_000, n_sweeps=30)
    assert p_value(codes, 3, 0.6 * energy + drift) > 1e-3
    assert p_value(codes, 3, 0.63 * energy + drift) < 1e-3


def test_potts_with_two_classes_is_the_ising_model():
    graph = sp.sim.lattice((150, 150))
    codes = sp.sim.potts(graph, 0.8, [0, 0.2], n_sweeps=40)
    spins = sp.sim.gibbs(graph, 0.8, 0.2, n_samples=8)
    assert (2 * codes - 1).mean() == pytest.approx(spins.mean(), abs=0.03)


def test_chain_has_the_known_correlation_and_samples_are_independent():
    y = sp.sim.gibbs(sp.sim.lattice(5000, scale=False), 0.4, n_samples=200, n_sweeps=30)
    assert (y[:, 1:] * y[:, :-1]).mean() == pytest.approx(np.tanh(0.4), abs=0.003)
    assert np.abs(np.corrcoef(y) - np.eye(200)).max() < 0.09


def test_vectorised_exp_is_accurate():
    x = np.linspace(-40, 40, 4001, dtype=np.float32)
    np.testing.assert_allclose([_exp(value) for value in x], np.exp(np.float64(x)), rtol=1e-5)


@pytest.mark.parametrize("sampler", [sp.sim.gibbs, lambda *a, **k: sp.sim.potts(*a, [0, 0], **k)])
def test_seed_decides_and_threads_do_not(sampler):
    graph, options = weighted_graph(20, 0), {"n_samples": 300, "n_sweeps": 5}
    first = sampler(graph, 0.3, n_jobs=1, **options)
    np.testing.assert_array_equal(first, sampler(graph, 0.3, n_jobs=3, **options))
    assert (first != sampler(graph, 0.3, rng=1, **options)).any()


def test_a_frozen_model_keeps_its_start_and_the_start_is_not_edited():
    graph, start = sp.sim.lattice(50), np.repeat(np.int8([1, -1]), 25)
    assert (sp.sim.gibbs(graph, 1e4, initial=np.ones(50), n_samples=3) == 1).all()
    assert (sp.sim.potts(graph, 1e4, n_classes=3, initial=np.full(50, 2)) == 2).all()
    sp.sim.gibbs(graph, 0.0, initial=start)
    assert start.tolist() == [1] * 25 + [-1] * 25


@pytest.mark.parametrize(
    ("sampler", "options", "message"),
    [
        ("gibbs", {"field": [1, 2]}, r"field must have shape \(3,\)"),
        ("gibbs", {"field": np.zeros((3, 1))}, "field must have shape"),
        ("gibbs", {"field": [1, np.nan, 2]}, "NaN"),
        ("gibbs", {"beta": np.inf}, "beta"),
        ("gibbs", {"n_samples": 0}, "n_samples"),
        ("gibbs", {"n_sweeps": 2.5}, "n_sweeps"),
        ("gibbs", {"initial": [0, 1, 1]}, r"-1 and \+1"),
        ("gibbs", {"graph": np.triu(np.ones((3, 3)), 1)}, "symmetric"),
        ("potts", {}, "n_classes"),
        ("potts", {"field": np.zeros((2, 3))}, "field must have shape"),
        ("potts", {"n_classes": 2, "initial": [0, 1, 2]}, "from 0 to 1"),
    ],
)
def test_bad_input(sampler, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(sp.sim, sampler)(**{"graph": 1 - np.eye(3), "beta": 0.1} | options)


def test_a_field_by_node_is_not_taken_for_that_many_classes():
    graph = sp.sim.lattice(5)
    with pytest.raises(ValueError, match="a column for each class"):
        sp.sim.potts(graph, 0.5, np.zeros(5))
    assert (sp.sim.potts(graph, 0.5, [0, 0, 0, 20, 0], n_classes=5) == 3).all()
