import numpy as np
import pytest
import reference
from reference import against_zero, example
from scipy import optimize, sparse
from tools import SIGNED

import spatialising as sp
from spatialising._matrix import Matrix
from spatialising.model._select.problems import Groups
from spatialising.model._select.select import fit_groups
from spatialising.model._select.settings import Settings

X, CODES, GRAPH = example(600)
Y = 2 * CODES - 1


def refit(genes, alpha=0.0, bound=np.inf):
    """The design (1, neighbour sum, genes), and its unpenalised estimates by scipy."""
    design = np.column_stack([np.ones(len(Y)), GRAPH @ Y, X[:, genes]])
    result = optimize.minimize(
        lambda theta: reference.losses(against_zero(design @ theta), CODES, alpha).sum(),
        np.zeros(design.shape[1]),
        bounds=[(None, None), (-bound, bound)] + [(None, None)] * len(genes),
        tol=1e-13,
    )
    return design, result


def fit_potts(matrix, codes, *arguments):
    return fit_groups(matrix, Groups(codes, range(codes.max() + 1), joint=True), *arguments)


def sandwich(design, eta, alpha, neighbours, codes=CODES):
    p = 1 / (1 + np.exp(-2 * eta))
    curvature = 4 * p * (1 - p) * (p**alpha * (1 - p) + p * (1 - p) ** alpha)
    scores = design * reference.slopes(against_zero(eta), codes, alpha)[:, 1:]
    inverse = np.linalg.inv(design.T * curvature @ design)
    return np.sqrt(np.diag(inverse @ scores.T @ (scores + neighbours @ scores) @ inverse))


@pytest.mark.parametrize("alpha", [0, 0.5])
def test_estimates_and_errors_are_those_of_an_unpenalised_refit(alpha):
    fit = sp.model.fit(X, Y, GRAPH, robustness=alpha, lambdas=0.015)
    assert len(fit.selected) > 8  # more than one set of lanes
    design, result = refit(fit.selected, alpha)
    estimates = [fit.intercept, fit.beta, *fit.coef[fit.selected]]
    np.testing.assert_allclose(estimates, result.x, atol=3e-3)
    errors = sandwich(design, design @ result.x, alpha, GRAPH > 0)
    np.testing.assert_allclose([fit.beta_se, *fit.se[fit.selected]], errors[1:], rtol=3e-3)
    assert (fit.note, fit.converged, fit.at_bound) == ("", True, False)


def test_errors_on_many_cells_skip_only_what_does_not_show():
    X, codes, graph = example(40_000, 100, n_classes=20)
    y = np.where(codes == 0, 1, -1)
    fit = sp.model.fit(sparse.csr_array(X), y, graph, lambdas=2e-4)
    assert len(fit.selected) > 64  # sparse, so in more than one panel
    design = np.column_stack([np.ones(len(y)), graph @ y, X[:, fit.selected]])
    errors = sandwich(design, fit.log_odds.astype(np.float64) / 2, 0, graph > 0, (y > 0) * 1)
    np.testing.assert_allclose([fit.beta_se, *fit.se[fit.selected]], errors[1:], rtol=3e-3)


def test_at_the_bound_genes_keep_it_and_beta_drops_it():
    fit = sp.model.fit(X, Y, GRAPH, max_beta=0.2)
    assert fit.at_bound
    assert fit.beta_penalized == pytest.approx(0.2)
    np.testing.assert_allclose(fit.coef[fit.selected], refit(fit.selected, 0, 0.2)[1].x[2:], 1e-3)
    assert fit.beta == pytest.approx(refit(fit.selected)[1].x[1], 1e-3)


def test_a_dense_graph_drops_the_edge_term_and_says_so():
    weights = np.triu(np.random.default_rng(0).normal(0, 600**-0.5, (600, 600)), 1)
    fit = sp.model.fit(X, Y, graph := weights + weights.T)
    design = np.column_stack([np.ones(600), graph @ Y, X[:, fit.selected]])
    errors = sandwich(design, fit.log_odds / 2, 0, 0 * graph)
    np.testing.assert_allclose(fit.se[fit.selected], errors[2:], rtol=1e-3)
    assert "ignore the correlation" in fit.note


def test_free_of_the_bound_the_choice_is_plain_bic():
    fit = sp.model.fit(X, Y, GRAPH)
    np.testing.assert_allclose(fit.criterion, fit.path.bic)
    assert fit.lambda_ == fit.path.lambdas[fit.path.bic.argmin()]
    assert {0, 1} <= set(fit.selected)


def test_ebic_judges_the_refit():
    fit = sp.model.fit(X, Y, GRAPH, criterion="ebic", lambdas=[0.2, 0.05, 0.03])
    for row, score in zip(fit.path.coef.toarray(), fit.criterion, strict=True):
        genes = np.flatnonzero(row)
        expected = 2 * refit(genes)[1].fun + len(genes) * np.log(600 * 60)
        assert score == pytest.approx(expected, abs=0.05)


def test_max_genes_takes_the_best_lambda_within_it():
    free, held = (sp.model.fit(X, Y, GRAPH, max_genes=most) for most in (None, 1))
    assert len(free.selected) > len(held.selected) == 1
    with pytest.raises(ValueError, match="max_genes"):
        sp.model.fit(X, Y, GRAPH, max_genes=1, lambdas=0.01)


