import numpy as np
import pandas as pd
import pytest
from tools import snapshot

from spatialising._adata import Target, read_cells, read_column, read_covariates

R_FORMS = {
    "int32": lambda c: c.astype("int32"),
    "nullable": lambda c: c.astype("Int64"),
    "float32": lambda c: c.astype("float32"),
    "category": lambda c: c.astype("category"),
    "objects": lambda c: c.astype(object),
    "text": lambda c: c.astype(str),
    "text of floats": lambda c: c.astype(float).astype(str).astype("string"),
    "categories of text": lambda c: c.astype(str).astype("category"),
}


@pytest.mark.parametrize("form", R_FORMS)
def test_rs_integer_na_is_missing_wherever_it_lands(adata, form, scanpy_log):
    codes = np.r_[np.full(20, -(2**31)), adata.obs["domain"].cat.codes[20:]]
    adata.obs["r"] = R_FORMS[form](pd.Series(codes, adata.obs_names))
    before, target = snapshot(adata), Target(adata)

    cells = read_cells(target, "r")
    np.testing.assert_array_equal(cells.rows, np.arange(20, 300))
    np.testing.assert_array_equal(cells.codes, codes[20:])
    with pytest.raises(ValueError, match="20 of the cells to fit have no slide"):
        read_cells(target, "domain", library_key="r")
    with pytest.raises(ValueError, match=r"missing.* for 20 of the cells"):
        read_covariates(adata, "r", read_cells(target, "domain"))
    assert snapshot(adata) == before
    assert not scanpy_log()


@pytest.mark.parametrize("dtype", ["int8", "Int8", "float16", "uint8", "Float32"])
def test_other_numbers_are_left_alone(dtype):
    frame = pd.DataFrame({"n": pd.Series([0, 1, None if dtype[0].isupper() else 2], dtype=dtype)})
    assert read_column(frame, "n").dropna().tolist() == frame["n"].dropna().tolist()
