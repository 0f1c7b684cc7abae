import numpy as np
import pandas as pd
import pytest
from tools import SELECT, TOOLS, snapshot, tissue

import spatialising as sp

spatialdata = pytest.importorskip("spatialdata")
from spatialdata.models import Labels2DModel, PointsModel, ShapesModel, TableModel  # noqa: E402
from spatialdata.transformations import Identity, Scale  # noqa: E402


def two_slides():
    adata = tissue(n_obs=200, n_slides=2, layout="square")
    adata.obs["id"] = np.tile(np.random.default_rng(0).permutation(200) + 1, 2)
    return adata


def circles(xy, ids, system):
    # Stored squashed, so that only the transformation gives the true neighbours.
    stretch = {system: Scale([1.0, 4.0], ("x", "y"))}
    shapes = ShapesModel.parse(
        xy / [1, 4], geometry=0, radius=1, index=ids, transformations=stretch
    )
    return shapes.sort_index()


def polygons(xy, ids, system):
    shapes = circles(xy, ids, system)
    shapes["geometry"] = shapes.buffer(5)
    del shapes["radius"]
    return shapes


def points(xy, ids, system):
    frame = pd.DataFrame(xy, ids, ["x", "y"]).sort_index()
    return PointsModel.parse(frame, transformations={system: Identity()})


def labels(xy, ids, system):
    image = np.zeros((15, 15), np.int32)
    image[tuple((xy[:, ::-1] / 100).round().astype(int).T)] = ids
    return Labels2DModel.parse(image, dims=("y", "x"), transformations={system: Identity()})


def build(element=circles, *, keep_positions=False, own_systems=False):
    table = two_slides()
    xy, sdata = table.obsm["spatial"], spatialdata.SpatialData()
    for slide, rows in table.obs.groupby("slide", observed=True).indices.items():
        ids = table.obs["id"].to_numpy()[rows]
        sdata[slide] = element(xy[rows], ids, slide if own_systems else "global")
    if not keep_positions:
        del table.obsm["spatial"]
    sdata["table"] = TableModel.parse(table, ["slide_0", "slide_1"], "slide", "id")
    return sdata


def test_slides_come_from_the_regions_and_positions_from_the_elements(tool):
    sdata = build()
    tool.assert_same(tool(sdata, table_key="table"), tool(two_slides(), library_key="slide"))
    assert "spatial" not in sdata["table"].obsm


@pytest.mark.parametrize("element", [polygons, points, labels])
def test_any_kind_of_element_in_any_coordinate_system_gives_positions(element):
    found = SELECT(build(element, own_systems=True), table_key="table")
    SELECT.assert_same(found, SELECT(two_slides(), library_key="slide"))


def test_the_tables_own_coordinates_win_and_are_kept():
    sdata, expected = build(keep_positions=True), two_slides()
    own = np.random.default_rng(0).random((400, 2))
    sdata["table"].obsm["spatial"], expected.obsm["spatial"] = own.copy(), own
    assert SELECT(sdata, table_key="table") == SELECT(expected, library_key="slide")
    np.testing.assert_array_equal(sdata["table"].obsm["spatial"], own)


def test_the_table_must_be_named_only_among_several():
    sdata = build()
    sp.tl.ising_select(sdata, "domain")
    sdata["other"] = TableModel.parse(tissue())
    with pytest.raises(ValueError, match=r"table_key.*'table', 'other'"):
        sp.tl.ising_select(sdata, "domain")
    with pytest.raises(KeyError, match="Did you mean 'table'"):
        sp.get.markers(sdata, table_key="tabel")
    with pytest.raises(ValueError, match="could not be saved"):
        sp.tl.ising_select(sdata, "domain", table_key="table", key_added="CD4+ T")
    with pytest.raises(ValueError, match="only in case"):
        sp.tl.ising_select(sdata, "domain", table_key="table", key_added="Ising")


def test_cells_without_an_element_are_refused():
    sdata = build()
    sdata["table"].obs.loc[["spot_0", "spot_1"], "id"] = [998, 999]
    with pytest.raises(ValueError, match=r"2 of the cells.*elements.*mask_obs"):
        sp.tl.ising_select(sdata, "domain")
    del sdata["slide_1"]
    with pytest.raises(KeyError, match="'slide_1' is not in the SpatialData"):
        sp.tl.ising_select(sdata, "domain")


def test_ids_of_another_type_than_the_elements_are_refused():
    sdata = build()
    sdata["table"].obs["id"] = sdata["table"].obs["id"].astype(str)
    with pytest.raises(ValueError, match=r"obs\['id'\] match none of the index.*same type"):
        sp.tl.ising_select(sdata, "domain")


def test_copy_gives_another_spatialdata():
    sdata = build()
    before = snapshot(sdata["table"])
    copy = sp.tl.ising_select(sdata, "domain", copy=True)
    assert snapshot(sdata["table"]) == before
    assert set(copy.shapes) == set(sdata.shapes)
    assert sp.get.markers(copy)


@pytest.mark.filterwarnings("ignore:Call to deprecated class Scaler")  # in older spatialdata
@pytest.mark.filterwarnings("ignore:zarr v3 autosharding")  # anndata 0.12, at any write of X
@pytest.mark.filterwarnings("ignore:.*does not have a Zarr V3 spec")  # scanpy's record arrays
@pytest.mark.parametrize("options", [{}, {"lambdas": 10}], ids=["genes", "empty"])
def test_results_survive_writing_and_reading(tmp_path, options):
    sdata = build()
    sdata["table"].obs["domain"] = (
        sdata["table"].obs["domain"].cat.rename_categories(["L2/3", "CD4+ T", "五"])
    )
    sp.tl.ising_select(sdata, "domain", **options)
    tools = [tool for tool in TOOLS[1:] if not (options and tool.name == "recluster")]
    for tool in tools:
        tool.function(sdata, *([] if tool.is_follow_up else ["domain"]), **tool.arguments)
    sdata.write(tmp_path / "s.zarr")
    back = spatialdata.read_zarr(tmp_path / "s.zarr")
    for tool in tools:
        assert tool.outcome(back["table"]) == tool.outcome(sdata["table"])
    pd.testing.assert_frame_equal(
        *(sp.get.ising_genes(data, selected_only=False) for data in (back, sdata))
    )
    sp.tl.ising_stability(back, n_resamples=2)
    assert back["table"].var["ising_frequency"].equals(sdata["table"].var["ising_frequency"])
