"""The stored result of `sp.tl.ising_predict`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from spatialising._adata.frames import in_memory, read_column
from spatialising._adata.read.cells import Cells
from spatialising._adata.read.labels import factorize
from spatialising._adata.target import Target

from .schema import params, text_array

if TYPE_CHECKING:
    from spatialising.model._labels.predict import Predicted

DEFAULT_KEY = "ising_predicted"


def predicted_columns(key: str) -> tuple[str, str]:
    return key, f"{key}_prob"


def check_predicted_key(target: Target, key: str, labels_key: str | None) -> None:
    """Refuse a name under which the result would replace anything but an earlier prediction."""
    target.check_key(key, "ising_predict")
    if isinstance(labels_key, str) and labels_key in predicted_columns(key):
        raise ValueError(
            f"adata.obs[{labels_key!r}] holds the labels to learn from. Choose another key_added."
        )
    adata = target.adata
    is_taken = key in adata.obsm or any(c in adata.obs.columns for c in predicted_columns(key))
    # Concatenation keeps earlier columns and drops their entry in uns.
    if is_taken and key not in adata.uns and key != DEFAULT_KEY:
        raise ValueError(
            f"{key!r} already names something else in adata.obs or adata.obsm. "
            "Choose another key_added, or delete it first."
        )


def write_predicted(
    target: Target,
    source: Target | None,
    key: str,
    cells: Cells,
    predicted: "Predicted",
    genes: pd.Index,
    settings: Mapping[str, Any],
) -> Any:
    """Without a `source` every given label stays, even that of a group too small to learn."""
    adata, labels_key = (source or target).adata, settings["labels_key"]
    given, categories = factorize(read_column(adata.obs, labels_key))
    groups = pd.Index(cells.groups, dtype=object)
    if source is None:
        groups = pd.Index(categories, dtype=object)[np.unique(given[given >= 0])]

    # An array, as a table's columns could not be saved under names such as "L2/3".
    table = np.full((target.adata.n_obs, len(groups)), np.nan, np.float32)
    table[cells.rows] = 0
    table[cells.rows[:, None], groups.get_indexer(cells.groups)] = predicted.probabilities
    if source is None:
        table[given >= 0] = np.eye(len(groups))[groups.get_indexer(categories)[given[given >= 0]]]
    confidence = table.max(axis=1)
    labels = pd.Categorical.from_codes(np.where(confidence > 0, table.argmax(axis=1), -1), groups)

    summary = {
        "groups": text_array(groups),
        "genes": text_array(genes),
        "beta": predicted.beta,
        "source_accuracy": predicted.accuracy,
        "params": params("ising_predict", **settings),
    }
    uns: dict[str, Any] = {key: summary}
    colors = in_memory(adata.uns.get(f"{labels_key}_colors", ()))
    if np.shape(colors) == (len(categories),):  # so that the sections' maps match
        uns[f"{key}_colors"] = text_array(colors)[pd.Index(categories).get_indexer(groups)]
    return target.write(
        drop=[("uns", f"{key}_colors")],
        obs=dict(zip(predicted_columns(key), (labels, confidence), strict=True)),
        obsm={key: table},
        uns=uns,
    )
