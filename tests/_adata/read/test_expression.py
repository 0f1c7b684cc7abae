import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata import AnnData
from scipy import sparse
from tools import SELECT, snapshot, tissue

import spatialising as sp
from spatialising._adata import read_expression
from spatialising._runtime.threads import threads

pytestmark = pytest.mark.needs("layer")


def unsorted(X):
    order = np.lexsort((-X.indices, np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))))
    return sparse.csr_matrix((X.data[order], X.indices[order], X.indptr), X.shape)


def wide_indices(X):
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def read_only(X):
    for array in (X.data, X.indices, X.indptr):
        array.flags.writeable = False
    return X


STORAGE = {
    "dense": lambda X: X.toarray(),
    "Fortran float64": lambda X: X.toarray(order="F").astype(float),
    "big-endian": lambda X: X.toarray().astype(">f4"),
    "CSC matrix": sparse.csc_matrix,
    "CSR array": sparse.csr_array,
    "CSC array, 64-bit indices": lambda X: wide_indices(sparse.csc_array(X)),
    "unsorted": unsorted,
    "repeated": lambda X: sparse.csr_matrix(
        (X.data.repeat(2) / 2, X.indices.repeat(2), 2 * X.indptr)
    ),
    "read-only": read_only,
}


@pytest.mark.parametrize("storage", STORAGE)
def test_any_storage_gives_the_same_and_is_not_edited(tool, adata, clean, storage):
    adata.X = STORAGE[storage](adata.X)
    before = snapshot(adata.X)
    tool.assert_same(tool(adata), clean)
    if tool is SELECT:
        assert sp.get.ising_genes(adata)["logfoldchanges"].notna().all()
    assert snapshot(adata.X) == before


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float16", "longdouble"])
def test_any_real_dtype_gives_the_same(adata, dtype):
    values = (adata.X.toarray() > 1).astype(dtype)
    adata.layers["dense"], adata.X = values, values.astype(np.float32)
    expected = SELECT(adata)
    assert SELECT(adata, layer="dense") == pytest.approx(expected, abs=5e-3)
    if dtype != "float16":  # which scipy.sparse lacks
        adata.layers["sparse"] = sparse.csr_matrix(values)
        assert SELECT(adata, layer="sparse") == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize("where", ["layer", "raw", "mask"])
def test_the_chosen_values_are_read_and_inherited(tool, adata, clean, where):
    if where == "layer":
        adata.layers["logged"], adata.X = adata.X, None
        options = {"layer": "logged"}
    elif where == "raw":
        adata.raw = adata.copy()
        adata, options = adata[:, 3:].copy(), {"use_raw": True}
        adata.X = adata.X * np.nan
    else:
        values = np.column_stack([np.full(300, np.nan), adata.X.toarray()])
        var = pd.DataFrame(index=["broken", *adata.var_names])
        adata = AnnData(values, adata.obs, var, obsm=dict(adata.obsm))
        options = {"mask_var": adata.var_names != "broken"} if tool.takes("mask_var") else {}
    tool.assert_same(tool(adata, **options), clean)


def test_raw_is_read_by_default_only_where_scanpy_reads_it(tool, adata, clean):
    adata.raw = AnnData(np.full(adata.shape, np.nan), var=adata.var)
    if tool.name == "rank_genes_groups":
        with pytest.raises(ValueError, match=r"raw\.X has NaN"):
            tool(adata)
        tool.assert_same(tool(adata, use_raw=False), clean)
    else:
        tool.assert_same(tool(adata), clean)


def test_the_extra_genes_of_raw_are_reported_in_uns(adata):
    adata.var["keep"] = adata.var_names != "marker_1"
    adata.raw = adata.copy()
    adata = adata[:, adata.var_names != "marker_0"].copy()
    adata.var["keep"] &= adata.var_names != "marker_2"
    sp.tl.ising_select(adata, "domain", use_raw=True, mask_var="keep")
    genes = set(adata.uns["ising"]["selected_genes"])
    assert genes & {"marker_0", "marker_1", "marker_2"} == {"marker_0"}
    assert set(adata.var_names[adata.var["ising_selected"]]) == genes - {"marker_0"}
    assert "marker_0" in sp.get.markers(adata)["domain_0"]


@pytest.mark.filterwarnings("ignore:zero-centering a sparse")
def test_scaling_changes_only_the_units(tool, adata, clean):
    sd = pd.Series(adata.X.toarray().std(axis=0, ddof=1), adata.var_names)
    # The test undoes logarithms, but not centred ones, and clustering takes the units as they are.
    if tool.name in ("rank_genes_groups", "recluster"):
        shifted = adata.copy()
        shifted.X = adata.X.toarray() / (sd.to_numpy() if tool.name == "recluster" else 1) - 1
        clean = tool(shifted)
    sc.pp.scale(adata)
    found = tool(adata)
    if tool is SELECT:
        found = {key: v / sd[key[1]] if key[1:] else v for key, v in found.items()}
    tool.assert_same(found, clean)


