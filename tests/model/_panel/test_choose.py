import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import mahalanobis
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import f1_score

from spatialising._matrix import Matrix
from spatialising.model._panel import choose as _panel
from spatialising.model._panel.pool import Candidates, Groups, Space, even_sample


def chain(n):
    return sparse.diags_array([0.5, 0.5], offsets=[-1, 1], shape=(n, n), format="csr")


def normal_groups(means, sizes, mixing=None, seed=0):
    """Normal cells around the rows of `means`, with each group's cells together."""
    codes = np.arange(len(means)).repeat(sizes)
    noise = np.random.default_rng(seed).normal(size=(len(codes), means.shape[1]))
    return means[codes] + (noise if mixing is None else noise @ mixing), codes


def choose(X, codes, n_genes, keep=(), tested=None, **options):
    n, tested = len(codes), np.unique(codes) if tested is None else np.array(tested)
    arguments = Matrix(X), codes, np.arange(n), chain(n), n_genes
    return _panel.choose_panel(*arguments, keep=np.array(keep, int), tested=tested, **options)


def candidates(X, codes):
    groups = Groups(codes, np.arange(len(codes)))
    return Candidates(Matrix(X), groups, Space(groups, chain(len(codes))))


@pytest.fixture
def correlated():
    rng = np.random.default_rng(1)
    mixing = np.eye(5) + 0.3 * rng.normal(size=(5, 5))
    return normal_groups(0.8 * rng.normal(size=(3, 5)), [4000, 2500, 1000], mixing)


def model_of(X, codes, places):
    found = candidates(X, codes)
    model = _panel._Model(found.pool(np.arange(X.shape[1])), found.groups, np.arange(3), 5)
    for place in places:
        model.add(place)
    return model


def test_distances_are_mahalanobis_distances(correlated, monkeypatch):
    monkeypatch.setattr(_panel, "_NOISE_FLOOR", 0)
    X, codes = correlated
    means = np.array([X[codes == group].mean(axis=0) for group in range(3)])
    precision = np.linalg.inv(np.cov((X - means[codes]).T))
    expected = [[mahalanobis(a, b, precision) ** 2 for a in means] for b in means]
    np.testing.assert_allclose(model_of(X, codes, [3, 0, 4, 1, 2]).distances, expected, rtol=0.06)


def test_what_is_left_of_a_gene_is_its_least_squares_residual(correlated):
    X, codes = correlated
    X[codes == 1, :2] *= 3  # so that the groups' variances differ
    model = model_of(X, codes, [3, 0])
    rows, groups = model.groups.sample, model.groups
    means = np.array([X[codes == group].mean(axis=0) for group in range(3)]) / X.std(axis=0)
    within = (X / X.std(axis=0) - means[codes])[rows]
    weighted = within * np.sqrt(groups.shares[codes[rows]] * groups.weights)[:, None]
    slopes = np.linalg.lstsq(weighted[:, [3, 0]], weighted)[0]
    left, gaps = within - within[:, [3, 0]] @ slopes, means - means[:, [3, 0]] @ slopes
    variances = [(left[codes[rows] == group] ** 2).mean(axis=0) for group in range(3)]
    np.testing.assert_allclose(model.variances, variances, atol=1e-4)
    np.testing.assert_allclose(np.diff(model.means, axis=0), np.diff(gaps, axis=0), atol=1e-4)


def test_expected_f1_is_near_that_of_a_balanced_discriminant():
    X, codes = normal_groups(2.5 * np.eye(3), [3000, 1500, 500])
    predicted = LinearDiscriminantAnalysis(priors=[1 / 3] * 3).fit(X, codes).predict(X)
    expected = f1_score(codes, predicted, average=None)
    np.testing.assert_allclose(choose(X, codes, 3).scores[-1], expected, atol=0.04)


def test_a_weak_new_gene_beats_a_strong_echo():
    X, codes = normal_groups(np.array([[2.0, 0.8, 0], [0, 0, 0]]), 500)
    X[:, 2] = X[:, 0] + 0.5 * X[:, 2]
    assert choose(X, codes, 2).columns.tolist() == [0, 1]


def test_a_gene_is_taken_for_the_noise_that_it_cancels():
    X, codes = normal_groups(np.array([[1.0, 0.4, 0], [0, 0, 0]]), 500)
    X[:, 0] += 1.5 * X[:, 2]
    assert set(choose(X, codes, 2).columns) == {0, 2}


