import numpy as np
import pytest
from tools import SELECT, tissue

import spatialising as sp


def crossing(adata, key="slide"):
    slides = adata.obs[key].to_numpy()
    first, second = adata.obsp["ising_connectivities"].nonzero()
    return np.count_nonzero(slides[first] != slides[second])


@pytest.fixture
def stacked():
    return tissue(n_obs=200, n_slides=2, layout="scattered")


@pytest.mark.parametrize(
    "convert",
    [
        lambda c: c.astype(object),
        lambda c: c.cat.codes * 0.05,
        lambda c: c.cat.set_categories(["unused", "slide_1", "slide_0"]),
    ],
)
def test_any_kind_of_column_names_the_slides(tool, stacked, convert):
    expected = tool(stacked.copy(), library_key="slide")
    stacked.obs["slide"] = convert(stacked.obs["slide"])
    tool.assert_same(tool(stacked, library_key="slide"), expected)


def test_slides_of_k_cells_or_fewer_are_joined_throughout(stacked):
    stacked.obs["slide"] = ["one"] + ["three"] * 3 + list(stacked.obs["slide"][4:])
    sp.tl.ising_select(stacked, "domain", 3, library_key="slide")
    assert list(stacked.obsp["ising_connectivities"].getnnz(axis=1)[:4]) == [0, 2, 2, 2]
    assert crossing(stacked) == 0


def test_a_slide_of_one_cell_works(tool, stacked):
    stacked.obs["slide"] = ["one", *stacked.obs["slide"][1:]]
    assert np.isfinite(list(tool(stacked, library_key="slide").values())).all()


@pytest.mark.parametrize("source", ["uns", "region_key"])
def test_slides_that_the_object_declares_are_used(tool, stacked, source):
    expected = tool(stacked.copy(), library_key="slide")
    stacked.obs["where"] = stacked.obs.pop("slide")
    if source == "uns":
        stacked.uns["spatial"] = {"slide_0": {}, "slide_1": {}, "dropped": {}, "is_single": False}
    else:
        stacked.uns["spatialdata_attrs"] = {"region_key": "where", "instance_key": "id"}
    tool.assert_same(tool(stacked), expected)


def test_slides_named_by_numbers_are_not_confused_with_clusters(stacked):
    stacked.uns["spatial"] = {"0": {}, "1": {}, "2": {}}
    stacked.obs["domain"] = stacked.obs["domain"].cat.codes.astype(str)
    stacked.obs["batch"] = stacked.obs.pop("slide").cat.codes.astype(str)
    sp.tl.ising_select(stacked, "domain")
    assert stacked.uns["ising"]["params"]["library_key"] == "batch"


def test_one_slide_is_not_split_by_clusters_that_share_the_names_of_libraries(adata):
    adata.uns["spatial"] = {"0": {}, "1": {}, "2": {}}
    adata.obs["domain"], adata.obs["batch"] = adata.obs["domain"].cat.codes.astype(str), "0"
    sp.tl.ising_select(adata, "domain")
    assert crossing(adata, "domain") > 0


def test_positions_that_coincide_wholesale_are_refused(refuses):
    adata = tissue(n_slides=2)
    del adata.obs["slide"]
    refuses(adata, "100% of the cells share.*library_key")


def test_a_small_slide_on_the_lattice_of_a_large_one_is_refused(refuses):
    adata = tissue(n_slides=2)[:360].copy()
    adata.obs["who"] = adata.obs.pop("slide")
    refuses(adata, "library_key='who'")


def test_a_graph_is_cut_between_declared_slides_unless_told_not_to(stacked, scanpy_log):
    stacked.obsp["mine"] = sp.model.knn_graph(stacked.obsm["spatial"], 4)
    stacked.uns["spatial"] = {"slide_0": {}, "slide_1": {}}
    sp.tl.ising_select(stacked, "domain", connectivity_key="mine", library_key=False)
    count = crossing(stacked)
    sp.tl.ising_select(stacked, "domain", connectivity_key="mine")
    assert crossing(stacked) == 0 < count
    assert f"{count} entries of adata.obsp['mine'] join two slides" in scanpy_log()


@pytest.mark.parametrize(
    "name",
    [
        "sample",
        "Section",
        "library_id",
        "batch",
        "FOV",
        "orig.ident",
        "biosampleID",
        "cryosection",
        "lib_id",
    ],
)
def test_interleaved_slides_are_refused(refuses, stacked, name):
    stacked.obs[name] = stacked.obs.pop("slide").cat.codes
    refuses(stacked, f"library_key='{name}'.*library_key=False")


def test_slides_that_overlap_in_part_are_refused(refuses):
    adata = tissue(n_obs=2000, n_slides=2, layout="scattered")
    adata.obsm["spatial"][2000:, 0] += 0.65 * adata.obsm["spatial"][:, 0].max()
    refuses(adata, "overlap in space")


def test_two_slides_that_overlap_among_many_are_refused(refuses):
    adata = tissue(n_obs=150, n_slides=12, layout="scattered")
    shifts = np.maximum(adata.obs["slide"].cat.codes.to_numpy(int) - 1, 0)
    adata.obsm["spatial"][:, 0] += 2 * shifts * adata.obsm["spatial"].max()
    refuses(adata, "overlap in space")


def test_false_overrides_the_guard_and_the_declared_slides(stacked):
    stacked.uns["spatial"] = {"slide_0": {}, "slide_1": {}}
    sp.tl.ising_select(stacked, "domain", library_key=False)
    assert crossing(stacked) > 50


@pytest.mark.parametrize("side", [350, 600, 1000])
def test_tiles_that_only_touch_are_one_tissue(adata, side):
    expected = SELECT(adata)
    adata.obs["fov"] = adata.obsm["spatial"] // side @ [1, 100]
    adata.obs["sample_barcode"] = adata.obs_names
    adata.obs["dissection_score"] = np.arange(300) % 3
    assert SELECT(adata) == expected


def test_scattered_cells_that_lack_a_tile_raise_no_alarm():
    adata = tissue(n_obs=2000, layout="scattered")
    x = adata.obsm["spatial"][:, 0]
    adata.obs["fov"] = np.where(np.arange(2000) % 40, 4 * x // x.max(), np.nan)
    sp.tl.ising_select(adata, "domain", lambdas=10)
    assert adata.uns["ising"]["params"]["library_key"] is None


def test_a_masked_slide_raises_no_alarm(stacked):
    first = stacked.obs["slide"] == "slide_0"
    assert SELECT(stacked, mask_obs=first) == pytest.approx(SELECT(stacked[first].copy()), abs=5e-3)


def test_a_slide_for_each_cell_is_refused(refuses, stacked):
    stacked.obs["cell"] = stacked.obs_names
    refuses(stacked, "every cell a slide of its own", library_key="cell")


def test_bad_slides_are_refused(refuses, stacked):
    refuses(stacked, "Did you mean 'slide'", library_key="slides")
    refuses(stacked, "must name the obs column", library_key=True)
    stacked.obs["slide"] = stacked.obs["slide"].where(np.arange(400) > 2)
    refuses(stacked, "3 of the cells to fit have no slide", library_key="slide")
