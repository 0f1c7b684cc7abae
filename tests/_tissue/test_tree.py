import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from spatialising._tissue.graph import knn_graph
from spatialising._tissue.tree import bisect, lay_out, spatial_blocks


def scattered(n=2000, seed=0):
    return np.random.default_rng(seed).gamma(4, size=(n, 2)) * [3, 2]


def lattice(side=32):
    return np.indices((side, side)).reshape(2, -1).T.astype(float)


def same_partition(a, b):
    return len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))


def width(positions, leaf):
    return pd.DataFrame(positions).groupby(leaf).std().to_numpy().mean()


@pytest.mark.parametrize("positions", [scattered(2048), lattice()])
def test_leaves_are_even_and_compact(positions):
    tree = bisect(positions, None, 16)
    assert set(tree.sizes) == {16}
    assert width(positions, tree.leaf) < 1.5 * positions.std() / len(tree.sizes) ** 0.5


@pytest.mark.parametrize("positions", [scattered(), lattice(), lattice()[:700]])
def test_row_order_unit_and_origin_do_not_decide(positions):
    order = np.random.default_rng(1).permutation(len(positions))
    moved = bisect(positions[order] * 0.37 + 1e3, None, 10).leaf
    np.testing.assert_array_equal(moved, bisect(positions, None, 10).leaf[order])


@pytest.mark.parametrize("mirror", [1, -1])
def test_turning_and_mirroring_do_not_decide(mirror):
    positions, turn = scattered(), np.array([[0.6, 0.8], [-0.8, 0.6]]) * [1, mirror]
    assert same_partition(*(bisect(p, None, 10).leaf for p in (positions, positions @ turn)))


def test_dropping_a_cell_moves_few_others():
    positions = scattered()
    before, after = bisect(positions, None, 16).leaf[1:], bisect(positions[1:], None, 16).leaf
    assert np.mean(before == after) > 0.95


def test_a_node_never_spans_two_slides():
    slides = np.repeat([0, 1, 2], [5, 1500, 495])
    tree = bisect(scattered(), slides, 16)
    assert tree.depths.tolist() == [7, 5, 0]
    assert [set(tree.leaf[slides == s] >> h) for s, h in [(1, 7), (2, 5), (0, 0)]] == [
        {0},
        {4},
        {160},
    ]


def test_cells_at_one_position_stay_together():
    positions = np.vstack([scattered(100), np.ones((900, 2))])
    assert len(set(bisect(positions, None, 10).leaf[100:])) == 1
    assert set(spatial_blocks(np.ones((50, 2)), None, 8)) == {0}


def test_a_graph_alone_gives_compact_leaves_in_any_order():
    positions = scattered()
    graph = sparse.block_diag([knn_graph(half, 8) for half in np.split(positions, 2)], "csr")
    leaf = bisect(*lay_out(graph, np.arange(2000)), 16).leaf
    assert not set(leaf[:1000]) & set(leaf[1000:])
    assert width(positions, leaf) < 1.5 * width(positions, bisect(positions, None, 32).leaf)
    order = np.random.default_rng(1).permutation(2000)
    shuffled = bisect(*lay_out(graph[order][:, order], order), 16).leaf
    np.testing.assert_array_equal(shuffled, leaf[order])
