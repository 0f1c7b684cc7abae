import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax

from spatialising._matrix import Matrix
from spatialising.model import fit_path, knn_graph, scale_graph
from spatialising.model._select import stability as _stability
from spatialising.model._select.select import Settings
from spatialising.model._select.stability import Split, tally_selections

N, D, LAMBDA = 400, 150, 0.035


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, D)) * (rng.random((N, D)) < 0.5) * rng.uniform(0.1, 10, D)
    positions = np.mgrid[:20, :20].reshape(2, -1).T
    field = X[:, :3] / X[:, :3].std(axis=0) + 2 * np.eye(3)[positions[:, 0] // 7]
    codes = (field + rng.gumbel(size=(N, 3))).argmax(axis=1)
    masks = rng.random((5, N)) < np.linspace(0.35, 0.5, 5)[:, None]
    graphs = [scale_graph(knn_graph(positions, seed=seed)) for seed in range(5)]
    splits = [Split([m, ~m], lambda g=g: g) for m, g in zip(masks, graphs, strict=True)]
    weights = ((X - X.mean(axis=0)) ** 4).mean(axis=0) ** 0.25
    return X, codes, splits, weights


def assert_counts(found, expected):
    """A gene on the very edge of selection may fall to either side within the tolerance."""
    assert expected.sum() > 50
    assert abs(found - expected).sum() <= expected.sum() / 100


@pytest.mark.parametrize("robustness", [0, 0.5])
def test_counts_are_those_of_separate_fits_to_each_half(data, robustness):
    X, codes, splits, weights = data
    lambdas = {0: LAMBDA / (1 + 2 * robustness), 2: LAMBDA / (1.3 + 2 * robustness)}
    settings, depth = Settings(robustness, max_beta=None), np.sin(np.arange(N))[:, None]
    design = sparse.csc_array(depth)
    tallies = tally_selections(Matrix(X), codes, lambdas, splits, settings, design)
    for code, tally in tallies.items():
        y, expected = np.where(codes == code, 1, -1), np.zeros(D, int)
        for split in splits:
            # The neighbours' sum, from all cells, is one more unpenalised column of a plain lasso.
            free = np.column_stack([split.graph() @ y, depth])
            for half in split.halves:
                path = fit_path(
                    X[half],
                    y[half],
                    split.graph()[half][:, half],
                    beta=0,
                    covariates=free[half],
                    lambdas=lambdas[code] / np.sqrt(half.mean()),
                    penalty_weights=weights,
                    robustness=robustness,
                )
                expected += sparse.csr_array(path.coef).toarray()[0] != 0
        assert tally.n_resamples == 10
        assert_counts(tally.counts, expected)


def potts_support(X, neighbours, codes, lambda_):
    """Accelerated proximal gradient descent, on columns scaled by their penalty weights."""
    design = np.column_stack([np.ones(len(X)), X - X.mean(axis=0)])
    coef = ahead = np.zeros(design.shape[1] * 3 + 1)
    penalty = lambda_ * np.r_[np.zeros(3), np.ones(3 * D), 0]
    for step in range(300):
        predictors = design @ ahead[:-1].reshape(-1, 3) + ahead[-1] * neighbours
        slopes = 2 * (softmax(2 * predictors, axis=1) - np.eye(3)[codes]) / len(X)
        moved = ahead - 0.2 * np.append(design.T @ slopes, (slopes * neighbours).sum())
        new = np.sign(moved) * np.maximum(abs(moved) - 0.2 * penalty, 0)
        coef, ahead = new, new + step / (step + 3) * (new - coef)
    return coef[3:-1].reshape(-1, 3).T != 0


def test_joint_counts_are_those_of_another_solver(data):
    X, codes, splits, weights = data
    lambdas, settings = dict.fromkeys(range(3), LAMBDA), Settings(max_beta=None)
    tallies = tally_selections(Matrix(X), codes, lambdas, splits, settings, joint=True)
    expected = np.zeros((3, D), int)
    for split in splits:
        neighbours = split.graph() @ np.eye(3)[codes]
        for half in split.halves:
            lambda_ = LAMBDA / np.sqrt(half.mean())
            expected += potts_support(X[half] / weights, neighbours[half], codes[half], lambda_)
    assert_counts(np.array([tally.counts for tally in tallies.values()]), expected)


def test_a_gene_chosen_near_the_top_of_the_path_is_not_shut_out(data):
    X, codes, splits, _ = data
    X, y = np.column_stack([codes == 0, X[:, 3:]]), np.where(codes == 0, 1, -1)
    lambda_ = 0.85 * fit_path(X, y, splits[0].graph(), max_beta=1.5).lambdas[0]
    frequency = tally_selections(Matrix(X), codes, {0: lambda_}, splits, Settings())[0].frequency
    assert (frequency[0], frequency[1:].max()) == (1, 0)


def test_batches_change_nothing_and_report_progress(data, monkeypatch):
    X, codes, splits, _ = data
    arguments, done = (Matrix(X), codes, {1: LAMBDA}, splits, Settings()), []
    expected = tally_selections(*arguments)[1]
    monkeypatch.setattr(_stability, "_BYTES_A_BATCH", 1)
    assert_counts(tally_selections(*arguments, progress=done.append)[1].counts, expected.counts)
    assert done == [0.8, 1]


def test_a_half_has_no_say_on_a_group_that_it_all_but_lacks(data):
    X, codes, splits, _ = data
    lacking = (codes != 0) & (np.arange(N) % 2 == 0)
    splits = [splits[0], Split([lacking, np.zeros(N, bool)], splits[1].graph)]
    tallies = tally_selections(Matrix(X), codes, {0: LAMBDA, 1: LAMBDA}, splits, Settings())
    assert [tally.n_resamples for tally in tallies.values()] == [2, 3]
    assert tallies[0].frequency.max() == 1
