import numpy as np

from spatialising._tissue.blocks import halve


def test_a_half_is_whole_blocks_and_shares_out_each_group():
    rng = np.random.default_rng(0)
    blocks = np.arange(1200) // 100
    codes = (blocks < 2).astype(int)  # a fair coin would put both on one side half the time
    halves = [halve(blocks, codes, rng) for _ in range(20)]
    for half in halves:
        assert set(np.bincount(blocks, half)) == {0, 100}
        assert list(np.bincount(codes, half)) == [500, 100]
    assert len({half.tobytes() for half in halves}) > 15
