import numpy as np
import pytest
from scipy import sparse, stats

import spatialising as sp
from spatialising._tissue.tree import bisect
from spatialising.model._markers.contrasts import Contrasts


def shares_and_labels(n=1300, **options):
    adata = sp.sim.tissue(n, 40, n_domains=3, n_decoys=10, layout="scattered", **options)
    counts = adata.layers["counts"].toarray().astype(float)
    return counts, adata.obs["domain"].cat.codes.to_numpy(), adata.obsm["spatial"]


def dense_deviates(X, y, positions, covariates=None):
    """The test on one slide, with an explicit N × N projection for each level."""
    leaf = bisect(positions, None, len(y) / 256).leaf
    depth = int(np.log2(leaf.max() + 1))
    same = [(leaf >> h)[:, None] == (leaf >> h) for h in range(depth + 1)]
    means = [np.eye(len(y)), *(s / s.sum(axis=1) for s in same)]
    levels = [means[h] - means[h + 1] for h in range(depth + 1)]

    v = [((levels[0] @ X) ** 2).sum(axis=0) / np.trace(levels[0])]
    for h in range(1, depth + 2):
        expected = v[-1] * (np.minimum(v[-1] / v[-2], 4) if h > 1 else 1)
        P = levels[h] if h <= depth else 0 * levels[0]
        v.append(np.maximum(v[-1], (((P @ X) ** 2).sum(axis=0) + 8 * expected) / (np.trace(P) + 8)))

    scores, information, model = {}, {}, 0
    for h, P in enumerate(levels):
        nodes = np.unique(leaf >> h, return_inverse=True)[1]
        areas = np.array([positions[nodes == i].var(axis=0).sum() for i in range(nodes.max() + 1)])
        stretch = np.log2(np.maximum(areas / np.sort(areas)[len(areas) // 2] / 2, 1)).astype(int)
        root, r = 0.5 ** (stretch[nodes] / 2), P @ y
        if covariates is not None:
            C = P @ covariates
            r -= C @ np.linalg.lstsq(root[:, None] * C, root * r, rcond=1e-9)[0]
        height = max(h, depth - 6)
        for node in np.unique(leaf >> height):
            part = root**2 * r * (leaf >> height == node)
            scores[height, node] = scores.get((height, node), 0) + part @ X / v[h]
            information[height, node] = information.get((height, node), 0) + part @ r / v[h]
        charged = np.array(v)[np.minimum(h + 1 + stretch[nodes], depth + 1)]
        model += (root**2 * r) ** 2 @ charged / v[h] ** 2
    U, J = np.array(list(scores.values())), np.array(list(information.values()))
    leverage = J / J.sum(axis=0)
    sandwich = ((U - leverage * U.sum(axis=0)) ** 2 / (1 - leverage.clip(max=0.95))).sum(axis=0)
    t = U.sum(axis=0) / np.sqrt(0.6 * model + 0.5 * sandwich)
    return np.sign(t) * stats.norm.isf(stats.t.sf(abs(t), 20 + 2 / (leverage**2).sum(axis=0)))


@pytest.mark.parametrize("adjusted", [False, True])
def test_it_agrees_with_dense_projections_and_an_exact_t_distribution(adjusted):
    counts, labels, positions = shares_and_labels()
    positions[:60] = 3 * positions[:60]
    covariates = np.c_[np.sin(positions[:, 0] / 300), np.arange(1300) % 2] if adjusted else None
    test = sp.model.marker_test(counts, labels, positions, covariates=covariates)
    shares = counts / counts.sum(axis=1, keepdims=True)
    for group in range(3):
        expected = dense_deviates(shares, 1.0 * (labels == group), positions, covariates)
        np.testing.assert_allclose(test.scores[group], expected, 2e-3, 1e-5)


@pytest.mark.parametrize("kind", ["shuffled", "small", "bands"])
@pytest.mark.parametrize("n_slides", [1, 3])
def test_on_independent_noise_it_is_valid_and_not_much_too_cautious(kind, n_slides):
    rng = np.random.default_rng(0)
    positions, slides = rng.random((3000, 2)), np.arange(3000) % n_slides
    labels = sp.sim.null_labels(positions, kind, slides=slides)
    X = np.log1p(rng.poisson(1.0, (3000, 600)))
    pvals = sp.model.marker_test(X, labels, positions, slides=slides).pvals
    assert 0.05 / 3 < np.mean(pvals < 0.05) < 0.05


def test_smooth_genes_rarely_pass_where_an_ordinary_test_takes_most():
    adata = sp.sim.tissue(4000, 200, n_decoys=100, layout="scattered", fold_change=2)
    labels, is_decoy = adata.obs["domain"], (adata.var["kind"] == "decoy").to_numpy()
    test = sp.model.marker_test(adata.X, labels, adata.obsm["spatial"])
    X = adata.X.toarray()[:, is_decoy]
    assert (
        np.mean(stats.ttest_ind(X[labels == "domain_0"], X[labels != "domain_0"])[1] < 0.01) > 0.5
    )
    assert np.mean(test.pvals[:, is_decoy] < 0.01) < 0.02
    assert (test.pvals_adj[np.arange(12) // 3, np.arange(12)] < 0.05).all()


def test_serial_sections_count_for_less_than_independent_slides(monkeypatch):
    adata = sp.sim.tissue(12_000, 112, n_decoys=100, layout="scattered")
    positions, X = adata.obsm["spatial"], adata.X[:, 12:]
    slides, labels = np.arange(12_000) % 12, sp.sim.null_labels(positions, "large")
    arguments = X, labels, positions + 1e5 * slides[:, None]
    pooled = np.mean(sp.model.marker_test(*arguments, slides=slides).pvals < 0.001)
    monkeypatch.setattr(Contrasts, "pooled_blocks", lambda self: self.blocks())
    assert 3 * pooled < np.mean(sp.model.marker_test(*arguments, slides=slides).pvals < 0.001)


def test_debris_around_a_tissue_lets_no_smooth_genes_in():
    adata = sp.sim.tissue(8000, 112, n_decoys=100, layout="scattered", fold_change=2.5, beta=6)
    positions = adata.obsm["spatial"] / adata.obsm["spatial"].max()
    positions[:400] = np.random.default_rng(0).uniform(-4, 5, (400, 2))
    passed = sp.model.marker_test(adata.X, adata.obs["domain"], positions).pvals_adj < 0.05
    assert passed[np.arange(12) // 3, np.arange(12)].all()
    assert passed[:, 12:].mean() < 0.05


def test_a_planted_covariate_gives_no_genes_once_it_is_adjusted_for():
    rng = np.random.default_rng(0)
    positions = rng.random((3000, 2))
    labels = sp.sim.null_labels(positions, "mixed", n_groups=3)
    covariate = (labels == 0) + np.sin(6 * positions[:, 0]) + rng.normal(size=3000)
    X = rng.normal(size=(3000, 50)) + np.outer(covariate, np.linspace(0.5, 3, 50))
    X[:, 0] += labels == 1
    assert (sp.model.marker_test(X, labels, positions).pvals_adj[0] < 0.05).sum() > 40
    adjusted = sp.model.marker_test(X, labels, positions, covariates=covariate).pvals_adj
    assert np.flatnonzero((adjusted < 0.05).any(axis=0)).tolist() == [0]


def test_slides_are_never_compared():
    counts, labels, positions = shares_and_labels()
    X, slides = counts - 0.5, np.arange(1300) % 2
    plain = sp.model.marker_test(X, labels, positions, slides=slides)
    shifted = sp.model.marker_test(X + 9 * slides[:, None], labels, positions, slides=slides)
    np.testing.assert_allclose(shifted.scores, plain.scores, atol=1e-8)
    assert (sp.model.marker_test(X, slides, positions, slides=slides).pvals == 1).all()


@pytest.mark.parametrize("gap", [1e-3, 1e5])
def test_the_planes_of_a_stack_are_its_slides_in_any_unit(gap):
    counts, labels, positions = shares_and_labels()
    planes = np.arange(1300) % 4
    np.testing.assert_array_equal(
        sp.model.marker_test(counts, labels, np.c_[positions, gap * planes]).scores,
        sp.model.marker_test(counts, labels, positions, slides=planes).scores,
    )


@pytest.mark.parametrize("n_slides", [1, 3])
def test_row_order_units_rotation_layout_and_threads_change_nothing(n_slides):
    counts, labels, positions = shares_and_labels()
    slides, order = np.arange(1300) % n_slides, np.random.default_rng(0).permutation(1300)
    expected = sp.model.marker_test(counts, labels, positions, slides=slides, n_jobs=1).scores
    moved = positions[order] @ [[0.06, 0.08], [-0.08, 0.06]] + 7
    X = sparse.csc_array(counts[order].astype(np.float32))
    found = sp.model.marker_test(X, labels[order], moved, slides=-slides[order], n_jobs=3).scores
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("value", [0, 3, 0.7, -1e4])
def test_a_constant_gene_gets_a_p_value_of_1(value):
    counts, labels, positions = shares_and_labels()
    counts[:, 5] = value
    test = sp.model.marker_test(counts.astype(np.float32), labels, positions)
    assert (test.pvals[:, 5] == 1).all()
    assert np.isfinite(test.pvals_adj).all()


def test_a_graph_alone_finds_the_markers():
    counts, labels, positions = shares_and_labels()
    test = sp.model.marker_test(counts, labels, graph=sp.model.knn_graph(positions, 6))
    assert (test.pvals_adj[np.arange(9) // 3, np.arange(9)] < 0.05).all()


def test_the_contrasts_are_orthonormal_also_with_empty_leaves():
    positions = np.random.default_rng(0).integers(4, size=(200, 2))
    contrasts = Contrasts(bisect(positions, np.arange(200) % 3 // 2, 4), positions)
    assert not contrasts.tree.sizes.all()
    basis = contrasts.of(np.eye(contrasts.n_leaves)[contrasts.tree.leaf].T)[contrasts.n_leaves :]
    gram = basis @ basis.T
    np.testing.assert_allclose(gram, np.diag(gram.diagonal() > 0.5), atol=1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": np.zeros(1300)}, "two groups"),
        ({"labels": np.r_[np.nan, np.arange(1299) % 2]}, "missing"),
        ({"positions": None}, "either positions"),
        ({"positions": np.zeros((5, 2))}, "a row for each"),
        ({"X": np.full((1300, 2), np.inf)}, "NaN or infinite"),
    ],
)
def test_bad_arrays_are_refused(change, message):
    given = dict(zip(["X", "labels", "positions"], shares_and_labels(), strict=True))
    with pytest.raises(ValueError, match=message):
        sp.model.marker_test(**given | change)
