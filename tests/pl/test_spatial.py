import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

import spatialising as sp
from spatialising.pl import _maps


def colors_at(ax, points, dpi=200):
    """What a reader sees at these points of a map."""
    ax.figure.set_dpi(dpi)
    ax.figure.canvas.draw()
    picture = np.asarray(ax.figure.canvas.buffer_rgba())[::-1]
    x, y = ax.transData.transform(points).astype(int).T
    return picture[y, x] / 255


def visium(shade, scale=0.1):
    return {
        "images": {"lowres": np.full((300, 300, 3), shade)},
        "scalefactors": {"tissue_lowres_scalef": scale, "spot_diameter_fullres": 55.0},
    }


@pytest.fixture(params=["dots", "pixels"])
def _both_ways(request, monkeypatch):
    if request.param == "pixels":
        monkeypatch.setattr(_maps, "_MAX_DOTS", 0)


@pytest.mark.usefixtures("_both_ways")
@pytest.mark.parametrize("scale", [None, 0.1], ids=["bare", "image"])
def test_each_cell_shows_its_own_value(scale, fitted):
    fitted.uns["domain_colors"] = palette = np.array(["#ff0000", "#00ff00", "#0000ff"])
    if scale:
        fitted.uns["spatial"] = {"section": visium(0.5, scale)}
    axes = sp.pl.spatial(fitted, ["domain", "marker_0", "ising_prob"], show=False)
    points = fitted.obsm["spatial"] * (scale or 1)
    labels, gene, suspect = (colors_at(ax, points) for ax in axes)
    assert np.mean([to_hex(c) for c in labels] == palette[fitted.obs["domain"].cat.codes]) > 0.98
    values = fitted[:, "marker_0"].X.toarray().ravel()
    assert np.mean(abs(gene - plt.get_cmap()(values / values.max())).max(axis=1) < 0.02) > 0.98
    assert suspect[fitted.obs["ising_prob"].argmin(), 2] < np.median(suspect[:, 2]) - 0.2
    assert axes[0].yaxis_inverted()
    assert any(image.get_array().shape == (300, 300, 3) for image in axes[0].images) == bool(scale)


def test_pixels_do_not_brighten_where_cells_are_dense(fitted, monkeypatch):
    monkeypatch.setattr(_maps, "_MAX_DOTS", 0)
    half = fitted.n_obs // 2
    fitted.obsm["spatial"] = np.array([[0.0, 0.0]] * half + [[9.0, 9.0]] * half)
    fitted.obs["value"] = np.r_[np.resize([0.0, 1.0], half), 0.5, np.full(half - 1, np.nan)]
    ax = sp.pl.spatial(fitted, "value", show=False)
    np.testing.assert_allclose(
        colors_at(ax, [[0, 0], [9, 9]]), [plt.get_cmap()(0.5)] * 2, atol=0.01
    )


def test_each_of_36000_cells_can_be_seen():
    adata = sp.sim.tissue(200, 10, n_domains=2)
    sp.tl.ising_select(adata, "domain")
    adata = ad.concat([adata] * 180, index_unique="-", uns_merge="first")
    adata.obsm["spatial"] = np.argwhere(np.ones((200, 180)))
    adata.obs["chequers"] = adata.obsm["spatial"].sum(axis=1) % 2
    with pytest.warns(UserWarning, match="stale"):
        ax = sp.pl.spatial(adata, "chequers", cmap="gray", show=False)
    seen = colors_at(ax, adata.obsm["spatial"], dpi=400)[:, 0].round()
    assert np.mean(seen == adata.obs["chequers"]) > 0.98


def test_by_default_each_group_shows_its_best_gene():
    adata = sp.sim.tissue(1500, 40, n_domains=9, n_markers=2, n_decoys=0, fold_change=8)
    sp.tl.ising_select(adata, "domain")
    labels, *genes = sp.pl.spatial(adata, show=False)
    best = [f"{genes[0]}\nhigher in {group}" for group, genes in sp.get.markers(adata).items()]
    assert (labels.get_title(), len(labels.texts), len(best)) == ("domain", 0, 9)
    assert [ax.get_title() for ax in genes] == best
    dots = genes[0].collections[0]
    assert np.mean(dots.get_array() > dots.get_clim()[1]) == pytest.approx(0.01, abs=0.002)


