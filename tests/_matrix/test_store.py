import numpy as np
import pytest
from scipy import sparse

from spatialising._lanes import LANES
from spatialising._matrix import ColumnStore, Matrix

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
