import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import example, fourth_moment_weights, path_violations
from scipy import sparse

import spatialising as sp

X, CODES, GRAPH = example()
Y = 2 * CODES - 1
LAMBDAS = np.geomspace(0.5, 0.005, 30)


@pytest.mark.parametrize("robustness", [0, 0.5, 1])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_beta": 0.3},
        {"max_beta": 0},
        {"beta": -0.2},
        {"fit_intercept": False},
        {"penalty_weights": np.linspace(0.5, 2, 60)},
        {"covariates": np.column_stack([np.arange(400) / 40, np.arange(400) % 3 == 0])},
    ],
    ids=lambda options: "-".join(options),
)
def test_is_optimal_at_every_lambda(options, robustness):
    options = {"robustness": robustness, **options}
    path = sp.model.fit_path(sparse.csr_array(X), Y, GRAPH, lambdas=LAMBDAS, **options)
    assert path.converged.all()
    assert path.coef[[-1]].nnz > 5
    assert path_violations(path, X, Y, GRAPH, **options).max() < 1e-3


@given(
    n=st.integers(30, 200),
    d=st.integers(2, 300),
    robustness=st.sampled_from([0, 0.3]),
    rng=st.integers(0, 999),
)
def test_the_default_grid_is_optimal_on_any_shape(n, d, robustness, rng):
    X, codes, graph = example(n, d, rng=rng)
    X, y = X[:, X.std(axis=0) > 0], 2 * codes - 1
    path = sp.model.fit_path(X, y, graph, robustness=robustness)
    assert path.converged.all()
    assert path_violations(path, X, y, graph, robustness=robustness).max() < 1e-3


def test_many_tiles_and_blocks_of_rows_are_optimal_too():
    X, codes, graph = example(40_000, 40)
    path = sp.model.fit_path(sparse.csr_array(X), 2 * codes - 1, graph, lambdas=[0.1, 0.002])
    assert path_violations(path, X, 2 * codes - 1, graph).max() < 1e-3


def test_a_path_with_very_many_genes_is_optimal():
    X, codes, graph = example(10_000, 900)
    path = sp.model.fit_path(sparse.csr_array(X), 2 * codes - 1, graph, lambdas=7e-4)
    assert path.coef.nnz > 600  # too many for a full Hessian
    assert path_violations(path, X, 2 * codes - 1, graph).max() < 1e-3


def test_genes_with_large_means_and_large_weights_are_optimal_too():
    shifted, options = (
        X + np.arange(60, dtype=np.float32) / 10,
        {"penalty_weights": np.full(60, 300.0)},
    )
    path = sp.model.fit_path(shifted, Y, GRAPH, **options)
    assert path_violations(path, shifted, Y, GRAPH, **options).max() < 1e-3


def test_well_expressed_genes_are_optimal_where_the_labels_all_but_separate():
    X, codes, graph = example(1500, 200)
    X, y = X + 5, 2 * codes - 1
    path = sp.model.fit_path(X, y, graph, lambdas=np.geomspace(0.1, 3e-4, 40))
    assert path_violations(path, X, y, graph).max() < 1e-3


def test_a_tight_tolerance_is_met():
    path = sp.model.fit_path(X, Y, GRAPH, lambdas=LAMBDAS, tol=1e-7)
    assert path_violations(path, X, Y, GRAPH).max() < 1e-7


@pytest.mark.filterwarnings("ignore::FutureWarning:sklearn", "ignore:Inconsistent values")
@pytest.mark.parametrize("lambda_", [0.1, 0.03, 0.01])
def test_without_neighbours_it_is_scikit_learns_lasso(lambda_):
    from sklearn.linear_model import LogisticRegression

    ours = sp.model.fit_path(
        X, Y, GRAPH, lambdas=lambda_, beta=0, penalty_weights=np.ones(60), tol=1e-6
    )
    theirs = LogisticRegression(
        C=2 / (len(Y) * lambda_), l1_ratio=1, solver="saga", tol=1e-9, max_iter=9999, random_state=0
    )
    if theirs.get_params().get("penalty") == "l2":  # before 1.8, l1_ratio alone is ignored
        theirs.set_params(penalty="elasticnet")
    theirs.fit(X.astype(np.float64), Y)
    np.testing.assert_allclose(2 * ours.coef.toarray(), theirs.coef_, atol=1e-4)
    np.testing.assert_allclose(2 * ours.intercept, theirs.intercept_, atol=1e-4)


def test_the_grid_starts_at_the_smallest_lambda_without_genes_and_runs_past_the_best():
    path = sp.model.fit_path(X, Y, GRAPH)
    below = sp.model.fit_path(X, Y, GRAPH, lambdas=0.99 * path.lambdas[0])
    assert (path.coef[[0]].nnz, below.coef.nnz) == (0, 1)
    assert 0 < path.bic.argmin() < len(path.bic) - 2


