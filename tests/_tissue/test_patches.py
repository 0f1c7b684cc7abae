import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components

import spatialising as sp
from spatialising._tissue.patches import patches_in_space, patches_on_graph

POINTS = np.random.default_rng(0).random((3000, 2)) ** [1, 1.3]
LATTICE = np.argwhere(np.tri(65, 33)).astype(float)


def levels(patches):
    """Each cell's patch, at every level."""
    return list(patches.spread([np.arange(len(size)) for size in patches.sizes], slice(None)))


def assert_same_cuts(first, second, order=slice(None)):
    for one, other in zip(levels(first), levels(second), strict=True):
        assert len(set(zip(one[order], other, strict=True))) == len(set(one)) == len(set(other))


def test_patches_are_squares_that_double_in_width():
    *squares, whole = levels(patches_in_space(POINTS))
    assert not whole.any()
    assert [level.max() + 1 for level in squares] == [256, 64, 16]
    for level, width in zip(squares, [1 / 16, 1 / 8, 1 / 4], strict=True):
        assert all(np.ptp(POINTS[level == patch], axis=0).max() <= width for patch in set(level))


@pytest.mark.parametrize("points", [POINTS, LATTICE], ids=["scattered", "lattice"])
def test_patches_depend_on_no_order_unit_origin_or_mirror(points):
    order = np.random.default_rng(1).permutation(len(points))
    moved = points[order, ::-1] * [-0.37, 0.37] + 1000
    assert_same_cuts(patches_in_space(points), patches_in_space(moved), order)


def test_a_stray_cell_leaves_the_finest_patches_small():
    patches = patches_in_space(np.vstack([POINTS + 100, [0, 0]]))
    assert 4 <= patches.sizes[0].mean() < 16


def test_only_the_whole_joins_two_slides():
    slides = np.arange(3000) % 15
    for level in levels(patches_in_space(POINTS, slides))[:-1]:
        assert len(set(zip(level, slides, strict=True))) == len(set(level))


def test_patches_on_a_graph_stay_within_its_pieces_and_follow_the_ranks():
    graph = sp.model.knn_graph(POINTS, 2)
    patches, pieces = patches_on_graph(graph), connected_components(graph)[1]
    assert len(patches.sizes) > 2
    for level in levels(patches)[:-1]:
        assert len(set(zip(level, pieces, strict=True))) == len(set(level))
    order = np.random.default_rng(1).permutation(3000)
    assert_same_cuts(patches, patches_on_graph(graph[order][:, order], order), order)


@pytest.mark.parametrize(
    "patches",
    [
        patches_in_space(POINTS),
        patches_in_space(POINTS[:, :1]),
        patches_in_space(POINTS.reshape(-1, 3)),
        patches_in_space(POINTS[:3]),
        patches_in_space(np.zeros((50, 2))),
        patches_on_graph(sp.model.knn_graph(POINTS, 6)),
        patches_on_graph(sparse.csr_array((50, 50))),
    ],
    ids=["plane", "line", "volume", "three cells", "one place", "graph", "no edges"],
)
def test_the_scales_add_up_to_the_variance(patches):
    values = np.random.default_rng(2).normal(3, 1, len(patches.of_cell))
    squares = patches.squares_by_scale(patches.add(values, slice(None)), values @ values)
    assert squares.min() > -1e-3
    assert squares.sum() == pytest.approx(len(values) * values.var(), rel=1e-4)
    assert patches.degrees_of_freedom.sum() == len(values) - 1
