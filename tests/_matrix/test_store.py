import numpy as np
import pytest
from scipy import sparse

from spatialising._matrix import ColumnStore, Matrix
from spatialising._runtime.lanes import LANES

RNG = np.random.default_rng(0)
X = RNG.poisson(0.4, (70_001, 12)).astype(np.float32)  # more rows than a 16-bit index counts
COLUMNS = np.array([7, 2, 11])


@pytest.fixture(params=[np.array, sparse.csr_array, sparse.csc_array])
def store(request):
    store = ColumnStore(Matrix(request.param(X)))
    store.fetch(COLUMNS[:2])
    store.fetch(COLUMNS[1:])
    return store


def test_products_are_numpys_span_by_span(store):
    coef, numbers = RNG.normal(size=(3, LANES)), store.number[COLUMNS]
    product, back = np.zeros((len(X), LANES)), np.zeros((3, LANES))
    for span in store.spans(3):
        store.dot(numbers, span, coef, product[span])
        store.transpose_dot(numbers, span, product[span], back)
    np.testing.assert_allclose(product, X[:, COLUMNS] @ coef, atol=1e-12)
    np.testing.assert_allclose(back, X[:, COLUMNS].T @ product)


def test_dense_rows_are_standardised(store):
    rows, mean, scale = np.arange(3000, 70_001, 7), np.array([0.5, 0, 1]), np.array([2.0, 1, 4])
    expected = (X[rows][:, COLUMNS] - mean) / scale
    np.testing.assert_array_equal(store.dense(store.number[COLUMNS], rows, mean, scale), expected.T)


@pytest.mark.parametrize("seed", range(3))
def test_columns_that_come_and_go_leave_the_others_as_they_were(store, seed):
    rng, rows = np.random.default_rng(seed), np.arange(len(X))
    own = store.add(X[:, :1] + 1)
    for _ in range(6):
        staying = np.intersect1d(store.fetched, kept := rng.integers(12, size=5))
        numbers = store.number[staying]
        store.keep_only(kept)
        np.testing.assert_array_equal(store.fetched, staying)
        store.fetch(rng.integers(12, size=4))
        np.testing.assert_array_equal(store.number[staying], numbers)

        columns = np.r_[0, own, store.number[store.fetched]]
        expected = np.column_stack([np.ones(len(X)), X[:, 0] + 1, X[:, store.fetched]])
        found = store.dense(columns, rows, np.zeros(len(columns)), np.ones(len(columns)))
        np.testing.assert_array_equal(found, expected.T)
        assert len(store._values) == np.count_nonzero(expected)
