import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy.spatial import KDTree

from spatialising._adata import Target, read_cells


def packed(n, rng):
    """About n cells of diameter 0.5 that do not overlap, in a square of side √n."""
    xy = rng.uniform(0, np.sqrt(n), (2 * n, 2))
    return np.delete(xy, KDTree(xy).query_pairs(0.5, output_type="ndarray")[:, 1], axis=0)


def hexagonal(side):
    row, column = np.indices((side, side)).reshape(2, -1)
    column = 2 * column + row % 2
    return np.column_stack([column / 2, row * np.sqrt(3) / 2]), row, column


def build(parts, **columns):
    """The parts in one frame of coordinates. Each column is a function of the part's number."""
    part = np.repeat(range(len(parts)), [len(xy) for xy in parts])
    obs = {"label": np.random.default_rng(0).integers(3, size=len(part))}
    obs |= {key: function(part) for key, function in columns.items()}
    index = np.arange(len(part)).astype(str)
    return AnnData(obs=pd.DataFrame(obs, index), obsm={"spatial": np.concatenate(parts)})


def read(adata, **options):
    return read_cells(Target(adata), "label", **options)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


KINDS = {
    "integers": lambda part: part,
    "floats": lambda part: part * 0.05 - 0.29,
    "text": lambda part: [f"s{i}" for i in part],
    "categories": pd.Categorical,
    "one unnamed": lambda part: [f"s{i}" if i else None for i in part],
    "mixed": lambda part: [f"s{i}" if i else 0 for i in part.tolist()],
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("count", "size"), [(2, 300), (5, 300), (150, 100)])
def test_sections_are_told_whatever_their_column(rng, kind, count, size):
    adata = build([packed(size, rng) for _ in range(count)], odd=lambda p: p > 1, who=KINDS[kind])
    with pytest.raises(ValueError, match="library_key='who'"):
        read(adata)
    assert len(read(adata, library_key=False).slide_names) == 1


def test_a_small_overlap_is_told(rng):
    in_part = [packed(4000, rng), packed(4000, rng) + np.array([55, 0])]
    unequal = [packed(4000, rng), packed(300, rng)]
    two_of_many = [packed(500, rng) + np.array([30 * max(i, 1), 0]) for i in range(12)]
    for parts in in_part, unequal, two_of_many:
        with pytest.raises(ValueError, match="library_key='who'"):
            read(build(parts, who=lambda part: part))


@pytest.mark.parametrize("shift", [(0, 0), (0.1, 0.05), (0.5, 0), (7.3, 1.9)])
@pytest.mark.parametrize("count", [2, 3])
def test_stacked_lattices_are_told(shift, count):
    parts = [hexagonal(15)[0] + np.multiply(shift, i) for i in range(count)]
    with pytest.raises(ValueError, match="library_key='who'"):
        read(build(parts, who=lambda part: part))


def test_sections_are_told_within_a_coarser_key(rng):
    adata = build([packed(300, rng) for _ in range(6)], donor=lambda p: p // 2, who=lambda p: p)
    with pytest.raises(ValueError, match=r"within the slides of 'donor'.*library_key='who'"):
        read(adata, library_key="donor")
    assert len(read(adata, library_key="who").slide_names) == 6


@pytest.mark.parametrize("library_key", [None, "run", "field"])
def test_runs_that_share_numbers_of_fields_need_both_columns(rng, library_key):
    adata = build([packed(300, rng) for _ in range(8)], run=lambda p: p // 4, field=lambda p: p % 4)
    with pytest.raises(ValueError, match=r"groupby\(\['(run', 'field|field', 'run)'\].*'piece'"):
        read(adata, library_key=library_key)
    adata.obs["piece"] = adata.obs.groupby(["run", "field"], observed=True).ngroup()
    assert len(read(adata, library_key="piece").slide_names) == 8


def test_random_positions_leave_only_the_name(rng):
    parts = [rng.random((300, 2)) for _ in range(4)]
    adata = build(parts, donor=lambda p: p // 2, section=lambda p: p, batch=lambda p: p % 2)
    with pytest.raises(ValueError, match="library_key='section'"):
        read(adata, library_key="donor")
    del adata.obs["section"]
    assert len(read(adata, library_key="donor").slide_names) == 2


@pytest.mark.parametrize("seed", range(8))
def test_nothing_in_one_tissue_is_taken_for_sections(seed):
    rng = np.random.default_rng(seed)
    xy = packed(int(rng.choice([200, 2000, 20000])), rng)
    n, gap = len(xy), KDTree(xy).query(xy, 2)[0][:, 1]
    adata = build([xy])
    for count in 2, 10, 300:
        adata.obs[f"type_{count}"] = rng.integers(count, size=n)
    for side in 4, 10, 40:
        adata.obs[f"fov_{side}"] = xy // side @ [1, 1000]
    adata.obs["layer"] = np.hypot(*xy.T) // 2
    adata.obs["is_small"] = (gap < 0.55) & (rng.random(n) < 0.5)
    adata.obs["library_size"] = rng.poisson(20, n)
    adata.obs["lists"] = [[i] for i in range(n)]
    assert len(read(adata).rows) == n
    assert len(read(adata, library_key="fov_10").rows) == n


@pytest.mark.parametrize("kept", [1, 0.3, 0.05])
@pytest.mark.parametrize(("stretch", "jitter"), [(1, 0), (1, 0.2), (1.6, 0), (0.4, 0)])
def test_the_rows_and_columns_of_a_lattice_are_no_sections(rng, kept, stretch, jitter):
    xy, row, column = hexagonal(80)
    adata = build([xy * [1, stretch] + rng.uniform(-jitter, jitter, xy.shape)])
    adata.obs["array_row"], adata.obs["array_col"] = row, pd.Categorical(column)
    mask = rng.random(len(xy)) < kept
    assert len(read(adata, mask_obs=mask).rows) == mask.sum()


def test_a_pattern_on_one_lattice_is_no_sections():
    adata = build([hexagonal(40)[0]])
    for period in range(2, 9):
        adata.obs[f"fold_{period}"] = np.arange(1600) % period
    assert len(read(adata).rows) == 1600


@pytest.mark.parametrize("gap", [1e-3, 1, 100])
def test_the_planes_of_a_stack_are_apart_in_any_unit(rng, gap):
    parts = [packed(300, rng) for _ in range(4)]
    stack = [np.insert(xy, 2, gap * i, axis=1) for i, xy in enumerate(parts)]
    assert read(build(stack, section=lambda part: part)).positions.shape[1] == 3
    two_stacks = [np.insert(xy, 2, gap * (i % 2), axis=1) for i, xy in enumerate(parts)]
    with pytest.raises(ValueError, match="library_key='animal'"):
        read(build(two_stacks, animal=lambda part: part // 2))