def test_bic_is_the_deviance_plus_log_n_a_gene():
    path = sp.model.fit_path(X, Y, GRAPH, lambdas=LAMBDAS)
    eta = path.intercept + X @ path.coef.T + np.outer(GRAPH @ Y, path.beta)
    deviance = 2 * np.logaddexp(0, -2 * Y[:, None] * eta).sum(axis=0)
    np.testing.assert_allclose(path.loss, deviance / 800, rtol=1e-5)
    np.testing.assert_allclose(path.bic, deviance + np.diff(path.coef.indptr) * np.log(400), 1e-5)


def test_every_given_lambda_comes_back_largest_first():
    path = sp.model.fit_path(X, Y, GRAPH, lambdas=[0.01, 50, 0.1, 0.01])
    assert path.lambdas.tolist() == [50, 0.1, 0.01, 0.01]
    assert path.coef.shape == (4, 60)


@pytest.mark.parametrize(
    "store",
    [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, np.asfortranarray, np.float64],
)
def test_storage_does_not_matter(store):
    paths = [sp.model.fit_path(x, Y, GRAPH, lambdas=LAMBDAS, tol=1e-6) for x in (X, store(X))]
    np.testing.assert_allclose(paths[0].coef.toarray(), paths[1].coef.toarray(), atol=1e-5)


def test_row_order_does_not_matter():
    order = np.random.default_rng(0).permutation(400)
    first = sp.model.fit_path(X, Y, GRAPH, lambdas=LAMBDAS, tol=1e-6)
    second = sp.model.fit_path(
        X[order], Y[order], GRAPH[order][:, order], lambdas=LAMBDAS, tol=1e-6
    )
    np.testing.assert_allclose(first.coef.toarray(), second.coef.toarray(), atol=1e-5)


def test_threads_change_no_bit():
    X, codes, graph = example(40_000, 40)
    one, three = (sp.model.fit(X, 2 * codes - 1, graph, n_jobs=n_jobs) for n_jobs in (1, 3))
    np.testing.assert_array_equal(one.path.coef.toarray(), three.path.coef.toarray())
    np.testing.assert_array_equal(one.se, three.se)


def test_a_shifted_and_scaled_gene_keeps_its_place():
    moved = X.astype(np.float64)
    moved[:, 0] = 1e-3 * moved[:, 0] + 50
    before, after = (sp.model.fit_path(x, Y, GRAPH, lambdas=LAMBDAS) for x in (X, moved))
    rescaled = after.coef.toarray() * np.where(np.arange(60) == 0, 1e-3, 1)
    np.testing.assert_allclose(rescaled, before.coef.toarray(), atol=2e-3)


def test_a_huge_offset_in_every_gene_changes_nothing():
    before, after = (sp.model.fit(X.astype(np.float64) + shift, Y, GRAPH) for shift in (0, 1e7))
    np.testing.assert_allclose(after.coef, before.coef, atol=2e-3)


def test_a_constant_gene_and_a_copy_are_never_selected():
    wider = np.column_stack([X, np.full(400, 3.0), X])
    path = sp.model.fit_path(wider, Y, GRAPH, lambdas=LAMBDAS)
    assert path.coef[:, [0]].nnz > 0
    assert path.coef[:, 60:].nnz == 0


def test_a_fit_that_runs_out_of_steps_says_so(monkeypatch):
    monkeypatch.setattr("spatialising._solver.newton._MAX_SWEEPS", 1)
    path = sp.model.fit_path(X, Y, GRAPH, lambdas=[50, *LAMBDAS])
    unmet = path_violations(path, X, Y, GRAPH) > 1e-3
    assert unmet.any()
    assert not path.converged[unmet].any()


def test_the_default_weights_are_fourth_moments():
    weights = sp.model.fit(sparse.csr_array(X), Y, GRAPH).penalty_weights
    np.testing.assert_allclose(weights, fourth_moment_weights(X), rtol=1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": X[1:]}, "a row for each"),
        ({"X": X[:, 0]}, "two dimensions"),
        ({"X": np.where(np.arange(60) == 7, np.nan, X)}, r"columns \[7\]"),
        ({"y": CODES}, "1"),
        ({"y": np.ones(400)}, "only one label"),
        ({"graph": sparse.triu(GRAPH)}, "symmetric"),
        ({"lambdas": [0.1, 0]}, "positive"),
        ({"penalty_weights": np.zeros(60)}, "positive"),
        ({"penalty_weights": np.ones(3)}, "shape"),
        ({"covariates": np.ones(3)}, "a row for each"),
        ({"covariates": np.full(400, np.inf)}, "infinite"),
        ({"robustness": 2}, "robustness"),
        ({"beta": 2, "max_beta": 1}, "beta"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        sp.model.fit_path(**{"X": X, "y": Y, "graph": GRAPH} | change)
