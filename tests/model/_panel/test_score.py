import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from spatialising.model._panel.folds import stratified_folds
from spatialising.model._panel.score import balanced_logistic


@pytest.mark.parametrize("sizes", [[300, 20], [200, 50, 6], [70] * 40])
def test_the_classifier_is_scikit_learns(sizes):
    rng, codes = np.random.default_rng(0), np.arange(len(sizes)).repeat(sizes)
    values = rng.normal(size=(len(sizes), 4))[codes] + rng.normal(size=(len(codes), 4))
    coef, intercept = balanced_logistic(values, codes)
    model = LogisticRegression(class_weight="balanced", tol=1e-9, max_iter=5000).fit(values, codes)
    odds = np.exp(values @ coef.T + intercept)
    found = odds / odds.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(found, model.predict_proba(values), atol=0.01)


def test_stratified_folds_share_out_every_group_whatever_the_order_of_the_rows():
    codes = np.repeat([0, 1, 2], [101, 5, 30])
    folds = stratified_folds(np.arange(136), codes, np.random.default_rng(0))
    counts = np.bincount(4 * codes + folds).reshape(3, 4)
    assert np.ptp(counts, axis=1).tolist() == [1, 1, 1]
    rows = np.random.default_rng(1).permutation(136)
    again = stratified_folds(np.argsort(rows), codes[rows], np.random.default_rng(0))
    np.testing.assert_array_equal(again, folds[rows])
