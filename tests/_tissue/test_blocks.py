import numpy as np
import pytest

from spatialising._tissue.blocks import graph_blocks, grid_blocks, halve
from spatialising.model import knn_graph


def kept_edges(positions, blocks):
    first, second = knn_graph(positions, 6).nonzero()
    return np.mean(blocks[first] == blocks[second])


@pytest.mark.parametrize("sides", [(1,), (1, 1), (50, 1), (1, 1, 1), (1, 1, 1e-3)], ids=str)
def test_blocks_are_compact_and_about_a_dozen_whatever_the_shape(sides):
    rng = np.random.default_rng(0)
    positions = rng.random((4000, len(sides))) * sides
    for blocks in (
        grid_blocks(positions, np.zeros(4000, int), rng),
        graph_blocks(knn_graph(positions, 15), rng),
    ):
        assert 8 <= len(set(blocks)) <= 60
        assert np.bincount(blocks).max() < 4000 / 3
        assert kept_edges(positions, blocks) > 0.75


def test_a_few_stray_cells_do_not_merge_the_blocks():
    rng = np.random.default_rng(0)
    positions = rng.random((1000, 2)) + 100
    positions[:15] = 0
    assert np.bincount(grid_blocks(positions, np.zeros(1000, int), rng)).max() < 1000 / 3


def test_no_block_spans_two_slides():
    rng = np.random.default_rng(0)
    slides = rng.integers(3, size=900)
    blocks = grid_blocks(rng.random((900, 2)), slides, rng)
    assert len(set(zip(blocks, slides, strict=True))) == len(set(blocks)) > 6


def test_a_half_is_whole_blocks_and_shares_out_each_group():
    rng = np.random.default_rng(0)
    blocks = np.arange(1200) // 100
    codes = (blocks < 2).astype(int)  # a fair coin would put both on one side half the time
    halves = [halve(blocks, codes, rng) for _ in range(20)]
    for half in halves:
        assert set(np.bincount(blocks, half)) == {0, 100}
        assert list(np.bincount(codes, half)) == [500, 100]
    assert len({half.tobytes() for half in halves}) > 15
