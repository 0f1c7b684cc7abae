"""Every public function on objects whose X is in a file or in dask."""

import hashlib
import tracemalloc
from functools import cache, partial

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from storage import STORAGES, run_every_tool, stored
from tools import SELECT, TOOLS, tissue

import spatialising as sp
from spatialising._matrix import Matrix
from spatialising._matrix.sources.memory import MemorySource

# One of each kind of object. All layouts meet the selection, and all share one reader after it.
KINDS = ["backed-csr", "lazy_zarr-csc", "both-dense"]


def two_samples():
    adata = tissue()
    adata.obs["sample"] = pd.qcut(adata.obsm["spatial"][:, 0], 2, labels=["left", "right"])
    return adata


@cache
def in_memory():
    adata = two_samples()
    return adata, run_every_tool(adata)


def checksums(folder):
    files = filter(lambda path: path.is_file(), folder.rglob("*"))
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


def drawn(plot, adata):
    """The texts of a plot, and the values that colour its cells."""
    plt.switch_backend("agg")
    if plot is sp.pl.by_sample:
        plot = partial(plot, labels_key="domain", genes=["marker_0"], sample_key="sample")
    plot(adata, show=False)
    axes = plt.gcf().axes
    plt.close("all")
    texts = [text.get_text() for ax in axes for text in (ax.title, *ax.get_yticklabels())]
    colours = [part.get_array() for ax in axes for part in ax.collections]
    return texts, [float(values.mean()) for values in colours if values is not None]


@pytest.fixture(scope="module", params=KINDS)
def finished(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    adata = stored(two_samples(), request.param, folder)
    before = checksums(folder)
    yield adata, run_every_tool(adata)
    assert checksums(folder) == before


@pytest.fixture
def genes_read(monkeypatch):
    """The columns of X that each pass asks for."""
    passes, requests = [], Matrix._requests

    def noting(matrix, columns):
        if not isinstance(matrix._source, MemorySource):
            passes.append(set(columns.tolist()))
        return requests(matrix, columns)

    monkeypatch.setattr(Matrix, "_requests", noting)
    return passes


@pytest.mark.parametrize("storage", STORAGES)
def test_the_selection_is_that_of_memory(storage, tmp_path):
    adata = stored(tissue(), storage, tmp_path)
    SELECT.assert_same(SELECT(adata), in_memory()[1]["ising_select"])


@pytest.mark.parametrize("storage", KINDS)
@pytest.mark.parametrize("source", [{"layer": "logged"}, {"use_raw": True}], ids=["layer", "raw"])
def test_masks_on_a_layer_or_raw(storage, source, tmp_path):
    adata = tissue()
    adata.obs["keep"], adata.var["keep"] = adata.obs_names != "7", adata.var_names != "marker_0"
    adata.raw, adata.layers["logged"], adata.X = adata.copy(), adata.X, 0 * adata.X
    options = source | {"mask_obs": "keep", "mask_var": "keep"}
    SELECT.assert_same(
        SELECT(stored(adata, storage, tmp_path), **options), SELECT(adata, **options)
    )


def test_every_tool(finished):
    assert {tool.name for tool in TOOLS} == set(sp.tl.__all__)
    for tool in TOOLS:
        tool.assert_same(finished[1][tool.name], in_memory()[1][tool.name])


def test_every_table(finished):
    adata, expected = finished[0], in_memory()[0]
    assert sp.get.markers(adata) == sp.get.markers(expected)
    tables = [sp.get.ising_genes(each, selected_only=False) for each in (adata, expected)]
    pd.testing.assert_frame_equal(*tables, atol=5e-3, rtol=5e-3)


@pytest.mark.parametrize("name", sp.pl.__all__)
def test_every_plot(finished, name):
    texts, colours = drawn(getattr(sp.pl, name), finished[0])
    expected = drawn_from_memory(name)
    assert texts == expected[0]
    assert colours == pytest.approx(expected[1], abs=5e-3)


def test_plots_take_the_colours_saved_in_a_lazy_file(tmp_path):
    adata = in_memory()[0].copy()
    groups = adata.obs["domain"].cat.categories
    adata.uns["domain_colors"] = [f"#00000{i}" for i in range(len(groups))]
    plt.switch_backend("agg")
    ax = sp.pl.criterion(stored(adata, "lazy_h5ad-csr", tmp_path), groups[1], show=False)
    plt.close()
    assert "#000001" in [line.get_color() for line in ax.lines]


@cache
def drawn_from_memory(name):
    return drawn(getattr(sp.pl, name), in_memory()[0])


def test_follow_ups_read_only_the_genes_that_they_need(tmp_path, genes_read):
    adata = stored(tissue(n_genes=60), "lazy_h5ad-csc", tmp_path)
    sp.tl.ising_select(adata, "domain")
    selected = set(adata.var_names.get_indexer(adata.uns["ising"]["selected_genes"]).tolist())
    assert 0 < len(selected) < 20
    needs = [
        (lambda: sp.tl.recluster(adata, resolution=0.3), selected),
        (lambda: sp.tl.ising_denoise(adata), selected),
        (lambda: sp.get.ising_genes(adata), selected),
        (lambda: sp.tl.score_panel(adata, "domain", list(adata.var_names[[1, 4]])), {1, 4}),
        (lambda: drawn(partial(sp.pl.spatial, color=adata.var_names[3]), adata), {3}),
        (lambda: sp.tl.ising_beta(adata, "domain"), set()),
        (lambda: sp.get.markers(adata), set()),
        (lambda: drawn(sp.pl.coefficients, adata), selected),
    ]
    for number, (call, needed) in enumerate(needs):
        genes_read.clear()
        call()
        assert set().union(*genes_read) == needed, number


def test_eight_groups_take_ten_passes_at_most(tmp_path, genes_read):
    adata = stored(sp.sim.tissue(4000, 600, n_domains=8), "backed-csr", tmp_path)
    sp.tl.ising_select(adata, "domain")
    assert (adata.uns["ising"]["groups"]["n_selected"] > 0).all()
    assert 3 < len(genes_read) <= 10


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_a_fit_from_a_file_holds_under_half_of_x(layout, tmp_path):
    adata = sp.sim.tissue(8000, 4000, n_domains=8)
    size = adata.X.data.nbytes + adata.X.indices.nbytes
    backed = stored(adata, f"backed-{layout}", tmp_path)
    adata.X = adata.X.asformat(layout)  # so that this fit compiles what the next one needs
    sp.tl.ising_select(adata, "domain")
    tracemalloc.start()
    try:
        sp.tl.ising_select(backed, "domain", n_jobs=2)
        assert tracemalloc.get_traced_memory()[1] < size / 2
    finally:
        tracemalloc.stop()
    assert backed.var["ising_selected"].equals(adata.var["ising_selected"])
