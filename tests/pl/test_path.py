import numpy as np
import pytest

import spatialising as sp


def of_group(adata, table, group):
    return adata.uns["ising"][table].query("group == @group")


def test_named_curves_cross_the_chosen_penalty_at_the_stored_coefficients(fitted):
    fitted.var["symbol"] = fitted.var_names.str.upper()
    ax = sp.pl.path(fitted, "domain_2", gene_symbols="symbol", show=False)
    chosen = of_group(fitted, "groups", "domain_2")["lambda"].item()
    expected = of_group(fitted, "coefficients", "domain_2")
    curves = {line.get_label(): dict(line.get_xydata()) for line in ax.lines}
    assert {text.get_text() for text in ax.texts} == set(expected["gene"].str.upper())
    for gene, coef in zip(expected["gene"], expected["coef_penalized"], strict=True):
        assert curves[gene.upper()][chosen] == pytest.approx(coef, rel=1e-5)
    assert [line.get_xdata()[0] for line in ax.lines if line.get_linestyle() == "--"] == [chosen]


@pytest.mark.parametrize("name", ["bic", "ebic"])
def test_the_dot_is_at_the_minimum_of_the_criterion(name, fitted):
    sp.tl.ising_select(fitted, "domain", criterion=name, min_gain=0)
    ax = sp.pl.criterion(fitted, "domain_0", show=False)
    dashes, curve, dot = ax.lines
    np.testing.assert_array_equal(dot.get_xydata()[0], min(curve.get_xydata(), key=lambda p: p[1]))
    assert dashes.get_xdata()[0] == dot.get_xydata()[0, 0]
    assert ax.get_ylabel().startswith(name.upper())


@pytest.mark.parametrize(("min_gain", "bound"), [(0, 0.1), (0, None), (0.5, None)])
def test_the_curve_is_called_bic_only_if_it_is(min_gain, bound, fitted):
    plain = {"only_positive": False, "drop_smooth": False, "max_beta": bound}
    sp.tl.ising_select(fitted, "domain", groups="domain_0", min_gain=min_gain, **plain)
    ax = sp.pl.criterion(fitted, show=False)
    lambdas, curve = ax.lines[1].get_data()
    y = np.where(fitted.obs["domain"] == "domain_0", 1, -1)
    graph = fitted.obsp["ising_connectivities"]
    loss = sp.model.fit_path(fitted.X, y, graph, lambdas=np.array(lambdas), max_beta=bound).loss
    # Two solutions within the tolerance can differ by a gene that is just entering.
    n_selected = of_group(fitted, "path", "domain_0")["n_selected"]
    bic = 2 * fitted.n_obs * loss + n_selected * np.log(fitted.n_obs)
    assert np.allclose(curve, bic, atol=0.5) == (min_gain == 0)
    assert ax.get_ylabel() == ("deviance + price of genes" if min_gain else "BIC")


def test_the_joint_model_has_one_criterion(fitted):
    sp.tl.ising_select(fitted, "domain", multiclass="potts")
    ax = sp.pl.criterion(fitted, show=False)
    assert ax.get_title() == "all groups"
    assert f"{fitted.var['ising_selected'].sum()} genes" in ax.get_xlabel()
    for group in fitted.obs["domain"].unique():
        stored = of_group(fitted, "path", group)["criterion"]
        np.testing.assert_array_equal(ax.lines[1].get_ydata(), stored)


def test_titles_say_what_was_compared(fitted):
    def titles(**options):
        sp.tl.ising_select(fitted, "label", **options)
        return [ax.get_title() for ax in np.ravel(sp.pl.path(fitted, show=False))]

    fitted.obs["label"] = fitted.obs["domain"].cat.codes
    assert titles(groups=[0, 2]) == ["label 0", "label 2"]
    assert titles(reference=1) == ["label 0 vs 1", "label 2 vs 1"]
    fitted.obs["label"] = fitted.obs["label"] == fitted.obs["label"].value_counts().idxmin()
    assert titles() == ["True vs False"]


@pytest.mark.parametrize("plot", [sp.pl.path, sp.pl.criterion])
def test_a_path_that_no_gene_entered_says_so(plot, fitted):
    sp.tl.ising_select(fitted, "domain", mask_var=fitted.var["kind"] == "background")
    ax = plot(fitted, "domain_0", show=False)
    assert (len(ax.lines), ax.texts[0].get_text()[:15]) == (0, "No gene entered")