def test_max_genes_splits_genes_that_enter_within_one_step():
    noise = np.random.default_rng(0).normal(size=(600, 2))
    equals = noise + CODES[:, None]
    assert sp.model.fit(equals, Y, GRAPH, beta=0).path.coef[[1]].nnz == 2
    assert len(sp.model.fit(equals, Y, GRAPH, beta=0, max_genes=1).selected) == 1


def test_a_separating_gene_gives_finite_estimates_and_a_note():
    fit = sp.model.fit(np.column_stack([X, CODES]), Y, GRAPH)
    assert fit.selected.tolist() == [60]
    assert np.isfinite([fit.coef[60], fit.se[60], fit.beta, fit.beta_se]).all()
    assert "separated" in fit.note


def test_the_defaults_keep_out_smooth_genes_however_many_cells_there_are():
    def decoys(adata, **options):
        sp.tl.ising_select(adata, "domain", 6, **options)
        chosen = adata.var["kind"][adata.var["ising_selected"]]
        assert (chosen == "marker").sum() >= 6
        return (chosen == "decoy").sum()

    for n in (16_000, 2000):
        adata = sp.sim.tissue(n, 130, n_decoys=100)
        by_lasso = decoys(adata, max_beta=0, **SIGNED)
        assert 10 * decoys(adata) <= by_lasso
    assert 4 * decoys(adata, **SIGNED) <= by_lasso  # among few cells the neighbours alone do much


def test_groups_fitted_together_get_what_they_get_alone():
    X, codes, graph = example(600, n_classes=5)
    labels = [np.where(codes == code, 1, -1) for code in range(5)]
    for y, fit in zip(
        labels,
        fit_groups(Matrix(X), Groups(codes, range(5)), graph, Settings(max_beta=1.5)),
        strict=True,
    ):
        np.testing.assert_allclose(
            fit.coef, sp.model.fit(X, y, graph, max_beta=1.5).coef, atol=1e-3
        )


@pytest.mark.parametrize("alpha", [0, 0.5])
def test_potts_with_two_classes_is_the_binary_model(alpha):
    settings = Settings(alpha, lambdas=[0.1, 0.05, 0.03], tol=1e-5)
    binary = fit_groups(Matrix(X), Groups(CODES, [1]), GRAPH, settings)[0]
    low, high = fit_potts(Matrix(X), CODES, GRAPH, settings)
    difference = (high.path.coef - low.path.coef).toarray()
    np.testing.assert_allclose(difference, binary.path.coef.toarray(), atol=1e-4)
    np.testing.assert_allclose(high.path.beta, binary.path.beta, atol=1e-4)
    np.testing.assert_allclose(high.path.loss, binary.path.loss, atol=1e-5)


@pytest.mark.parametrize("alpha", [0, 0.5])
@pytest.mark.parametrize("bound", [0.3, 9])
def test_potts_is_optimal_at_every_lambda(alpha, bound):
    X, codes, graph = example(600, n_classes=4)
    fits = fit_potts(Matrix(sparse.csr_array(X)), codes, graph, Settings(alpha, max_beta=bound))
    paths, votes = [fit.path for fit in fits], graph @ np.eye(4)[codes]
    weights = reference.fourth_moment_weights(X)[:, None]
    for step, (lambda_, beta) in enumerate(zip(paths[0].lambdas, paths[0].beta, strict=True)):
        coef = np.column_stack([path.coef.toarray()[step] for path in paths])
        eta = [path.intercept[step] for path in paths] + X @ coef + beta * votes
        r = reference.slopes(eta, codes, alpha) / 600
        violations = [
            reference.gene_violation(X.T @ r, coef, lambda_, weights),
            reference.beta_violation((r * votes).sum(), beta, -bound, bound),
            *abs(r.sum(axis=0)),
        ]
        assert max(violations) < 1e-3 * lambda_
    assert all(code in fit.selected for code, fit in enumerate(fits))


def test_potts_errors_are_the_sandwich_with_a_covariate_too():
    X, codes, graph = example(600, n_classes=3)
    covariate = np.cos(np.arange(600))[:, None]
    fits = fit_potts(Matrix(X), codes, graph, Settings(max_beta=None), covariate)
    members, p = np.eye(3)[codes], 1 / (1 + np.exp(-np.array([fit.log_odds for fit in fits]).T))
    # The derivatives of η, as (parameters, cells, classes). Class 0 is the free terms' baseline.
    terms = [np.outer(X[:, j], np.eye(3)[c]) for c, fit in enumerate(fits) for j in fit.selected]
    terms += [graph @ members]
    terms += [np.outer(x, np.eye(3)[c]) for x in (np.ones(600), covariate) for c in (1, 2)]
    centred = np.array([term - (term * p).sum(axis=1, keepdims=True) for term in terms])
    inverse = np.linalg.inv(4 * np.einsum("aic,bic,ic->ab", centred, centred, p))
    scores = 2 * (centred * members).sum(axis=2).T
    expected = np.sqrt(np.diag(inverse @ scores.T @ (scores + (graph > 0) @ scores) @ inverse))
    errors = np.concatenate([*(fit.se[fit.selected] for fit in fits), [fits[0].beta_se]])
    np.testing.assert_allclose(errors, expected[:-4], rtol=3e-3)
    assert fits[0].note == ""


def test_weak_markers_come_in_once_there_are_enough_cells():
    adata = sp.sim.tissue(32_000, 40, n_decoys=0, fold_change=1.3)
    sp.tl.ising_select(adata, "domain", 6)
    assert adata.uns["ising"]["groups"]["at_bound"].all()
    assert adata.var["ising_selected"].equals(adata.var["kind"] == "marker")
