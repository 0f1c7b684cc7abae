import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from spatialising.model._markers.replicates import find_replicates
from spatialising.model._markers.samples import Totals, sample_scores

DESIGNS = {  # each sample's cells inside and outside
    "three pairs": ([200, 40, 100], [500] * 3),
    "a tiny group": ([6] * 10, [200] * 10),
    "three a side": ([100] * 3 + [0] * 3, [0] * 3 + [100] * 3),
    "few cells on one side": ([8, 15, 10, 0, 0, 0], [0, 0, 0, 300, 500, 200]),
    "mixed": ([100] * 5 + [0] * 2, [100] * 3 + [0] * 2 + [100] * 2),
}


def draw(design, means, folds=1.0, seed=0):
    """Poisson cells, whose means `folds` multiply as (sides, samples, genes)."""
    rng, n = np.random.default_rng(seed), np.array(design)
    sd = 0.2 * rng.lognormal(0, 0.3, len(means))
    logs = rng.normal(size=(n.shape[1], len(means))) + rng.normal(0, 0.4, (*n.shape, len(means)))
    rates = means * folds * np.exp(sd * logs)
    return [
        [rng.poisson(rate, (size, len(means))) for size, rate in zip(*side, strict=True)]
        for side in zip(n, rates, strict=True)
    ]


def run(cells, covariates=None, are_shares=True):
    n, *sums = (np.array([[(x**k).sum(axis=0) for x in side] for side in cells]) for k in range(3))
    replicates = find_replicates(*n[..., 0], covariates)
    scores = sample_scores(Totals(n[..., :1], *sums), replicates, are_shares=are_shares)
    return scores, 2 * stats.norm.sf(abs(scores))


def passing(pvals):
    return set(np.flatnonzero(stats.false_discovery_control(pvals) < 0.05))


@pytest.mark.parametrize("are_shares", [True, False])
@pytest.mark.parametrize("mean", [0.01, 0.2, 5])
@pytest.mark.parametrize("design", DESIGNS)
def test_the_level_holds_for_rare_and_common_genes(design, mean, are_shares):
    cells = draw(DESIGNS[design], np.full(1000, mean))
    if not are_shares:
        cells = [[np.log1p(x) - 1 for x in side] for side in cells]
    pvals = run(cells, are_shares=are_shares)[1]
    assert (0.01 if mean == 5 else 0) <= np.mean(pvals < 0.05) <= 0.07
    assert np.mean(pvals < 0.001) <= 0.004


@pytest.mark.parametrize("design", DESIGNS)
def test_planted_genes_are_found_with_their_side_and_a_constant_gene_gets_one(design):
    folds = np.ones((2, 1, 300))
    folds[0, 0, :10], folds[1, 0, 10:20] = 4, 4
    cells = draw(DESIGNS[design], np.full(300, 2.0), folds)
    for x in (*cells[0], *cells[1]):
        x[:, -2:] = [0, 3]
    scores, pvals = run(cells)
    assert len(passing(pvals) ^ set(range(20))) <= 3
    assert (np.sign(scores[:20]) == np.repeat([1, -1], 10)).all()
    assert (*scores[-2:], *pvals[-2:]) == (0, 0, 1, 1)
    assert_allclose(run(cells[::-1])[0], -scores, atol=1e-9)


def test_one_gene_with_even_samples_gets_students_tests():
    rng = np.random.default_rng(0)
    means, cells = rng.normal(size=(2, 6)), np.tile([[-0.1], [0.1]], (10, 1))
    pairs = [[cells + mean for mean in side] for side in means]
    assert_allclose(run(pairs, are_shares=False)[1], stats.ttest_rel(*means).pvalue)
    arms = [pairs[0] + [cells[:0]] * 6, [cells[:0]] * 6 + pairs[1]]
    assert_allclose(run(arms, are_shares=False)[1], stats.ttest_ind(*means).pvalue)


def test_a_gene_of_one_patient_does_not_pass():
    folds = np.ones((2, 8, 200))
    folds[0, 0, :20] = 30
    folds[:, 1:, 10:20] = 0  # and these are seen in no other patient
    assert not passing(run(draw(([200] * 8, [200] * 8), np.ones(200), folds))[1])


@pytest.mark.parametrize(
    "design",
    [([100] * 4 + [0] * 4, [100] * 8), ([100] * 7 + [0] * 3, [100] * 4 + [0] * 3 + [100] * 3)],
    ids=["some lack the group", "some hold only one side"],
)
def test_a_difference_between_whole_samples_does_not_pass_for_one_within_them(design):
    folds = np.ones((len(design[0]), 200))
    folds[np.array(design[0]) > 0, :30] = 8
    assert not passing(run(draw(design, np.full(200, 3.0), folds))[1])


def test_a_covariate_takes_its_genes_and_leaves_the_others():
    is_treated, sex = np.repeat([1, 0], 8), np.array([1] * 7 + [0] * 8 + [1])
    folds = np.ones((16, 200))
    folds[sex == 1, :20], folds[is_treated == 1, 20:40] = 4, 4
    cells = draw((50 * is_treated, 50 - 50 * is_treated), np.full(200, 3.0), folds)
    assert passing(run(cells)[1]) >= set(range(40))
    assert len(passing(run(cells, sex[:, None])[1]) ^ set(range(20, 40))) <= 2


@pytest.mark.parametrize("poor", ["cells", "counts"])
def test_poor_samples_cost_little(poor):
    folds = np.ones((2, 8, 300))
    folds[0, :, :30] = 2
    n = [200] * 4 + [5 if poor == "cells" else 200] * 4
    depth = np.repeat([1, 0.02 if poor == "counts" else 1], 4)
    cells = draw((n, n), np.ones(300), folds * depth[:, None])
    cells = [[x / own for x, own in zip(side, depth, strict=True)] for side in cells]
    with_poor, without = (run([side[:k] for side in cells])[0][:30].mean() for k in (8, 4))
    assert with_poor > 0.95 * without


def test_genes_that_are_only_crowded_out_do_not_pass():
    folds = np.ones((2, 1, 400))
    folds[0, 0, :5] = 100
    cells = draw(([200] * 6, [200] * 6), np.full(400, 3.0), folds)
    shares = [[x / x.sum(axis=1, keepdims=True) for x in side] for side in cells]
    assert passing(run(shares)[1]) == set(range(5))
