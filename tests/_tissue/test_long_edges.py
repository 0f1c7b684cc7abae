import numpy as np
import pytest

import spatialising as sp
from spatialising._tissue.long_edges import drop_long_edges


def trimmed(positions, k=6, **options):
    graph = sp.model.knn_graph(positions, k, **options)
    return graph.toarray() > 0, drop_long_edges(graph, positions, k).toarray()


def test_a_rim_no_longer_reaches_the_second_ring_of_inner_spots():
    positions = sp.sim.tissue(400, 20).obsm["spatial"]
    distance = np.linalg.norm(positions[:, None] - positions, axis=2)
    touching = np.isclose(distance, 100)
    inner = touching.sum(axis=1) == 6
    before, after = trimmed(positions)
    assert (before != touching)[inner].any()
    np.testing.assert_array_equal(after[inner] > 0, touching[inner])
    np.testing.assert_array_equal(after, after.T)
    assert after.sum(axis=1).mean() == pytest.approx(1)


def test_scattered_cells_keep_nearly_all_their_edges():
    before, after = trimmed(np.random.default_rng(0).random((1000, 2)))
    assert 0.95 < (after > 0).sum() / before.sum() < 1


def test_cells_at_one_position_and_a_slide_of_one_cell():
    positions = np.repeat([[0.0, 0], [1, 0], [5, 5]], [9, 9, 1], axis=0)
    before, after = trimmed(positions, slides=np.arange(19) == 18)
    np.testing.assert_array_equal(after > 0, before)