@pytest.mark.parametrize("noise", [0, 1])
def test_copies_come_after_even_useless_genes(noise):
    X, codes = normal_groups(np.zeros((2, 6)), 100)
    X[:, :3] = (2 * codes + noise * X[:, 0])[:, None] * [1, -2, 3]
    assert set(choose(X, codes, 4).columns[1:]) == {3, 4, 5}
    X[:, 5] = 0
    assert set(choose(X, codes, 4, keep=[5, 0]).columns[2:]) == {3, 4}


def test_a_rare_group_gets_its_gene_before_large_groups_get_a_second():
    means = np.zeros((4, 700))
    means[0, :10], means[1, 10:20], means[3, 650] = 3, 3, 5
    panel = choose(*normal_groups(means, [900, 900, 900, 15]), 3)
    assert sorted(panel.columns // 10) == [0, 1, 65]
    assert panel.serves[panel.columns == 650, 3].all()


def test_the_one_gene_between_two_like_groups_survives_a_flood_of_louder_ones():
    means = np.zeros((4, 1500))
    means[:2, :700], means[2, 700:1400], means[0, 1450] = 3, 3, 1.5
    assert 1450 in choose(*normal_groups(means, 150), 4).columns


def test_each_of_forty_groups_gets_its_marker():
    X, codes = normal_groups(4 * np.eye(40, 200), 40)
    assert set(choose(X, codes, 40).columns) == set(range(40))


def test_only_the_tested_groups_count():
    X, codes = normal_groups(np.diag([4.0, 4, 2, 0])[:, :3], 200)
    assert choose(X, codes, 1, tested=[2]).columns.tolist() == [2]
    assert choose(X, codes, 1).columns.tolist() != [2]


def test_a_long_panel_starts_with_the_short_one_across_stages(monkeypatch):
    monkeypatch.setattr(_panel, "_FIRST_STAGE", 4)
    X, codes = normal_groups(0.3 * np.random.default_rng(0).normal(size=(4, 100)), 80)
    whole = choose(X, codes, 100)
    assert sorted(whole.columns) == list(range(100))
    assert (whole.gains >= -1e-6).all()
    for size in (1, 4, 5, 8, 21):
        assert choose(X, codes, size).columns.tolist() == whole.columns[:size].tolist()
        assert choose(X, codes, size, whole.columns[:size]).scores[-1] == pytest.approx(
            whole.scores[size], abs=1e-4
        )


def test_only_smooth_genes_without_a_step_are_doubted():
    X, codes = normal_groups(np.zeros((20, 3)), 200)
    codes, wave = codes % 2, np.sin(np.arange(4000) / 150)
    X *= 0.2
    X[:, 0] += 2 * wave + 0.8 * np.sin(np.arange(4000) * np.pi / 200)
    X[:, 1] += 2 * wave + codes
    X[:, 2] += codes
    reliability = candidates(X, codes).pool(np.arange(3)).reliability
    assert reliability[0] < 0.3
    assert (reliability[1:] > 0.99).all()


def test_means_of_a_gene_with_a_large_offset_keep_their_digits():
    X, codes = normal_groups(np.eye(3), 3000)
    shifted = (X + 1e4).astype(np.float32)
    np.testing.assert_allclose(
        candidates(shifted, codes).means, candidates(X, codes).means, atol=1e-3
    )


def test_the_sample_thins_only_large_groups_and_evenly():
    codes, order = np.repeat([0, 2], [4000, 50]), np.arange(4050)[::-1]
    rows = even_sample(codes, order, 1000)
    assert np.bincount(codes[rows]).tolist() == [500, 0, 50]
    assert set(np.diff(rows[:500])) == {8}


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array, sparse.csc_array])
def test_steps_add_up_the_weighted_differences_across_borders(layout):
    X, codes = normal_groups(np.eye(3, 4), 20)
    upper = np.triu(np.random.default_rng(0).choice([0, 0, 1 / 3, 1], (60, 60)), 1)
    weights, expected = upper + upper.T, np.zeros((3, 4))
    for i, j in np.argwhere(codes[:, None] != codes):
        expected[codes[i]] += weights[i, j] * (X[i] - X[j])
    groups = Groups(codes, np.arange(60))
    space = Space(groups, sparse.csr_array(weights))
    np.testing.assert_allclose(space.steps(Matrix(layout(X)), np.array([1, 3])), expected[:, 1::2])
    assert (weights[groups.sample, space.neighbours] == 1).all()
