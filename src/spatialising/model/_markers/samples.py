"""A moderated t-test whose replicates are samples, such as patients, and never cells.

Each sample gives one observation to a weighted linear model of log mean shares: the difference
between its two sides if it holds both, and otherwise its level, which has an intercept and the
covariates besides. Differences and levels each have a variance of their own.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from .moderation import moderate
from .replicates import Replicates

# Added to a sample's mean, as a share of the gene's overall mean, so that a sample in which a gene
# is hardly seen shows no effect rather than a wild one.
_OFFSET = 0.1
# The variance of logarithms between samples that the weights start from, and the least that they
# assume: however many cells a sample has, it stands for others only to within about 5%.
_FIRST_DISPERSION, _LEAST_DISPERSION = 0.1, 0.003
# Fewer genes were probably chosen for differing, so their median says nothing of the others.
_GENES_FOR_A_TYPICAL_ONE = 300
_BEYOND_CHANCE = 0.001  # so that hardly a gene loses its precise weights by accident
_GENES_AT_ONCE = 2048


class Totals(NamedTuple):
    """The cells of a comparison, as (sides, samples, genes). The group's own side is first."""

    n: np.ndarray  # with one entry for all genes
    sums: np.ndarray
    squares: np.ndarray


class _Estimate(NamedTuple):
    effect: np.ndarray
    variance: np.ndarray
    df: float | np.ndarray


def sample_scores(both: Totals, replicates: Replicates, *, are_shares: bool = True) -> np.ndarray:
    """For each gene, the normal deviate that has its p-value. Positive means higher in the group.

    Shares are compared by their ratios, and other values by their differences.
    """
    estimates = []
    if len(paired := replicates.paired):
        pairs = Totals(*(part[:, paired] for part in both))
        estimates.append(_estimate(pairs, np.ones((len(paired), 1)), are_shares))
    if len(whole := replicates.whole):
        side = np.where(replicates.is_inside, 0, 1)
        levels = Totals(*(part[side, whole][None] for part in both))
        design = np.c_[replicates.is_inside, replicates.nuisance]
        estimates.append(_estimate(levels, design, are_shares))
    if not estimates:
        return np.zeros(both.sums.shape[2])
    effect, variance, df = estimates[0] if len(estimates) == 1 else _combine(*estimates)
    tail = special.stdtr(df, -np.abs(effect) / np.sqrt(variance)).clip(np.finfo(float).tiny)
    return np.sign(effect) * np.abs(special.ndtri(tail))


def _estimate(totals: Totals, design: np.ndarray, are_shares: bool) -> _Estimate:
    """Fit the first column of `design`. `totals` has both sides of each sample, or one."""
    n, sums, squares = totals
    mean, mean_square, of_means = (
        part.sum(axis=(0, 1)) / n.sum() for part in (sums, squares, sums**2 / n)
    )
    variance = mean_square - mean**2
    varies = variance > 1e-12 * mean_square
    result = np.zeros(len(mean)), np.ones(len(mean)), np.ones(len(mean))
    if varies.any():
        # The spread within sides leaves the effect out. It can be 0 for a gene that varies.
        spread = np.maximum(mean_square - of_means, 0.01 * variance)
        unit = mean[varies] if are_shares else np.sqrt(spread[varies])
        scaled = Totals(n, sums[..., varies] / unit, squares[..., varies] / unit**2)
        for of_all, part in zip(result, _fit(scaled, design, are_shares), strict=True):
            of_all[varies] = part
    return _Estimate(*result)


