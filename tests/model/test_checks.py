import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from spatialising.model._checks import as_graph, as_labels, as_robustness

PATH = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])


@pytest.mark.parametrize(
    "y", [[0, 1], [True, True], ["a", "b"], [1, np.nan], [1, None], [1, pd.NA], [], [[1, -1]], 1]
)
def test_bad_labels(y):
    with pytest.raises(ValueError, match="y must"):
        as_labels(y)


def test_the_message_names_the_argument():
    with pytest.raises(ValueError, match="train must hold"):
        as_labels([0, 1], "train")


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csc_matrix, sparse.lil_array])
def test_any_storage_gives_the_same_graph(storage, dtype):
    np.testing.assert_array_equal(as_graph(storage(PATH.astype(dtype)), 3).toarray(), PATH)


def test_duplicates_and_stored_zeros_are_tidied_in_a_copy():
    messy = sparse.csr_array(([0.5, 0.0, 0.5, 1.0], [1, 0, 1, 0], [0, 3, 4]))
    assert as_graph(messy).data.tolist() == [1, 1]
    assert messy.data.tolist() == [0.5, 0, 0.5, 1]


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (np.triu(PATH), "symmetric"),
        (np.triu(PATH) * 1e-12, "symmetric"),
        (PATH + np.eye(3), "self-edges"),
        (PATH * np.nan, "NaN"),
        (PATH[:2], "square"),
        (PATH[:2, :2], "2 nodes, but there are 3"),
        ("graph", "adjacency matrix"),
    ],
)
def test_bad_graphs(graph, message):
    with pytest.raises((ValueError, TypeError), match=message):
        as_graph(graph, 3)


@pytest.mark.parametrize("value", [-0.1, 1.1, np.nan, "0.5", None, [0.5]])
def test_bad_robustness(value):
    with pytest.raises(ValueError, match=r"robustness .* \[0, 1\]"):
        as_robustness(value)
