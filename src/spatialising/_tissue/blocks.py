"""Random halves of a tissue, made of whole spatial blocks or whole slides."""

import numpy as np


def random_halves(
    blocks: np.ndarray, codes: np.ndarray, count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """`count` masks, in complementary pairs."""
    halves = [halve(blocks, codes, rng) for _ in range(0, count, 2)]
    return [mask for half in halves for mask in (half, ~half)][:count]


def halve(blocks: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A mask of about half the blocks, each dealt in turn to the side that lacks its groups."""
    n_groups = int(codes.max()) + 1
    size = (blocks.max() + 1) * n_groups
    counts = np.bincount(blocks * n_groups + codes, minlength=size).reshape(-1, n_groups)
    shares = counts / np.maximum(counts.sum(axis=0), 1)
    sides, excess = rng.choice([-1, 1], len(shares)), np.zeros(n_groups)
    for block in rng.permutation(len(shares)):
        sides[block] = -np.sign(round(excess @ shares[block], 12)) or sides[block]
        excess += sides[block] * shares[block]
    return sides[blocks] > 0