def _fit(totals: Totals, design: np.ndarray, are_shares: bool) -> _Estimate:
    """`_estimate` for genes that vary, with a mean of 1 if shares and else a spread of 1."""
    n, sums, _ = totals
    n_sides, df = len(n), len(design) - design.shape[1]
    of_side, of_gene = _sampling_noise(totals, sums if are_shares else n)
    noise = of_side * of_gene

    # Were the sides alike, each would have its sample's mean, or a lone side that of all samples.
    axis = 0 if n_sides == 2 else 1
    alike = np.average(sums / n, axis, np.broadcast_to(1 / of_side, sums.shape), keepdims=True)
    scale = alike + _OFFSET if are_shares else 1.0
    change = (sums / n - alike) / scale
    noise_if_alike = noise * alike / scale**2 if are_shares else noise
    beyond_noise = (change**2 - noise_if_alike).mean(axis=(0, 1))

    dispersion = own = _FIRST_DISPERSION
    for _ in range(3):
        # log(1 + bx) / b is the logarithm where cells are many, and x itself where their noise
        # prevails. With this b all sides have one bias, so fewer cells do not look like less.
        bend = 1 / (1 + noise_if_alike / np.maximum(dispersion, beyond_noise))
        values = np.log1p(bend * change) / bend if are_shares else change
        # A gene that varies much weights its samples more evenly. The total weight stays the common
        # one, so that the variances of all genes can be compared.
        weights = 1 / (np.maximum(dispersion, own) + noise).sum(axis=0)
        weights *= (1 / (dispersion + noise).sum(axis=0)).sum(axis=0) / weights.sum(axis=0)
        observed = values[0] - values[1] if n_sides == 2 else values[0]
        typical = _typical(observed, of_gene) if are_shares else np.zeros(len(design))
        effect, loadings, residual, leverage = _least_squares(
            design, observed - typical[:, None], weights
        )
        # The moment estimate of DerSimonian and Laird, pooled over the genes. A gene's own counts
        # only as far as it is beyond chance.
        slope = n_sides * (weights * (1 - leverage)).sum(axis=0)
        own = dispersion + (residual - special.chdtri(df, _BEYOND_CHANCE)) / slope
        dispersion = max(dispersion + (residual - df).sum() / slope.sum(), _LEAST_DISPERSION)

    # A gene must differ both from the typical gene and as a share: the smaller effect counts.
    effect = np.median([effect, effect + typical @ loadings, np.zeros_like(effect)], axis=0)
    rarity = np.log(of_gene) if are_shares else np.zeros(len(of_gene))
    moderated, total_df = moderate(residual / df, df, rarity)
    # Samples can agree by chance, as when all lack a rare gene. The cells' own noise is a floor.
    variance = np.maximum(
        moderated * (loadings**2 / weights).sum(axis=0),
        (loadings**2 * noise_if_alike).sum(axis=(0, 1)),
    )
    return _Estimate(effect, variance, total_df)


def _typical(observed: np.ndarray, rarity: np.ndarray) -> np.ndarray:
    """What each sample's well-seen genes show in common, as when a few crowd the others out."""
    if len(rarity) < _GENES_FOR_A_TYPICAL_ONE:
        return np.zeros(len(observed))
    return np.median(observed[:, rarity <= np.median(rarity)], axis=1)


def _sampling_noise(totals: Totals, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance that a mean has from its finite cells, as two factors: the side's, the gene's.

    A side's factor falls with its cells and with their depth. Normalising hid the depth, but
    shallow cells still scatter more for the same `amounts`.
    """
    n, scatter = totals.n, np.maximum(totals.squares - totals.sums**2 / totals.n, 0)
    of_gene = np.maximum(scatter.sum(axis=(0, 1)) / n.sum(), 1e-12)
    seen = (scatter / of_gene).sum(axis=-1, keepdims=True)
    usual = np.broadcast_to(amounts, scatter.shape).sum(axis=-1, keepdims=True) * (1 - 1 / n)
    return (seen + 1) / (usual + 1) / n, of_gene


def _least_squares(
    design: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, ...]:
    """For each gene: the first coefficient, each sample's part in it, the RSS and the leverages."""
    parts = []
    for start in range(0, values.shape[1], _GENES_AT_ONCE):
        y, w = (array[:, start : start + _GENES_AT_ONCE].T for array in (values, weights))
        weighted = design.T * w[:, None]
        solution = np.linalg.inv(weighted @ design) @ weighted
        coef = np.einsum("gps,gs->gp", solution, y)
        residual = (w * (y - coef @ design.T) ** 2).sum(axis=1)
        leverage = np.einsum("gps,sp->sg", solution, design)
        parts.append((coef[:, 0], solution[:, 0].T, residual, leverage))
    return tuple(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))


def _combine(within: _Estimate, between: _Estimate) -> _Estimate:
    """Weight the two by their precision, and widen the error by as much as they disagree.

    So a difference between whole samples counts for little once the paired samples deny it.
    """
    total = within.variance + between.variance
    weight = between.variance / total
    disagreement = np.maximum((within.effect - between.effect) ** 2 / total, 1)
    return _Estimate(
        weight * within.effect + (1 - weight) * between.effect,
        weight * within.variance * disagreement,
        1 / (weight**2 / within.df + (1 - weight) ** 2 / between.df),  # Satterthwaite
    )
