import numpy as np
import pytest
from numpy.testing import assert_allclose

from spatialising.model._markers.moderation import fit_prior, moderate

# limma 3.54.1 was given these in R, with 4 degrees of freedom and `covariate = sqrt(i)`.
INDEX = np.arange(1, 41)
VARIANCES, LEVEL = np.exp(1.6 * np.sin(INDEX**2) + np.cos(INDEX / 9)), np.sqrt(INDEX)


def test_the_prior_is_that_of_limmas_fitfdist():
    scale, df = fit_prior(VARIANCES, 4, LEVEL)
    assert_allclose([df, *scale[[0, 19, 39]]], [3.82635614, 3.70606987, 0.45326241, 0.47449691])
    scale, df = fit_prior(VARIANCES[:12], 4, LEVEL[:12])  # too few for a trend: no covariate in R
    assert_allclose([df, *scale], [3.34251169, *[1.534639] * 12])


def test_the_variances_are_those_of_limmas_squeezevar():
    moderated = moderate(VARIANCES, 4, LEVEL)[0]
    assert_allclose(moderated[[0, 1, 19, 39]], [7.11869711, 1.81225437, 0.29303598, 0.34082071])


def test_an_outlier_stays_one_even_where_all_other_genes_agree():
    variances = np.r_[30, np.random.default_rng(0).chisquare(7, 999) / 7]
    moderated = moderate(variances, 7, np.zeros(1000))[0]
    assert moderated[0] > 10
    assert moderated[1:].std() < 0.5 * variances[1:].std()


@pytest.mark.parametrize("variances", [[2.0], [1.0, 3.0], [0.0] * 40, [0.0] * 39 + [1.0]])
def test_few_or_degenerate_genes_give_finite_variances(variances):
    moderated, df = moderate(np.array(variances), 3, np.arange(len(variances)) % 2)
    assert (np.isfinite(moderated) & (moderated > 0) & (df >= 3)).all()