def test_raw_counts_fit_with_a_hint(tool, adata, scanpy_log):
    tool(adata)
    assert "raw counts" not in scanpy_log()
    adata.X = adata.X.expm1().rint()
    assert tool(adata)
    normalises = tool.name in ("ising_predict", "rank_genes_groups")
    assert ("raw counts" in scanpy_log()) != normalises


def test_constant_genes_change_nothing_and_twins_count_once(tool, adata):
    values = adata.X.toarray()
    values[:, -3:] = np.column_stack([values[:, 0], np.zeros(300), np.full(300, 0.1)])
    adata.X = values
    found = tool(adata)
    constant = [value for key, value in found.items() if set(key) & set(adata.var_names[-2:])]
    twins = [found.get(("domain_0", gene)) for gene in adata.var_names[[0, -3]]]
    assert np.isfinite(list(found.values())).all()
    if tool.name == "rank_genes_groups":  # it lists every gene
        assert constant == [0] * 6
        assert twins[0] == pytest.approx(twins[1])
    else:
        assert not constant
        assert None in twins


def test_more_genes_than_cells(tool):
    outcome = tool(tissue(n_obs=200, n_genes=400, n_domains=2, fold_change=10))
    assert ("domain_0", "marker_0") in outcome if tool is SELECT else outcome
    assert np.isfinite(list(outcome.values())).all()


def test_one_gene(tool, adata):
    sizes = {"ising_panel": {"n_genes": 1}, "score_panel": {"panels": ["marker_0"]}}
    outcome = tool(adata[:, :1].copy(), **sizes.get(tool.name, {}))
    assert ("domain_0", "marker_0") in outcome if tool is SELECT else outcome
    assert np.isfinite(list(outcome.values())).all()


def test_no_gene_varies(adata):
    adata.X = sparse.csr_matrix(adata.shape, dtype=np.float32)
    sp.tl.ising_select(adata, "domain")
    assert adata.uns["ising"]["groups"]["note"].str.contains("none varies").all()
    assert sp.get.ising_genes(adata, selected_only=False).empty


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_values_that_are_not_finite_are_refused_by_gene(refuses, adata, bad, storage):
    values = adata.X.toarray()
    values[17, [1, 3]] = bad
    adata.X = storage(values)
    refuses(adata, "2 of its genes: 'marker_1', 'marker_3'.*mask_var")


def test_nan_in_cells_that_are_not_fitted_is_harmless(adata):
    expected = SELECT(adata[1:].copy())
    adata.X.data[0] = np.nan
    assert SELECT(adata, mask_obs=np.arange(300) > 0) == pytest.approx(expected, abs=5e-3)


def test_a_bad_choice_of_values_is_refused(refuses, adata):
    adata.layers["logged"], adata.layers["complex"] = adata.X, adata.X * 1j
    refuses(adata, "Did you mean 'logged'", layer="loged")
    refuses(adata, "real numbers", layer="complex")
    refuses(adata, "raw is not set", use_raw=True)
    refuses(adata, "layer must name", layer=adata.X)
    adata.layers["masked"] = np.ma.masked_equal(adata.X.toarray(), 0)
    refuses(adata, "masked values", layer="masked")
    refuses(adata[:, []].copy(), "no genes|holds nothing")
    adata.raw = adata.copy()
    refuses(adata, "either layer or use_raw", use_raw=True, layer="logged")
    adata.X = adata.raw = None
    refuses(adata, "X is empty.*'logged'")


@pytest.mark.needs("mask_var")
def test_a_bad_mask_of_genes_is_refused(refuses, adata):
    refuses(adata, "False throughout", mask_var=np.zeros(16, bool))
    refuses(adata, "isin", mask_var=["marker_0"])


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_duplicate_gene_names_are_refused(refuses, adata):
    adata.var_names = [*adata.var_names[:-2], "twin", "twin"]
    refuses(adata, "'twin'.*var_names_make_unique")


@pytest.mark.filterwarnings("ignore:AnnData expects .var.index to contain strings")
def test_a_gene_without_a_name_is_refused(refuses, adata):
    adata.var.index = pd.Index([*adata.var_names[:-1], np.nan])
    refuses(adata, "no name")
    adata.var.index = pd.RangeIndex(16)
    refuses(adata, "must be text|not in the genes")


@pytest.mark.parametrize("storage", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_reading_does_not_copy_x(storage):
    values = np.random.default_rng(0).random((12_000, 400), np.float32)
    adata, rows, mask = AnnData(storage(values)), np.arange(5, 12_000), np.arange(400) > 5
    with threads(1):
        read_expression(adata, rows, mask_var=mask).checked()  # compiles
        tracemalloc.start()
        read_expression(adata, rows, mask_var=mask).checked()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < values.nbytes / 2


def test_a_raw_without_the_names_of_var_is_refused_with_a_remedy_that_works(refuses, adata):
    raw = adata.copy()
    raw.var = pd.DataFrame({"_index": adata.var_names}, index=np.arange(adata.n_vars).astype(str))
    adata.raw = raw
    refuses(adata, r"shares no gene name.*list\(adata.raw.var\['_index'\]\)", use_raw=True)
    adata.raw.var.index = list(adata.raw.var["_index"])
    SELECT.assert_same(SELECT(adata, use_raw=True), SELECT(tissue()))
