import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import spatialising as sp


def test_draws_follow_the_stated_model():
    data = sp.sim.design(sp.sim.erdos_renyi(40_000, 3 / 40_000), 6, 3, n_sweeps=30)
    lags = np.abs(np.subtract.outer(range(6), range(6)))
    np.testing.assert_allclose(np.cov(data.X.T), 0.2**lags, atol=0.025)
    assert ((np.abs(data.coef[:3]) >= 0.5) & (np.abs(data.coef[:3]) <= 1)).all()
    assert not data.coef[3:].any()
    columns = np.column_stack([data.X, data.graph @ data.y])
    fitted = LogisticRegression().fit(columns, data.y).coef_[0] / 2
    np.testing.assert_allclose(fitted, [*data.coef, 0.3], atol=0.04)


def test_score():
    data = sp.sim.design(sp.sim.lattice(5), 4, 2)
    estimate = data.coef + np.array([0, 0, 3, 0])
    assert data.score(estimate, beta=4.3) == pytest.approx((7, 5, 1, 0))
    assert data.score(np.zeros(4)).n_missed == 2
    with pytest.raises(ValueError, match="shape"):
        data.score([1.0])


def test_anndata_holds_the_same_draw():
    data = sp.sim.design(sp.sim.lattice(30), 4, 2)
    adata = data.to_anndata()
    np.testing.assert_array_equal(adata.X, data.X)
    np.testing.assert_array_equal(adata.obs["label"].astype(int), data.y)
    np.testing.assert_array_equal(adata.var["true_coef"], data.coef)
    np.testing.assert_array_equal(adata.obsp["connectivities"].toarray(), data.graph.toarray())


def test_more_active_genes_than_genes_is_refused():
    with pytest.raises(ValueError, match="cannot exceed"):
        sp.sim.design(sp.sim.lattice(5), 2, 3)


def test_a_row_of_a_path_can_be_scored():
    data = sp.sim.design(sp.sim.lattice(200), 6, 2)
    coef = sp.model.fit_path(data.X, data.y, data.graph, lambdas=0.02, beta=data.beta).coef
    assert data.score(coef[0]).l1 == pytest.approx(abs(coef.toarray() - data.coef).sum())