def test_the_scale_of_a_rare_groups_marker_reaches_its_cells():
    adata = sp.sim.tissue(2000, 20, n_domains=2)
    is_rare = np.arange(2000) % 200 == 0
    adata.obs["type"] = np.where(is_rare, "rare", "common")
    adata.X = adata.X.toarray()
    adata.X[:, -1] = np.random.default_rng(0).random(2000) + 5 * is_rare
    sp.tl.ising_select(adata, "type", drop_smooth=False)
    _, gene = sp.pl.spatial(adata, groups="rare", show=False)
    assert gene.collections[0].get_clim()[1] > 5


def test_groups_take_turns_and_those_left_out_are_named(fitted):
    def groups(axes):
        return list(fitted.var.loc[[ax.get_title().split()[0] for ax in axes[1:]], "marker_of"])

    axes = sp.pl.spatial(fitted, groups=["domain_2", "domain_0"], n_genes=3, show=False)
    assert groups(axes) == ["domain_2", "domain_0", "domain_2"]
    axes = sp.pl.spatial(fitted, n_genes=1, show=False)
    assert groups(axes) == ["domain_0"]
    assert axes[0].texts[0].get_text() == "Not shown: 'domain_1', 'domain_2'"


def test_a_shared_gene_names_all_its_groups_and_a_group_without_genes_is_named(fitted):
    table = fitted.uns["ising"]["coefficients"]
    table = table[(table["coef"] > 0) & (table["group"] != "domain_1")]
    fitted.uns["ising"]["coefficients"] = table.drop_duplicates("group").assign(gene="marker_0")
    labels, gene = sp.pl.spatial(fitted, show=False)
    assert gene.get_title() == "marker_0\nhigher in domain_0, domain_2"
    assert labels.texts[0].get_text() == "No gene for 'domain_1'"


def test_many_layers_on_a_few_slides_keep_the_figure_narrow(assert_legible):
    adata = sp.sim.tissue(200, 20, n_domains=2, n_slides=2)
    sp.tl.ising_select(adata, "domain", library_key="slide")
    axes = sp.pl.spatial(adata, ["domain", *adata.var_names[:8]], show=False)
    assert [ax.get_title() for ax in axes[:2]] == ["domain\nslide_0", "domain\nslide_1"]
    assert len({round(ax.get_position().x0, 3) for ax in axes}) == 4
    assert assert_legible(axes[0].figure).count("domain_0") == 1


def test_a_gene_selected_for_its_absence_says_so(fitted):
    table = fitted.uns["ising"]["coefficients"]
    table["coef"] = -abs(table["coef"])
    _, gene = sp.pl.spatial(fitted, groups="domain_1", show=False)
    assert gene.get_title().endswith("\nlower in domain_1")


def test_the_colour_scale_takes_numbers_and_percentiles(fitted):
    def limits(**options):
        return sp.pl.spatial(fitted, "depth", **options, show=False).collections[0].get_clim()

    fitted.obs["depth"] = np.linspace(0, 200, fitted.n_obs)
    assert limits() == (0, 200)
    assert limits(vmin=10, vmax="p97.5") == pytest.approx((10, 195))
    assert limits(vmax=0) == (-1, 0)
    with pytest.raises(ValueError, match="vmin=3 must be below vmax=1"):
        limits(vmin=3, vmax=1)
    fitted.obs["depth"] = 0.2 * (np.arange(fitted.n_obs) == 0)
    assert limits(vmax="p99") == (0, 0.2)
    with pytest.raises(ValueError, match="such as 'p99', not '99%'"):
        limits(vmax="99%")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": "domain_0"}, "either color, or groups"),
        ({"size": -1}, "size must be a positive number"),
        ({"vmax": np.nan}, "a number or a percentile"),
        ({"ax": "left"}, "matplotlib axes, not a str"),
    ],
)
def test_refuses_options_that_it_could_not_follow(options, message, fitted):
    with pytest.raises((ValueError, TypeError), match=message):
        sp.pl.spatial(fitted, "marker_0", **options, show=False)


