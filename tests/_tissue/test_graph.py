import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from spatialising.model import knn_graph, scale_graph


def hexagons(rows=24, columns=30):
    row, column = np.mgrid[:rows, :columns].reshape(2, -1)
    return np.column_stack([column + row % 2 / 2, row * np.sqrt(3) / 2])


def assert_it_is_the_brute_force_graph(graph, points, k, slides=0):
    """Where too many tie, any of them may have the places."""
    slides = np.broadcast_to(slides, len(points))
    distance = np.where(slides[:, None] == slides, cdist(points, points), np.inf)
    np.fill_diagonal(distance, np.inf)
    k = np.minimum(k, np.isfinite(distance).sum(axis=1))[:, None]
    kth = np.where(k > 0, np.take_along_axis(np.sort(distance), k - 1, axis=1), -1)
    nearer = distance < 0.979999 * kth
    tied = (distance <= 1.020001 * kth) & ~nearer
    n_tied = tied.sum(axis=1, keepdims=True)
    share = (k - nearer.sum(axis=1, keepdims=True)) / np.maximum(n_tied, 1)
    least, most = (nearer + tied * np.where(n_tied > k + 36, drawn, share) for drawn in (0, 1))
    found = graph.toarray()
    assert graph.has_canonical_format
    assert np.count_nonzero(found) == graph.nnz
    assert (found == found.T).all()
    assert (found >= np.maximum(least, least.T)).all()
    assert (found <= np.maximum(most, most.T)).all()
    assert ((found * (most > 0)).sum(axis=1) >= k[:, 0] - 1e-9).all()
    assert found.sum() <= 2 * k.sum() + 1e-9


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
    assert_it_is_the_brute_force_graph(knn_graph(points, k, slides=slides), points, k, slides)


@pytest.mark.parametrize("k", [1, 4, 6, 7])
def test_it_agrees_with_brute_force_on_a_lattice_with_a_far_stray(k):
    points = np.vstack([hexagons(), [1e7, 0]])
    assert_it_is_the_brute_force_graph(knn_graph(points, k), points, k)


@pytest.mark.parametrize("k", [1, 15])
@pytest.mark.parametrize("shape", ["cube", "ribbon", "cross", "cores"])
def test_it_agrees_with_brute_force_on_awkward_shapes(shape, k):
    rng = np.random.default_rng(0)
    points = rng.random((1200, 3 if shape == "cube" else 2))
    if shape == "ribbon":
        points[:, 1] *= 200
    elif shape == "cross":
        points[::2, 0] = points[1::2, 1] = 0.5
    elif shape == "cores":
        points = points * rng.choice([1e-9, 1], (1200, 1)) + 50 * rng.integers(3, size=(1200, 2))
    assert_it_is_the_brute_force_graph(knn_graph(points, k), points, k)


def test_without_ties_it_is_the_exact_union():
    points = 1.5 ** np.arange(30)[:, None]
    nearest = cdist(points, points).argsort()[:, 1:3]
    expected = np.zeros((30, 30))
    np.put_along_axis(expected, nearest, 1, axis=1)
    # Seen from afar the first points all tie, but they are never the nearest.
    np.testing.assert_array_equal(knn_graph(points, 2).toarray(), np.maximum(expected, expected.T))


def test_inside_a_lattice_rounded_to_pixels_k_from_1_to_6_gives_one_graph():
    exact = hexagons()
    touching = np.isclose(cdist(exact, exact), 1)
    inner = ((exact > 3) & (exact < exact.max(axis=0) - 3)).all(axis=1)
    for k in range(1, 7):
        graph = knn_graph((exact * [137.2, 138.5]).round(), k).toarray()
        np.testing.assert_allclose(graph[inner], touching[inner] * k / 6)


@pytest.mark.parametrize(
    "move",
    [
        lambda p: p * 1e-200,
        lambda p: p * 73.1 + [1e5, -40],
        lambda p: p * [-1, 1],
        lambda p: p[:, :1] * [0.6, 0.8] + p[:, 1:] * [-0.8, 0.6],
    ],
    ids=["unit", "origin", "mirror", "rotation"],
)
@pytest.mark.parametrize(("crowd", "k"), [(1, 2), (3, 2), (10, 12), (50, 2)])
def test_row_order_and_the_frame_do_not_matter(move, crowd, k):
    points = hexagons(6, 7).repeat(crowd, axis=0)
    names = np.array([f"cell {i}" for i in range(len(points))])
    order = np.random.default_rng(0).permutation(len(points))
    moved = knn_graph(move(points)[order], k, names=names[order])
    assert (moved != knn_graph(points, k, names=names)[order][:, order]).nnz == 0


def test_dropping_a_cell_changes_only_its_surroundings():
    points = hexagons()
    kept = np.arange(len(points)) != 315
    changed = (knn_graph(points[kept]) != knn_graph(points)[kept][:, kept]).nonzero()[0]
    assert 0 < cdist(points[kept][changed], points[~kept]).max() < 2.01


def test_thousands_of_cells_at_one_position_keep_it_sparse_and_make_no_hub():
    points = np.vstack([hexagons(), np.full((20_000, 2), 5.2)])
    graph = knn_graph(points, 2)
    assert np.diff(graph.indptr).max() <= 12
    assert graph.sum(axis=1).min() >= 2 - 1e-9
    first, second = graph[720:, 720:].nonzero()
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05  # rows are often sorted by label


def test_a_seed_changes_only_the_lots_and_threads_change_nothing():
    points = np.vstack([hexagons(150, 150), np.full((100, 2), -9)])
    graph = knn_graph(points, n_jobs=1)
    assert (knn_graph(points, n_jobs=3) != graph).nnz == 0
    assert set((knn_graph(points, seed=1) != graph).nonzero()[0]) == set(range(22_500, 22_600))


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
