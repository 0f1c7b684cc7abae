import numpy as np
import pytest
from matplotlib.colors import to_hex

import spatialising as sp


def genes_of(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def column(ax, heading):
    (x,) = [text.get_position()[0] for text in ax.texts if text.get_text() == heading]
    return [
        float(t.get_text())
        for t in ax.texts
        if t.get_position()[0] == x and t.get_position()[1] >= 0
    ]


def test_draws_each_gene_with_its_evidence_in_the_users_colour(fitted):
    fitted.uns["domain_colors"] = ["#111111", "#222222", "#333333"]
    ax = sp.pl.coefficients(fitted, "domain_1", show=False)
    assert genes_of(ax) == list(sp.get.ising_genes(fitted, "domain_1")["gene"])
    X, inside = fitted[:, genes_of(ax)].X.toarray(), fitted.obs["domain"] == "domain_1"
    fold = np.expm1(X[inside].mean(axis=0)) / np.expm1(X[~inside].mean(axis=0))
    assert [bar.get_width() for bar in ax.containers[0]] == pytest.approx(np.log2(fold), abs=1e-4)
    assert column(ax, "% in") == pytest.approx(100 * (X[inside] > 0).mean(axis=0), abs=0.501)
    assert column(ax, "% out") == pytest.approx(100 * (X[~inside] > 0).mean(axis=0), abs=0.501)
    pvals = sp.get.ising_genes(fitted, "domain_1")["pvals_adj"]
    assert column(ax, "adj. p") == pytest.approx(list(pvals), rel=0.34, abs=0)
    assert to_hex(ax.containers[0][0].get_facecolor()) == "#222222"


def test_centred_values_have_no_fold_change_so_coefficients_stand_in(fitted):
    fitted.X = fitted.X.toarray() - 1
    ax = sp.pl.coefficients(fitted, "domain_1", show=False)
    expected = sp.get.ising_genes(fitted, "domain_1")["coef"]
    assert [bar.get_width() for bar in ax.containers[0]] == list(expected)
    assert ax.get_xlabel() == "coefficient"
    assert "% in" not in [text.get_text() for text in ax.texts]


def test_says_when_genes_are_left_out(fitted):
    ax = sp.pl.coefficients(fitted, "domain_1", n_genes=1, show=False)
    genes = sp.get.ising_genes(fitted, "domain_1")["gene"]
    assert genes_of(ax) == [genes[0]]
    assert f"1 of {len(genes)} genes" in ax.get_xlabel()
