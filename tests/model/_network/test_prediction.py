import numpy as np
import pytest
from scipy import sparse, special

import spatialising as sp


def refit_without(node, y, graph, alpha):
    keep = np.delete(np.arange(len(y)), node)
    return sp.model.estimate_beta(y[keep], graph[keep][:, keep], robustness=alpha).beta


@pytest.mark.parametrize("alpha", [0, 0.6])
@pytest.mark.parametrize("beta", [0, 0.8, -0.5])
@pytest.mark.parametrize("weighted", [False, True])
def test_leave_one_out_equals_refits_for_hubs_and_leaves(alpha, beta, weighted):
    graph = sp.sim.preferential_attachment(2000, 2)
    if weighted:
        graph.data *= np.random.default_rng(0).uniform(0, 1, graph.nnz)
        graph = graph + graph.T
    y = sp.sim.gibbs(graph, beta)[0]
    result = sp.model.leave_one_out(y, graph, robustness=alpha)
    nodes = np.argsort(-np.diff(graph.indptr))[np.r_[:15, 15:2000:200]]
    exact = np.array([refit_without(node, y, graph, alpha) for node in nodes])
    np.testing.assert_allclose(result.beta[nodes], exact, atol=1e-6)
    expected = special.expit(2 * exact * (y * (graph @ y))[nodes])
    np.testing.assert_allclose(result.probability[nodes], expected, atol=1e-5)


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("seed", range(8))
def test_leave_one_out_on_tiny_networks_where_estimates_come_and_go(alpha, seed):
    graph = sp.sim.erdos_renyi(12, 0.25, rng=seed)
    y = sp.sim.gibbs(graph, 1.0, rng=seed)[0]
    result = sp.model.leave_one_out(y, graph, robustness=alpha)
    exact = [refit_without(node, y, graph, alpha) for node in range(12)]
    np.testing.assert_allclose(result.beta, exact, atol=1e-7)
    assert np.isfinite(result.probability).all()


def test_leaving_out_the_only_dissenter_separates_the_labels():
    graph, y = sp.sim.lattice((30, 30)), np.ones(900)
    y[100] = -1
    beta = sp.model.leave_one_out(y, graph).beta
    assert np.flatnonzero(np.isinf(beta)).tolist() == [100]
    assert beta[101] == pytest.approx(refit_without(101, y, graph, 0))


def test_held_out_samples_are_predicted_with_the_mean_estimate():
    graph = sp.sim.lattice((20, 20))
    train, test = np.split(sp.sim.gibbs(graph, 0.9, n_samples=10), [6])
    result = sp.model.predict_held_out(train, test, graph, robustness=0.3)
    beta = np.mean([sp.model.estimate_beta(y, graph, robustness=0.3).beta for y in train])
    agreement = test * (test @ graph.toarray())
    assert result.beta == pytest.approx(beta)
    assert result.mean_probability == pytest.approx(special.expit(2 * beta * agreement).mean())
    assert result.accuracy == pytest.approx((agreement > 0).mean() + (agreement == 0).mean() / 2)


def test_a_training_sample_without_an_estimate_is_named():
    graph = sp.sim.lattice(100)
    train = np.vstack([sp.sim.gibbs(graph, 0.5), np.ones(100)])
    with pytest.raises(ValueError, match=r"1 of 2 .*rows \[1\]"):
        sp.model.predict_held_out(train, train, graph)


def test_a_graph_without_edges_predicts_a_half():
    result = sp.model.leave_one_out([1, -1, 1], sparse.csr_array((3, 3)))
    assert np.isnan(result.beta).all()
    assert result.accuracy == result.mean_probability == 0.5
