import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from tools import snapshot, tissue

import spatialising as sp
from spatialising._adata import Target, read_positions


def shuffled(adata):
    return adata[np.random.default_rng(0).permutation(adata.n_obs)].copy()


def test_the_order_of_rows_does_not_matter(tool, adata, clean):
    tool.assert_same(tool(shuffled(adata)), clean)


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
def test_cells_may_share_names(tool, adata, clean):
    adata.obs_names = [f"barcode_{i % 100}" for i in range(adata.n_obs)]
    tool.assert_same(tool(adata), clean)


FORMS = {
    "frame": lambda xy, index: pd.DataFrame(xy, index, ["x", "y"]),
    "text": lambda xy, index: xy.astype(str),
    "frame of text": lambda xy, index: pd.DataFrame(xy, index).astype("string"),
    "categories of text": lambda xy, index: pd.DataFrame(xy, index).astype(str).astype("category"),
    "nullable": lambda xy, index: pd.DataFrame(xy, index).astype("Float64"),
    "uint16": lambda xy, index: (xy * 30).round().astype(np.uint16),
    "float32 in other units": lambda xy, index: (xy * 0.37 + 1000).astype(np.float32),
    "constant z": lambda xy, index: np.column_stack([xy, np.full(len(xy), 7)]),
    "metres": lambda xy, index: xy * 1e-6,
    "sparse": lambda xy, index: sparse.csr_matrix(xy),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_coordinates_gives_the_same_and_is_not_changed(tool, adata, clean, form):
    adata.obsm["spatial"] = FORMS[form](adata.obsm["spatial"], adata.obs_names)
    before = snapshot(adata.obsm["spatial"])
    tool.assert_same(tool(adata), clean)
    assert snapshot(adata.obsm["spatial"]) == before


def test_a_third_dimension_keeps_sections_apart(tool):
    adata = tissue(n_obs=200, n_slides=2, layout="scattered")
    adata.obsm["spatial"] = np.column_stack([adata.obsm["spatial"], np.repeat([0, 500], 200)])
    assert np.isfinite(list(tool(adata).values())).all()  # without z, the slides are refused


def test_a_third_dimension_is_used():
    adata = tissue(n_slides=2)
    height = 1000.0 * adata.obs["slide"].cat.codes.to_numpy()
    adata.obsm["xyz"] = np.column_stack([adata.obsm["spatial"], height])
    sp.tl.ising_select(adata, "domain", 6, spatial_key="xyz")
    first, second = adata.obsp["ising_connectivities"].nonzero()
    assert (height[first] == height[second]).all()


def test_cells_at_one_position_do_not_depend_on_their_order(tool, adata):
    adata.obsm["spatial"][:90] = adata.obsm["spatial"][:90:9].repeat(9, axis=0)
    tool.assert_same(tool(shuffled(adata)), tool(adata))


@pytest.mark.parametrize("bad", [np.nan, np.inf, None, "", -(2.0**31), "-2147483648"])
def test_missing_coordinates_are_refused_with_their_count(refuses, adata, bad):
    positions = adata.obsm["spatial"].astype(float if isinstance(bad, float) else object)
    positions[:7, 0] = positions[:2, 1] = bad
    adata.obsm["spatial"] = positions
    refuses(adata, "^7 of the cells.*mask_obs")


def test_what_is_not_coordinates_is_refused(refuses, adata):
    adata.obsm["X_pca"], adata.obsm["words"] = np.zeros((300, 50)), np.full((300, 2), "1,5")
    refuses(adata, "one to three columns", spatial_key="X_pca")
    refuses(adata, "only numbers.*1,5", spatial_key="words")
    adata.obsm["table"] = pd.DataFrame(1, adata.obs_names, ["cell_ID", "centroid_x", "centroid_y"])
    refuses(adata, "'cell_ID', which is no coordinate", spatial_key="table")
    refuses(adata, "spatial_key must name", spatial_key=["x", "y"])
    adata.obsm["X_spatial"] = adata.obsm.pop("spatial")
    refuses(adata, "Did you mean 'X_spatial'.*spatial_key")


IDS = {
    "counted": np.arange(300),
    "shuffled, with gaps": np.random.default_rng(0).choice(900, 300, replace=False),
    "afresh in each field": np.arange(300) % 50 + 1,
    "of 19 digits": 3_000_000_000_100_100_001 + 7 * np.arange(300),
}


@pytest.mark.parametrize("ids", IDS)
@pytest.mark.parametrize("kind", [int, str])
def test_ids_are_not_read_as_a_coordinate(ids, kind):
    adata = tissue(layout="scattered")
    x, y = adata.obsm["spatial"].T
    for table in {"cell": IDS[ids].astype(kind), "x": x, "y": y}, {"x": x // 1, "y": y // 1}:
        adata.obsm["spatial"] = pd.DataFrame(
            table | {"cell": IDS[ids].astype(kind)}, adata.obs_names
        )
        with pytest.raises(ValueError, match=r"Column 'cell'.*holds ids"):
            read_positions(Target(adata), np.arange(300))


def test_whole_numbers_that_are_coordinates_are_not_taken_for_ids(adata):
    rng = np.random.default_rng(0)
    voxels = np.indices((5, 6, 10)).reshape(3, -1).T
    stack = np.column_stack([rng.random((300, 2)), np.arange(300) // 30])
    clouds = [rng.integers(10**digits, size=(300, 3)) for digits in range(1, 8) for _ in range(9)]
    for xyz in voxels, stack, *clouds:
        adata.obsm["spatial"] = xyz
        np.testing.assert_array_equal(read_positions(Target(adata), np.arange(300)), xyz)


@pytest.mark.needs("k")
@pytest.mark.parametrize("k", [0, -1, 1.5, "6", None, True])
def test_a_bad_k_is_refused(refuses, adata, k):
    refuses(adata, "k is a number of neighbours", k=k)