def test_reads_the_selections_layer_and_cells_by_symbol(fitted):
    fitted.layers["doubled"] = 2 * fitted.X
    fitted.var["symbol"] = fitted.var_names.str.upper()
    keep = np.arange(fitted.n_obs) % 3 > 0
    fitted.obsm["spatial"][~keep] = np.nan
    sp.tl.ising_select(fitted, "domain", layer="doubled", mask_obs=keep)
    ax = sp.pl.spatial(fitted, "MARKER_1", gene_symbols="symbol", show=False)
    expected = 2 * fitted[keep, "marker_1"].X.toarray().ravel()
    np.testing.assert_array_equal(ax.collections[0].get_array(), np.sort(expected))
    with pytest.raises(KeyError, match="Did you mean 'marker_1'"):
        sp.pl.spatial(fitted, "marker1")


def test_a_symbol_that_two_genes_share_is_refused(fitted):
    fitted.var["symbol"] = fitted.var_names.str.replace("marker_1", "marker_0").str.upper()
    with pytest.raises(ValueError, match=r"symbol 'MARKER_0'.*marker_0.*marker_1"):
        sp.pl.spatial(fitted, "MARKER_0", gene_symbols="symbol")


def test_slides_get_their_own_panel_and_image_on_one_scale(assert_legible):
    adata = sp.sim.tissue(200, 20, n_domains=2, n_slides=2)
    adata.uns["spatial"] = {"slide_1": visium(0.75), "slide_0": visium(0.25)}
    sp.tl.ising_select(adata, "domain")
    axes = sp.pl.spatial(adata, "marker_0", show=False)
    assert [ax.get_title() for ax in axes] == ["marker_0\nslide_0", "marker_0\nslide_1"]
    assert [ax.images[0].get_array().max() for ax in axes] == [0.25, 0.75]
    assert axes[0].collections[0].get_clim() == axes[1].collections[0].get_clim()
    assert_legible(axes[0].figure)
    assert not sp.pl.spatial(adata, "domain", library_id="slide_1", img=False, show=False).images
    with pytest.raises(KeyError, match="slide_1"):
        sp.pl.spatial(adata, library_id="slide1")

    alone = adata[adata.obs["slide"] == "slide_1"].copy()
    sp.tl.ising_select(alone, "domain")
    assert sp.pl.spatial(alone, "domain", show=False).images[0].get_array().max() == 0.75


def test_a_subset_is_drawn_with_a_warning(fitted):
    with pytest.warns(UserWarning, match="stale"):
        axes = sp.pl.spatial(fitted[:100, 2:], show=False)
    assert len(axes[0].collections[0].get_offsets()) == 100
    assert "marker_0" not in [ax.get_title().splitlines()[0] for ax in axes]


def test_a_table_of_a_spatialdata(fitted):
    from spatialdata import SpatialData
    from spatialdata.models import TableModel

    sdata = SpatialData(tables={"table": TableModel.parse(fitted)})
    assert len(sp.pl.recluster(sdata, table_key="table", show=False)) == 2


def test_clusters_share_the_colours_of_the_groups_they_match(fitted):
    fitted.uns["domain_colors"] = ["#ff0000", "#00ff00", "#1f77b4"]
    sp.tl.recluster(fitted, n_clusters=4, key_added="four")
    _, ax = sp.pl.recluster(fitted, key_added="four", show=False)
    seen = [to_hex(color) for color in colors_at(ax, fitted.obsm["spatial"])]
    pairs = pd.DataFrame({"name": fitted.obs["four"], "color": seen}).drop_duplicates()
    colors = dict(pairs.to_numpy())
    assert len(pairs) == len(set(colors.values())) == 4
    assert [colors[f"domain_{i}"] for i in range(3)] == fitted.uns["domain_colors"]
    assert ax.get_legend().get_texts()[-1].get_text() == "cluster 1 (no match)"
    assert f"ARI {fitted.uns['four']['ari']:.2f}" in ax.get_title()
