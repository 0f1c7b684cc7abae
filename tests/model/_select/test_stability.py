import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax

from spatialising._matrix import Matrix
from spatialising.model import fit_path, knn_graph, scale_graph
from spatialising.model._select import stability
from spatialising.model._select.problems import Groups
from spatialising.model._select.settings import Settings

N, D, LAMBDA = 400, 150, 0.035


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, D)) * (rng.random((N, D)) < 0.5) * rng.uniform(0.1, 10, D)
    positions = np.mgrid[:20, :20].reshape(2, -1).T
    field = X[:, :3] / X[:, :3].std(axis=0) + 2 * np.eye(3)[positions[:, 0] // 7]
    codes = (field + rng.gumbel(size=(N, 3))).argmax(axis=1)
    masks = rng.random((5, N)) < np.linspace(0.35, 0.5, 5)[:, None]
    halves = [half for mask in masks for half in (mask, ~mask)]
    weights = ((X - X.mean(axis=0)) ** 4).mean(axis=0) ** 0.25
    return X, codes, scale_graph(knn_graph(positions)), halves, weights


def tally_selections(matrix, codes, graph, lambdas, *arguments, sides=None, joint=False, **options):
    groups = Groups(codes, list(lambdas), None if sides is None else sides[list(lambdas)], joint)
    return stability.tally_selections(
        matrix, groups, graph, lambdas.values(), *arguments, **options
    )


def assert_counts(found, expected):
    """A gene on the very edge of selection may fall to either side within the tolerance."""
    assert expected.sum() > 50
    assert abs(found - expected).sum() <= expected.sum() / 100


@pytest.mark.parametrize(("robustness", "max_genes"), [(0, None), (0.5, None), (0, 6)])
def test_counts_are_those_of_separate_fits_to_each_half(data, robustness, max_genes):
    X, codes, graph, halves, weights = data
    lambdas = {0: LAMBDA / (1 + 2 * robustness), 2: LAMBDA / (1.3 + 2 * robustness)}
    settings = Settings(robustness=robustness, max_beta=None, max_genes=max_genes)
    depth = np.sin(np.arange(N))[:, None]
    design = sparse.csc_array(depth)
    tallies = tally_selections(Matrix(X), codes, graph, lambdas, halves, settings, design)
    for code, tally in tallies.items():
        y, expected = np.where(codes == code, 1, -1), np.zeros(D, int)
        # The neighbours' sum, from all cells, is one more unpenalised column of a plain lasso.
        free = np.column_stack([graph @ y, depth])
        for half in halves:
            path = fit_path(
                X[half],
                y[half],
                graph[half][:, half],
                beta=0,
                covariates=free[half],
                lambdas=lambdas[code] / np.sqrt(half.mean()),
                penalty_weights=weights,
                robustness=robustness,
            )
            strength = abs(path.coef.toarray()[0]) * weights
            expected[np.argsort(-strength)[: path.coef.nnz][:max_genes]] += 1
        assert tally.n_resamples == 10
        assert_counts(tally.counts, expected)


def potts_support(X, neighbours, codes, lambda_, sides):
    """Accelerated proximal gradient descent, on columns scaled by their penalty weights."""
    design = np.column_stack([np.ones(len(X)), X - X.mean(axis=0)])
    coef = ahead = np.zeros(design.shape[1] * 3 + 1)
    penalty = lambda_ * np.r_[np.zeros(3), np.ones(3 * D), 0]
    for step in range(300):
        predictors = design @ ahead[:-1].reshape(-1, 3) + ahead[-1] * neighbours
        slopes = 2 * (softmax(2 * predictors, axis=1) - np.eye(3)[codes]) / len(X)
        moved = ahead - 0.2 * np.append(design.T @ slopes, (slopes * neighbours).sum())
        new = np.sign(moved) * np.maximum(abs(moved) - 0.2 * penalty, 0)
        if sides is not None:
            new[3:-1] *= np.sign(new[3:-1]) == sides.T.ravel()
        coef, ahead = new, new + step / (step + 3) * (new - coef)
    return coef[3:-1].reshape(-1, 3).T != 0


@pytest.mark.parametrize("sides", [None, np.random.default_rng(0).integers(-1, 2, (3, D), np.int8)])
def test_joint_counts_are_those_of_another_solver(data, sides):
    X, codes, graph, halves, weights = data
    lambdas, settings = dict.fromkeys(range(3), LAMBDA), Settings(max_beta=None)
    arguments = Matrix(X), codes, graph, lambdas, halves, settings
    tallies = tally_selections(*arguments, sides=sides, joint=True)
    expected, neighbours = np.zeros((3, D), int), graph @ np.eye(3)[codes]
    for half in halves:
        lambda_ = LAMBDA / np.sqrt(half.mean())
        expected += potts_support(X[half] / weights, neighbours[half], codes[half], lambda_, sides)
    assert_counts(np.array([tally.counts for tally in tallies.values()]), expected)


def test_each_group_keeps_to_its_own_candidates(data):
    X, codes, graph, halves, _ = data
    sides = np.zeros((3, D), np.int8)
    sides[2, [0, 2]] = 1  # gene 0 is lower in group 2
    arguments = Matrix(X), codes, graph, {1: LAMBDA, 2: LAMBDA}, halves, Settings(max_beta=1.5)
    tallies = tally_selections(*arguments, sides=sides)
    assert [tally.counts.nonzero()[0].tolist() for tally in tallies.values()] == [[], [2]]
    assert [tally.n_resamples for tally in tallies.values()] == [10, 10]


def test_a_gene_chosen_near_the_top_of_the_path_is_not_shut_out(data):
    X, codes, graph, halves, _ = data
    X, y = np.column_stack([codes == 0, X[:, 3:]]), np.where(codes == 0, 1, -1)
    lambdas, done = {0: 0.85 * fit_path(X, y, graph, max_beta=1.5).lambdas[0]}, []
    arguments = Matrix(X), codes, graph, lambdas, halves, Settings(max_beta=1.5)
    frequency = tally_selections(*arguments, progress=done.append)[0].frequency
    assert (frequency[0], frequency[1:].max(), done) == (1, 0, [0.8, 1])


def test_a_half_does_not_count_for_a_group_that_it_all_but_lacks(data):
    X, codes, graph, halves, _ = data
    halves = [*halves[:2], (codes != 0) & (np.arange(N) % 2 == 0), np.zeros(N, bool)]
    tallies = tally_selections(
        Matrix(X), codes, graph, {0: LAMBDA, 1: LAMBDA}, halves, Settings(max_beta=1.5)
    )
    assert [tally.n_resamples for tally in tallies.values()] == [2, 3]
    assert tallies[0].frequency.max() == 1
