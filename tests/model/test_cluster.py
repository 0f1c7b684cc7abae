import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from spatialising.model import _cluster
from spatialising.model._cluster import cluster, match_groups


def run(X, **options):
    return cluster(X, rng=np.random.default_rng(0), **options)


def markers(n_groups, n_genes, n=1500, seed=0):
    """Log-normalised counts in which group 0 expresses next to nothing."""
    rng = np.random.default_rng(seed)
    groups = rng.integers(n_groups, size=n)
    rates = np.where(groups[:, None] == 1 + np.arange(n_genes) % (n_groups - 1), 8, 0.05)
    return np.log1p(rng.poisson(rates) * rng.lognormal(0, 0.3, (n, 1))), groups


@pytest.mark.parametrize(("n_groups", "n_genes"), [(2, 1), (2, 2), (3, 2), (4, 3), (7, 18)])
def test_finds_groups_among_many_all_zero_cells(n_groups, n_genes):
    X, groups = markers(n_groups, n_genes)
    codes = run(X, n_clusters=n_groups).codes
    assert adjusted_rand_score(groups, codes) > 0.9
    assert len(set(codes[~X.any(axis=1)])) == 1
    assert (np.diff(np.bincount(codes)) <= 0).all()


def test_cuts_one_gene_at_the_gap_and_not_in_the_middle():
    rng = np.random.default_rng(0)
    groups = rng.random(2000) < 0.15
    codes = run(rng.normal(6 * groups)[:, None], n_clusters=2).codes
    assert adjusted_rand_score(groups, codes) > 0.95


@pytest.mark.parametrize("n_clusters", [1, 2, 3, 5, 9, 20])
def test_gives_the_number_asked_for(n_clusters):
    X, _ = markers(5, 12, n=600)
    assert len(set(run(X, n_clusters=n_clusters).codes)) == n_clusters


def test_joins_the_nearest_pieces_of_a_broken_graph():
    rng = np.random.default_rng(0)
    pieces = np.repeat(range(4), 150)
    X = rng.normal(size=(600, 30))
    X[:, 0] += np.array([0, 9, 24, 33])[pieces]
    assert adjusted_rand_score(pieces // 2, run(X, n_clusters=2).codes) == 1


def test_the_resolution_found_gives_the_same_clusters():
    X = np.random.default_rng(0).normal(size=(500, 5))
    found = run(X, n_clusters=4)
    np.testing.assert_array_equal(run(X, resolution=found.resolution).codes, found.codes)
    assert run(X, resolution=5 * found.resolution).codes.max() > 3


def test_ignores_the_order_of_rows_and_the_unit():
    X, _ = markers(4, 6, n=600)
    order = np.random.default_rng(1).permutation(len(X))
    shuffled = run(4 * X[order], n_clusters=6).codes
    assert adjusted_rand_score(run(X, n_clusters=6).codes[order], shuffled) == 1


@pytest.mark.parametrize("n_values", [1, 2, 3])
def test_never_splits_identical_cells(n_values):
    values = np.arange(60) % n_values
    assert adjusted_rand_score(values, run(values[:, None] * 1.0, n_clusters=5).codes) == 1


def test_a_sample_stands_in_for_many_cells(monkeypatch):
    monkeypatch.setattr(_cluster, "MAX_NODES", 200)
    X, groups = markers(5, 20)
    assert adjusted_rand_score(groups, run(X, n_clusters=5).codes) > 0.95


def test_matches_one_to_one_and_only_by_resemblance():
    groups = np.repeat([0, 1, 2], [60, 30, 10])
    clusters = np.repeat([1, 3, 0, 2], [45, 15, 30, 10])
    assert match_groups(clusters, groups) == {0: 1, 1: 0, 2: 2}
    assert match_groups(np.arange(100) % 2, groups) == {}
    assert match_groups(np.zeros(100, dtype=int), groups) == {}


@pytest.mark.parametrize(
    ("table", "matches"),
    [
        ([[30, 0], [35, 0], [35, 0], [0, 100]], {3: 1}),  # a group in three pieces
        ([[40, 35, 30, 0], [0, 0, 0, 300]], {1: 3}),  # three groups in one cluster
        ([[60, 12], [20, 8]], {}),  # a majority by the group's size alone
        ([[80, 20], [20, 180]], {0: 0, 1: 1}),
    ],
)
def test_a_match_needs_most_of_the_cluster_and_of_the_group(table, matches):
    clusters, groups = np.repeat(np.argwhere(np.ones_like(table)), np.ravel(table), axis=0).T
    assert match_groups(clusters, groups) == matches
