import numpy as np
import pytest

import spatialising as sp

POSITIONS = np.random.default_rng(0).random((3000, 2))


def test_the_kinds_run_from_scattered_to_smooth():
    cell, neighbour = sp.model.knn_graph(POSITIONS, 6).nonzero()
    kinds = ("shuffled", "mixed", "small", "large")
    labels = [sp.sim.null_labels(POSITIONS, kind) for kind in kinds]
    agreement = [np.mean(y[cell] == y[neighbour]) for y in labels]
    assert agreement == sorted(agreement)
    assert agreement[0] == pytest.approx(0.2, abs=0.02)
    assert set(np.bincount(sp.sim.null_labels(POSITIONS, "bands"))) == {600}


@pytest.mark.parametrize("serial", [False, True])
def test_only_serial_sections_share_their_labels(serial):
    both, slides = np.vstack([POSITIONS, 3 * POSITIONS + 5]), np.repeat(["a", "b"], 3000)
    first, second = sp.sim.null_labels(both, slides=slides, serial=serial).reshape(2, -1)
    assert (np.mean(first == second) > 0.9) == serial


def test_thinning_lowers_only_the_masked_cells():
    counts, mask = np.full((200, 50), 8), np.arange(200) < 100
    thinned = sp.sim.thin(counts, mask, 0.25)
    assert thinned[mask].mean() == pytest.approx(2, abs=0.1)
    assert (thinned[~mask] == 8).all()
    assert (counts == 8).all()
    with pytest.raises(ValueError, match="whole numbers"):
        sp.sim.thin(counts / 3, mask)
