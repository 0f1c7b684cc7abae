"""Random halves of a tissue, made of whole spatial blocks or whole slides."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

# Blocks must be as wide as the smooth patterns that fool a selection, yet leave many halves.
_BLOCKS = 12
_LEAST_ON_A_SLIDE = 4
_STRAY = 10  # times the median distance from the centre


def grid_blocks(positions: np.ndarray, slides: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Number the cells by the squares of a grid, which is turned and shifted anew on each slide."""
    n_slides, dimensions = int(slides.max()) + 1, positions.shape[1]
    count = max(_BLOCKS / n_slides, _LEAST_ON_A_SLIDE)
    blocks, used = np.zeros(len(positions), dtype=np.intp), 0
    for slide in np.unique(slides):
        cells = np.flatnonzero(slides == slide)
        axes = _without_strays(positions.take(cells, axis=0).T)
        axes = axes - axes.mean(axis=1, keepdims=True)
        # The mean distance from the centre is a quarter of an even slide's side.
        sides = 4 * np.abs(axes).mean(axis=1)
        long = np.sort(sides)[::-1]
        # A thin slide, such as one section in three dimensions, is not cut across.
        side = max((np.prod(long[: d + 1]) / count) ** (1 / (d + 1)) for d in range(dimensions))
        turn = np.linalg.qr(rng.normal(size=(dimensions, dimensions)))[0]
        squares = np.floor(turn @ axes / (side or 1) + rng.random((dimensions, 1)))
        reach = 2 * _BLOCKS  # bounds the number of squares on a hollow or branching slide
        squares = squares.clip(-reach, reach).astype(np.intp)
        squares -= squares.min(axis=1, keepdims=True)
        numbers = np.ravel_multi_index(tuple(squares), squares.max(axis=1) + 1)
        is_used = np.bincount(numbers) > 0
        blocks[cells] = used + is_used.cumsum()[numbers] - 1
        used += int(is_used.sum())
    return blocks


def _without_strays(axes: np.ndarray) -> np.ndarray:
    """Pull in far-off cells, such as those left at (0, 0), which would widen every square."""
    centre = np.median(axes, axis=1, keepdims=True)
    reach = _STRAY * np.median(np.abs(axes - centre).max(axis=0))
    return axes.clip(centre - reach, centre + reach)


def graph_blocks(graph: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Without positions: number the cells by the nearest, in hops, of some random cells."""
    n = graph.shape[0]
    seeds = np.sort(rng.choice(n, min(n, _BLOCKS), replace=False))
    nearest = dijkstra(
        graph, indices=seeds, unweighted=True, min_only=True, return_predecessors=True
    )[2]
    n_pieces, pieces = connected_components(graph, directed=False)
    at_random = rng.integers(len(seeds), size=n_pieces)[pieces]
    return np.where(nearest < 0, at_random, seeds.searchsorted(nearest))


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
