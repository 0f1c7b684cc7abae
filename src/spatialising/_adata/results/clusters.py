"""The stored result of `sp.tl.recluster`."""

from collections.abc import Mapping
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from spatialising._adata.target import Target

from .stored import Selection


def clusters_key(key: str, key_added: str | None) -> str:
    return f"{key}_leiden" if key_added is None else key_added


def check_clusters_key(selection: Selection, key_added: str) -> None:
    """Refuse a name under which the clusters would replace anything but earlier clusters."""
    selection.target.check_key(key_added, "recluster")
    adata = selection.target.adata
    if key_added == selection.params["labels_key"]:
        raise ValueError(
            f"adata.obs[{key_added!r}] holds the selection's own labels. Choose another key_added."
        )
    # Concatenation keeps an earlier column and drops its entry in uns.
    is_ours = key_added in adata.uns or key_added == clusters_key(selection.key, None)
    if key_added in adata.obs.columns and not is_ours:
        raise ValueError(
            f"{key_added!r} already names something else in adata.obs. "
            "Choose another key_added, or delete it first."
        )


def write_clusters(
    selection: Selection,
    key_added: str,
    codes: np.ndarray,
    matches: Mapping[int, int],
    summary: Mapping[str, Any],
) -> Any:
    """Store the fitted cells' clusters: first those that match a group, under its name."""
    groups = selection.labels.groups
    names = {
        cluster: groups[matches[cluster]] for cluster in sorted(matches, key=matches.__getitem__)
    }
    numbered = (name for i in count(1) if (name := f"cluster {i}") not in groups)
    names |= {c: next(numbered) for c in range(codes.max() + 1) if c not in matches}
    column = np.full(len(selection.fitted), -1)
    column[selection.fitted] = np.argsort(list(names))[codes]
    written = selection.write(
        obs={key_added: pd.Categorical.from_codes(column, pd.Index(names.values(), dtype=object))},
        uns={key_added: dict(summary)},
    )
    # Colours that scanpy stored for earlier clusters would not fit these.
    target = selection.target
    target = target if written is None else Target(written, table_key=target.table_key)
    target.adata.uns.pop(f"{key_added}_colors", None)
    return written
