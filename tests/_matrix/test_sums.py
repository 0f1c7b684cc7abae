import numpy as np
import pytest
from anndata import AnnData
from scipy import sparse
from storage import LAYOUTS, STORAGES, stored

from spatialising._matrix import Matrix, Scale
from spatialising._matrix.scale import wild_row

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(RNG.lognormal(0, 1, 30), (400, 30))
SHARES = COUNTS / COUNTS.sum(axis=1, keepdims=True)
LEAVES, HALVES, GROUPS = (RNG.integers(count, size=400) for count in (40, 2, 3))
FORMS = {
    "counts": (COUNTS, SHARES),
    "logarithms": (np.log1p(50 * SHARES).astype(np.float32), 50 * SHARES),
    "as given": (SHARES - 0.1, SHARES - 0.1),
}


def add(values, codes):
    return np.array([values[codes == code].sum(axis=0) for code in range(codes.max() + 1)])


def check(X, kind, rows=slice(None), columns=slice(None)):
    matrix = Matrix(X, np.arange(400)[rows], np.arange(30)[columns])
    values, shares = (table[rows][:, columns] for table in FORMS[kind])
    sums = matrix.sums([LEAVES[rows], HALVES[rows]], GROUPS[rows])
    assert sums.scale.kind == kind
    found = [*sums.by_class, sums.squares, sums.values, sums.detected, matrix.survey.peaks]
    expected = [
        add(shares, LEAVES[rows]),
        add(shares, HALVES[rows]),
        shares.var(axis=0) * len(shares),
        add(values, GROUPS[rows]),
        add(values != 0, GROUPS[rows]),
        abs(values).max(axis=1),
    ]
    for pair in zip(found, expected, strict=True):
        np.testing.assert_allclose(*pair, 1e-5, 1e-9)


@pytest.mark.parametrize("kind", FORMS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_sums_in_memory(kind, layout):
    X = LAYOUTS[layout](FORMS[kind][0])
    check(X, kind)
    check(X, kind, slice(1, None, 2), slice(2, None, 3))


@pytest.mark.parametrize("storage", STORAGES)
def test_counts_are_divided_by_whole_totals_in_any_storage(storage, tmp_path):
    X = stored(AnnData(COUNTS), storage, tmp_path).X
    check(X, "counts")
    check(X, "counts", slice(1, None, 2), slice(2, None, 3))


def test_repeated_entries_add_up_before_logarithms_are_undone():
    X = sparse.csr_array(FORMS["logarithms"][0] / 2)
    check(
        sparse.csr_array((X.data.repeat(2), X.indices.repeat(2), 2 * X.indptr), X.shape),
        "logarithms",
    )


def test_a_first_block_that_misleads_is_overruled():
    X = np.random.default_rng(0).integers(4, size=(20_000, 40)).astype(np.float32)
    X[-1] = 0.5
    codes = np.zeros(len(X), int)
    sums = Matrix(X).sums([codes], codes, log_base=2)
    assert sums.scale == Scale("logarithms", 2)
    np.testing.assert_allclose(sums.by_class[0][0], (2.0**X - 1).sum(axis=0, dtype=float), 1e-5)


def test_normalised_values_are_no_logarithms_however_small():
    assert Scale.of(Matrix(15 * SHARES).survey).kind == "as given"


@pytest.mark.parametrize(
    ("kind", "value"), [("logarithms", 13), ("counts", 1e6), ("as given", -1e4)]
)
def test_a_wild_value_is_found(kind, value):
    X = FORMS[kind][0].astype(float)
    assert wild_row(Matrix(X).survey) is None
    X[7, 3] = value
    assert wild_row(Matrix(X).survey) == 7


@pytest.mark.parametrize("spread", [0.3, 0.7, 1.0, 2.0])
def test_heavy_tails_are_not_wild(spread):
    assert (
        wild_row(Matrix(np.random.default_rng(0).lognormal(0, spread, (2000, 40))).survey) is None
    )
