"""The groups of a selection that a plot gives a panel each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
from anndata import AnnData

from spatialising._adata import group_name, not_found, read_column
from spatialising._adata.read.labels import factorize

from ._colors import category_colors, default_colors
from ._figure import plain

GroupsArgument = str | int | Iterable[str | int] | None


@dataclass(frozen=True)
class Group:
    name: str
    title: str  # ready for matplotlib
    color: str
    penalty: float  # the chosen λ; NaN if the group was skipped
    n_selected: int

    def rows(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[table["group"] == self.name]


def in_words(result: Mapping[str, Any], name: str) -> str:
    """A group's name for a title: "leiden 3" where a bare "3" would say too little."""
    return f"{result['params']['labels_key']} {name}" if name.isdigit() else name


def choose_groups(adata: AnnData, result: Mapping[str, Any], groups: GroupsArgument) -> list[Group]:
    """The groups asked for, or all. Two groups are one fit, so the smaller stands for both."""
    table = result["groups"].set_index("group")
    fitted = table.dropna(subset="lambda")
    against = dict.fromkeys(table.index, result["params"]["reference"])
    is_pair = len(fitted) == 2 and set(against.values()) == {"rest"}
    if is_pair := is_pair and fitted["n_obs"].sum() == result["fingerprint"]["n_fitted"]:
        against.update(zip(fitted.index, fitted.index[::-1], strict=True))

    if groups is None:
        names = [fitted["n_obs"].idxmin()] if is_pair else list(table.index)
    else:
        listed: Any = groups if pd.api.types.is_list_like(groups) else [groups]
        names = [group_name(group) for group in listed]
    if not names:
        raise ValueError("groups is empty. Name at least one, or leave it out to see all.")
    for name in names:
        if name not in table.index:
            raise not_found(name, "the selection's groups", table.index)

    colors = dict(zip(table.index, default_colors(len(table)), strict=True))
    if (labels_key := result["params"]["labels_key"]) in adata.obs.columns:
        categories = factorize(read_column(adata.obs, labels_key))[1]
        colors.update(category_colors(adata, labels_key, categories))
    versus = {name: f" vs {other}" * (other != "rest") for name, other in against.items()}
    return [
        Group(
            name,
            plain(in_words(result, name) + versus[name], 28),
            colors[name],
            table.at[name, "lambda"],
            table.at[name, "n_selected"],
        )
        for name in names
    ]
