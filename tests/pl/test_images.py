"""The image under a map, as instruments, CELLxGENE and R's converters store it."""

import numpy as np
import pandas as pd
import pytest

import spatialising as sp

PICTURE = np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype=np.uint8)
PICTURE[0, 0] = 255


def library(image=PICTURE, scale=0.01, key="hires", **factors):
    return {"images": {key: image}, "scalefactors": {f"tissue_{key}_scalef": scale, **factors}}


def draw(adata, libraries, **options):
    adata.uns["spatial"] = libraries
    return sp.pl.spatial(adata, "domain", **options, show=False)


@pytest.mark.parametrize("options", [{}, {"library_id": "A"}], ids=str)
@pytest.mark.parametrize(
    "libraries",
    [
        {"is_single": np.True_, "A": library()},
        {"A": library(scale=np.array([0.01]), spot_diameter_fullres=np.array([55.0]))},
        {"A": library(scale="0.01", key="lowres")},
        {"A": library(PICTURE / 255)},
        {"A": library(PICTURE.astype(float))},
        {"A": library(PICTURE.astype(np.int32))},
        {"A": library(PICTURE.astype(np.uint16) * 257)},
    ],
    ids=["CELLxGENE", "vectors", "text", "fractions", "floats", "integers", "16 bits"],
)
def test_the_image_keeps_its_colours_and_its_scale(libraries, options, fitted):
    ax = draw(fitted, libraries, **options)
    (image,) = ax.images
    np.testing.assert_allclose(image.to_rgba(image.get_array())[..., :3], PICTURE / 255, atol=1e-6)
    np.testing.assert_allclose(ax.collections[0].get_offsets(), 0.01 * fitted.obsm["spatial"])


@pytest.mark.parametrize("channel", [0, [0]])
def test_one_channel_is_grey(channel, fitted):
    (image,) = draw(fitted, {"A": library(PICTURE[..., channel])}).images
    assert image.get_array().shape == (30, 40)
    assert np.ptp(image.to_rgba(image.get_array())[..., :3], axis=2).max() == 0


def test_dots_do_not_shrink_to_a_made_up_spot_diameter(fitted):
    """squidpy's reader for CosMx says that cells are one pixel wide."""

    def coloured_pixels(**options):
        ax = draw(fitted, {"1": library(grey, 1, spot_diameter_fullres=1)}, **options)
        ax.get_legend().remove()
        ax.figure.canvas.draw()
        return (np.ptp(np.asarray(ax.figure.canvas.buffer_rgba())[..., :3], axis=2) > 60).sum()

    grey = np.full((2000, 2000), 200, np.uint8)
    fitted.obsm["spatial"] *= 2000 / fitted.obsm["spatial"].max()
    assert coloured_pixels() > 0.6 * coloured_pixels(img=False) > 10_000


@pytest.mark.parametrize(
    "stored", [np.ones((600, 2)), pd.DataFrame({"x": [1]}), "A", None, {"A": {"images": None}}]
)
@pytest.mark.parametrize("img", [True, False])
def test_other_things_in_its_place_are_passed_over(stored, img, fitted, scanpy_log):
    ax = draw(fitted, stored, img=img)
    assert (len(ax.images), len(ax.collections[0].get_offsets()), scanpy_log()) == (0, 600, "")


@pytest.mark.parametrize(
    "entry", [library("image.png"), library(PICTURE.T), library(scale=None), library(scale=0)]
)
def test_an_unusable_image_is_explained(entry, fitted, scanpy_log):
    assert not draw(fitted, {"A": entry}).images
    assert "No image is drawn for 'A'" in scanpy_log()


@pytest.mark.parametrize(
    ("column", "categories", "options"),
    [
        ("sample", ["A", "B"], {"library_key": "sample"}),
        ("sample", ["B"], {"library_key": "sample"}),
        ("sample", ["A", "B"], {}),
        ("library_id", ["B"], {}),
    ],
)
def test_another_slides_image_is_never_drawn(column, categories, options, fitted, scanpy_log):
    fitted.obs[column] = pd.Categorical(["B"] * fitted.n_obs, categories)
    assert not draw(fitted, {"A": library()}, **options).images
    assert "those of 'A', but the cells lie on 'B'" in scanpy_log()
    (image,) = draw(fitted, {"A": library(), "B": library(PICTURE[:9])}, **options).images
    assert len(image.get_array()) == 9


def test_a_column_that_names_no_slide_leaves_the_only_image(fitted):
    fitted.obs["tissue"] = "brain"
    fitted.obs["leiden"] = fitted.obs["domain"].cat.codes.astype(str)
    assert draw(fitted, {"1": library()}).images
