"""What holds for every plot of a selection."""

from functools import cache

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import spatialising as sp

PLOTS = ["path", "criterion", "coefficients", "spatial", "recluster"]
AWKWARD = "_$a^$ layer 2/3 intratelencephalic glutamatergic neuron "  # not valid mathtext


@cache
def with_long_names(n_groups):
    markers = 7 if n_groups == 2 else 2
    adata = sp.sim.tissue(1200, 60, n_domains=n_groups, n_markers=markers, fold_change=3)
    adata.obs["domain"] = adata.obs["domain"].cat.rename_categories(lambda name: AWKWARD + name)
    adata.var_names = "_$x^$_ENSG00000123456_" + adata.var_names
    sp.tl.ising_select(adata, "domain")
    sp.tl.recluster(adata)
    return adata


@pytest.mark.parametrize("n_groups", [2, 7, 20])
@pytest.mark.parametrize("plot", PLOTS)
def test_long_names_fit_and_stay_text(plot, n_groups, assert_legible):
    getattr(sp.pl, plot)(with_long_names(n_groups), show=False)
    assert any(r"_\$a^\$" in text for text in assert_legible(plt.gcf()))


@pytest.mark.parametrize("plot", PLOTS)
def test_large_type_fits(plot, assert_legible):
    with plt.rc_context({"font.size": 14, "axes.grid": True, "figure.autolayout": True}):
        getattr(sp.pl, plot)(with_long_names(2), show=False)
        assert_legible(plt.gcf())


@pytest.mark.parametrize("plot", PLOTS[:-1])
@pytest.mark.parametrize("options", [{"lambdas": 10.0}, {"mask_var": "background"}], ids=str)
def test_an_empty_selection_with_a_skipped_group(plot, options, fitted, assert_legible):
    fitted.obs["domain"] = np.where(np.arange(fitted.n_obs) < 2, "tiny", fitted.obs["domain"])
    fitted.var["background"] = fitted.var["kind"] == "background"
    sp.tl.ising_select(fitted, "domain", **options)
    assert len(fitted.uns["ising"]["selected_genes"]) == 0
    getattr(sp.pl, plot)(fitted, show=False)
    assert "tiny" in " ".join(assert_legible(plt.gcf()))


@pytest.mark.parametrize("plot", PLOTS)
def test_a_saved_result_draws_the_same_picture_and_nothing_is_changed(plot, fitted, tmp_path):
    def picture(adata):
        getattr(sp.pl, plot)(adata, show=False)
        plt.gcf().canvas.draw()
        return np.array(plt.gcf().canvas.buffer_rgba())

    fitted.write_h5ad(tmp_path / "saved.h5ad")
    obs, keys = fitted.obs.copy(), set(fitted.uns)
    backed = ad.read_h5ad(tmp_path / "saved.h5ad", backed="r")
    np.testing.assert_array_equal(picture(backed), picture(fitted))
    backed.file.close()
    pd.testing.assert_frame_equal(fitted.obs, obs)
    assert set(fitted.uns) == keys


@pytest.mark.parametrize("plot", PLOTS)
def test_says_what_to_run_first(plot, fitted):
    fitted.uns.clear()
    with pytest.raises(KeyError, match=r"Run sp\.tl\."):
        getattr(sp.pl, plot)(fitted)
    assert not plt.get_fignums()


def test_draws_on_the_axes_given(fitted):
    figure, axes = plt.subplots(1, 3, figsize=(9, 3))
    assert sp.pl.path(fitted, ax=axes, show=False) == list(axes)
    assert sp.pl.path(fitted, "domain_1", ax=axes[0], show=False) is axes[0]
    assert len(sp.pl.criterion(fitted, ax=axes[1], show=False)) == 3
    assert plt.get_fignums() == [figure.number]
    assert tuple(figure.get_size_inches()) == (9, 3)
    with pytest.raises(ValueError, match="3 panels"):
        sp.pl.path(fitted, ax=axes[:2])


def test_one_axes_of_a_constrained_figure_is_divided_legibly(fitted, assert_legible):
    figure, ax = plt.subplots(figsize=(10, 2), layout="constrained")
    axes = sp.pl.coefficients(fitted, ax=ax, show=False)
    ax.remove()
    assert_legible(figure)
    assert sum(axis.get_position().width for axis in axes) > 0.6


def test_shows_by_default(fitted, monkeypatch):
    shown = []
    monkeypatch.setattr(plt, "show", lambda: shown.append(True))
    assert sp.pl.criterion(fitted) is None
    assert shown == [True]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"groups": "domain1"}, KeyError, "Did you mean 'domain_1'"),
        ({"groups": []}, ValueError, "groups is empty"),
        ({"ncols": 0}, ValueError, "ncols"),
        ({"n_genes": -1}, ValueError, "n_genes"),
        ({"gene_symbols": "symbol"}, KeyError, "not in adata.var"),
    ],
)
@pytest.mark.parametrize("plot", ["path", "coefficients", "spatial"])
def test_bad_options(plot, options, error, message, fitted):
    with pytest.raises(error, match=message):
        getattr(sp.pl, plot)(fitted, **options, show=False)
