import numpy as np
import pytest
from scipy import sparse
from scipy.spatial import KDTree
from tools import snapshot, tissue

import spatialising as sp


@pytest.fixture
def directed(adata):
    nearest = KDTree(adata.obsm["spatial"]).query(adata.obsm["spatial"], 3)[1][:, 1:]
    return sparse.csr_matrix((np.ones(600), nearest.ravel(), np.arange(0, 601, 2)), (300, 300))


FORMS = {
    "directed": lambda graph: graph,
    "transposed": lambda graph: graph.T,
    "self-looped": lambda graph: graph + 5 * sparse.eye(300),
    "rescaled array": lambda graph: sparse.csr_array(graph * 1e-3),
    "dense": lambda graph: graph.toarray(),
    "boolean": lambda graph: graph.astype(bool),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_graph_gives_the_same_and_needs_no_positions(tool, adata, directed, form):
    del adata.obsm["spatial"]
    adata.obsp["union"] = directed.maximum(directed.T)
    adata.obsp["spatial_connectivities"] = FORMS[form](directed)
    before = snapshot(adata.obsp["spatial_connectivities"])
    expected = tool(adata.copy(), connectivity_key="union")
    tool.assert_same(tool(adata, connectivity_key="spatial"), expected)
    assert snapshot(adata.obsp["spatial_connectivities"]) == before


def test_weights_are_kept_and_scaled_over_the_fitted_cells(adata, directed):
    directed.data = np.random.default_rng(0).uniform(1, 5, 600)
    adata.obsp["mine"], keep = directed, np.arange(300) % 7 > 0
    sp.tl.ising_select(adata, "domain", connectivity_key="mine", mask_obs=keep)
    expected = np.maximum(directed.toarray(), directed.toarray().T) * np.outer(keep, keep)
    expected *= keep.sum() / expected.sum()
    np.testing.assert_allclose(adata.obsp["ising_connectivities"].toarray(), expected)


def test_library_key_cuts_the_edges_between_slides(adata, directed):
    adata.obsp["mine"], adata.obs["slide"] = directed, np.arange(300) // 100
    sp.tl.ising_select(adata, "domain", connectivity_key="mine", library_key="slide")
    same_slide = np.kron(np.eye(3), np.ones((100, 100))) > 0
    expected = ((directed + directed.T).toarray() > 0) & same_slide
    np.testing.assert_array_equal(adata.obsp["ising_connectivities"].toarray() > 0, expected)


def test_isolated_cells_are_fitted(tool, adata, directed):
    keep = sparse.diags((np.arange(300) % 4 > 0).astype(float))
    adata.obsp["mine"] = keep @ directed @ keep
    assert np.isfinite(list(tool(adata, connectivity_key="mine").values())).all()


def test_squidpys_graph_is_taken_as_it_is():
    sq = pytest.importorskip("squidpy")
    adata = tissue()
    sq.gr.spatial_neighbors_knn(adata, n_neighs=6)
    sp.tl.ising_select(adata, "domain", connectivity_key="spatial_connectivities")
    theirs = adata.obsp["spatial_connectivities"]
    assert ((adata.obsp["ising_connectivities"] > 0) != (theirs + theirs.T > 0)).nnz == 0


def test_bad_graphs_are_refused(refuses, adata, directed):
    graphs = {"empty": directed * 0, "loops": sparse.eye(300, format="csr"), "minus": -directed}
    graphs |= {"nan": directed * np.nan, "a_distances": directed, "a_connectivities": directed}
    adata.obsp.update(graphs)
    refuses(adata, "no edges", connectivity_key="empty")
    refuses(adata, "no edges", connectivity_key="loops")
    refuses(adata, "negative", connectivity_key="minus")
    refuses(adata, "NaN", connectivity_key="nan")
    refuses(adata, "Pass connectivity_key='a_connectivities'", connectivity_key="a_distances")
    refuses(adata, "Did you mean 'loops'", connectivity_key="loop")
    refuses(adata, "must name a graph", connectivity_key=directed)
