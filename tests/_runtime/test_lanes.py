import numba
import numpy as np
import pytest

from spatialising._runtime.lanes import LANES, aligned_zeros, load, store


@numba.njit
def elementary(x, exp, expm1, log1p):
    for row in range(len(x)):
        store(exp, row, np.exp(-load(x, row, LANES)))
        store(expm1, row, np.expm1(-load(x, row, LANES)))
        store(log1p, row, np.log1p(load(x, row, LANES)))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 5e-6), (np.float64, 1e-14)])
def test_elementary_functions_are_numpys(dtype, tolerance):
    x = np.append(0, np.geomspace(1e-12, 59, 7999)).astype(dtype).reshape(-1, LANES)
    results = np.empty((3, *x.shape), dtype)
    elementary(x, *results)
    x = x.astype(np.float64)
    np.testing.assert_allclose(results, [np.exp(-x), np.expm1(-x), np.log1p(x)], rtol=tolerance)


def test_aligned_zeros_start_on_a_cache_line():
    arrays = [aligned_zeros((n, 3), np.float32) for n in range(1, 20)]
    assert not any(array.ctypes.data % 64 or array.any() for array in arrays)
