import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from spatialising.model import knn_graph, scale_graph


def hexagons(rows=24, columns=30):
    row, column = np.mgrid[:rows, :columns].reshape(2, -1)
    return np.column_stack([column + row % 2 / 2, row * np.sqrt(3) / 2])


def assert_between_the_brute_force_graphs(graph, points, k, slides=0):
    """It holds every edge clearly within the k-th distance, and none clearly beyond it."""
    slides = np.broadcast_to(slides, len(points))
    distance = np.where(slides[:, None] == slides, cdist(points, points), np.inf)
    np.fill_diagonal(distance, np.inf)
    degree = np.minimum(k, np.isfinite(distance).sum(axis=1))
    kth = np.sort(distance)[np.arange(len(points)), degree - 1][:, None]
    kth[degree == 0] = -1
    must, may, found = distance < 0.979 * kth, distance <= 1.021 * kth, graph.toarray() == 1
    assert found.sum() == graph.nnz
    assert (found == found.T).all()
    assert (found >= (must | must.T)).all()
    assert (found <= (may | may.T)).all()
    assert ((found & may).sum(axis=1) >= degree).all()
    assert graph.nnz <= 2 * degree.sum()


@given(
    n=st.integers(1, 150),
    k=st.integers(1, 12),
    dimensions=st.integers(1, 3),
    n_slides=st.integers(1, 4),
    grain=st.sampled_from([2, 10, 10**6]),  # few positions make crowds and ties
)
def test_it_agrees_with_brute_force(n, k, dimensions, n_slides, grain):
    rng = np.random.default_rng(n)
    points, slides = rng.integers(grain, size=(n, dimensions)), rng.integers(n_slides, size=n)
    assert_between_the_brute_force_graphs(knn_graph(points, k, slides=slides), points, k, slides)


@pytest.mark.parametrize("k", [1, 4, 6, 7])
def test_it_agrees_with_brute_force_on_a_lattice_with_a_far_stray(k):
    points = np.vstack([hexagons(), [1e7, 0]])
    assert_between_the_brute_force_graphs(knn_graph(points, k), points, k)


@pytest.mark.parametrize("k", [1, 15])
@pytest.mark.parametrize("shape", ["cube", "ribbon", "cross", "cores"])
def test_it_agrees_with_brute_force_across_many_strips(shape, k):
    rng = np.random.default_rng(0)
    points = rng.random((1200, 3 if shape == "cube" else 2))
    if shape == "ribbon":
        points[:, 1] *= 200
    elif shape == "cross":
        points[::2, 0] = points[1::2, 1] = 0.5
    elif shape == "cores":
        points = points * rng.choice([1e-9, 1], (1200, 1)) + 50 * rng.integers(3, size=(1200, 2))
    assert_between_the_brute_force_graphs(knn_graph(points, k), points, k)


def test_without_ties_it_is_the_exact_union():
    points = 1.5 ** np.arange(30)[:, None]
    nearest = cdist(points, points).argsort()[:, 1:3]
    expected = np.zeros((30, 30))
    np.put_along_axis(expected, nearest, 1, axis=1)
    # Seen from afar the first points all tie, but they are never the nearest.
    np.testing.assert_array_equal(knn_graph(points, 2).toarray(), np.maximum(expected, expected.T))


def test_ties_favour_no_direction_even_after_rounding_to_pixels():
    points = (hexagons(60, 60) * [137.2, 138.5]).round()
    first, second = knn_graph(points).nonzero()
    step = points[first] - points[second]
    direction = np.round(np.arctan2(step[:, 1], step[:, 0]) / (np.pi / 3)) % 3
    np.testing.assert_allclose(np.bincount(direction.astype(int)) / len(first), 1 / 3, atol=0.03)


@pytest.mark.parametrize(
    "move",
    [lambda p: p * 1e-6, lambda p: p * 73.1 + [1e5, -40], lambda p: -p, lambda p: p[:, ::-1]],
    ids=["unit", "origin", "mirror", "axes"],
)
def test_row_order_and_the_frame_do_not_matter(move):
    points = hexagons()
    points = points[points.sum(axis=1) > 8]
    order = np.random.default_rng(0).permutation(len(points))
    assert (knn_graph(move(points)[order], 2) != knn_graph(points, 2)[order][:, order]).nnz == 0


@pytest.mark.parametrize("crowd", [2, 3, 40])
def test_cells_at_one_position_go_by_name(crowd):
    points = hexagons(4, 5).repeat(crowd, axis=0)
    names = np.array([f"cell {i}" for i in range(len(points))])
    order = np.random.default_rng(0).permutation(len(points))
    graph = knn_graph(points, 2, names=names)
    assert (knn_graph(points[order], 2, names=names[order]) != graph[order][:, order]).nnz == 0
    assert graph.sum(axis=1).max() <= 8  # no cell of a crowd becomes a hub


def test_a_seed_breaks_only_the_ties_afresh_and_threads_change_nothing():
    points = hexagons(100, 100)
    graph = knn_graph(points, n_jobs=1)
    assert (knn_graph(points, n_jobs=3) != graph).nnz == 0
    other = knn_graph(points, seed=1)
    assert other.multiply(graph).nnz < graph.nnz / 3
    assert (other > knn_graph(points, 6)).nnz == 0


def test_scaling_gives_rows_a_mean_of_one_and_keeps_the_ratios():
    graph = np.array([[0, 2, 0, 0], [2, 0, 6, 0], [0, 6, 0, 0], [0, 0, 0, 0]])
    np.testing.assert_allclose(scale_graph(graph).toarray(), graph / 4)
    with pytest.raises(ValueError, match="no edges"):
        scale_graph(0 * graph)


@pytest.mark.parametrize(
    ("positions", "options", "match"),
    [
        (np.zeros(5), {}, "a row a cell"),
        (np.zeros((5, 4)), {}, "1 to 3 columns"),
        ([[0, np.nan], [0, 1]], {}, "finite"),
        (np.zeros((1002, 2)), {"k": 5000}, "limit is 1000"),
        (np.eye(3), {"slides": [0, 1]}, "each of the 3 cells"),
    ],
)
def test_bad_input_is_refused(positions, options, match):
    with pytest.raises(ValueError, match=match):
        knn_graph(positions, **options)
