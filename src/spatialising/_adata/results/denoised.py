"""What `sp.tl.ising_denoise` reads from a selection, and what it stores."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from spatialising._adata.frames import read_column
from spatialising._adata.read.labels import factorize
from spatialising._tissue.long_edges import drop_long_edges

from .schema import is_result, params, table
from .stored import Selection

if TYPE_CHECKING:
    from spatialising.model._labels.denoise import Repair

_UNSEEN = (
    "That does not show the labels to be right: genes and neighbours may predict them too weakly "
    "to tell, and labels that were made from this expression agree with it even where wrong."
)
_NO_NOISE = f"No evidence of wrong labels. {_UNSEEN}"
_ISOLATED = f"No evidence of wrong labels beyond the few that were changed. {_UNSEEN}"
_CLASSIFIED = (
    "The labels look like smooth domains that were called cell by cell from this expression, so "
    "only the neighbours repaired them. If they are cell types that do intermix, keep your own."
)
_FEW = 0.01  # of the labels


class NoisyLabels(NamedTuple):
    """A selection's cells and groups, in an order that does not depend on the object's.

    Label repair draws random numbers cell by cell, so any other order would change its result.
    """

    order: np.ndarray  # of the fitted cells
    groups: pd.Index
    genes: pd.Index
    codes: np.ndarray
    X: sparse.csc_array
    selected: np.ndarray  # groups × genes
    graph: sparse.csr_array
    covariates: sparse.csc_array | None


def denoised_columns(key: str) -> tuple[str, str]:
    return f"{key}_denoised", f"{key}_error_prob"


def read_noisy_labels(
    selection: Selection, k: int, more_markers: list[tuple[str, str]]
) -> NoisyLabels:
    """The genes are the selected ones, and `more_markers`: pairs of a group and a gene."""
    inputs = [selection.params["labels_key"], *selection.params["covariates"]]
    for name in set(inputs).intersection(denoised_columns(selection.key)):
        raise ValueError(
            f"The selection {selection.key!r} was fitted on adata.obs[{name!r}], which this call "
            "would overwrite. Run sp.tl.ising_select with another key_added first."
        )
    for name in (f"{selection.key}_denoised", f"{selection.key}_error"):
        if is_result(selection.target.adata.uns.get(name)):
            raise ValueError(
                f"This call would overwrite the columns of the result {name!r} in adata.obs. "
                "Give that result, or the selection, another key_added."
            )
    cells, stored = selection.cells, selection.result["coefficients"]
    pairs = [*zip(stored["group"], stored["gene"], strict=True), *more_markers]
    markers = pd.DataFrame(pairs, columns=["group", "gene"])
    order = cells.order()
    if cells.positions is not None:  # the sampler sweeps the tissue row by row
        order = order[np.lexsort(cells.positions[order].T)]
    groups, genes = pd.Index(sorted(cells.groups)), pd.Index(sorted(set(markers["gene"])))
    X = sparse.csc_array((len(order), 0), dtype=np.float32)
    if len(genes):
        expression = selection.expression(genes).checked()
        X = expression.matrix.read(expression.find(genes)).tocsr()[order].tocsc()
    selected = np.zeros((len(groups), len(genes)), bool)
    selected[_places(markers, groups, genes)] = True
    codes, covariates = groups.get_indexer(cells.groups)[cells.codes[order]], selection.covariates()
    covariates = None if covariates is None else covariates[order]
    graph = cells.graph(k)
    if cells.positions is not None:
        graph = drop_long_edges(graph, cells.positions, k)
    return NoisyLabels(order, groups, genes, codes, X, selected, graph[order][:, order], covariates)


def write_denoised(
    selection: Selection, noisy: NoisyLabels, repair: "Repair", settings: Mapping[str, Any]
) -> Any:
    """Cells that were not fitted keep their label, and get no probability."""
    adata, coefficients = selection.target.adata, selection.result["coefficients"]
    codes, categories = factorize(read_column(adata.obs, selection.params["labels_key"]))
    rows, error_prob = selection.cells.rows[noisy.order], np.full(adata.n_obs, np.nan)
    codes[rows] = pd.Index(categories).get_indexer(noisy.groups)[repair.labels]
    error_prob[rows] = repair.error_probability
    n_changed = int((repair.labels != noisy.codes).sum())
    summary = {
        "flip_rate": float(repair.error_probability.mean()),
        "beta": repair.beta,
        "n_changed": n_changed,
        "note": repair_note(noisy, repair),
        "coefficients": table(
            group=list(coefficients["group"]),
            gene=list(coefficients["gene"]),
            coef=repair.coef[_places(coefficients, noisy.groups, noisy.genes)],
        ),
        "params": params("ising_denoise", **settings),
    }
    columns = pd.Categorical.from_codes(codes, categories), error_prob
    obs = dict(zip(denoised_columns(selection.key), columns, strict=True))
    return selection.write(obs=obs, inside={"denoise": summary})


def read_denoised(adata: AnnData, key: str, result: Mapping[str, Any]) -> Mapping[str, Any]:
    """The summary of the repair that followed the selection `result`."""
    if "denoise" not in result or not all(c in adata.obs.columns for c in denoised_columns(key)):
        raise KeyError(f"The selection {key!r} has no repaired labels. Run sp.tl.ising_denoise.")
    return result["denoise"]


def repair_note(noisy: NoisyLabels, repair: "Repair") -> str:
    """What the rate of wrong labels would hide, if anything."""
    n_changed = (repair.labels != noisy.codes).sum()
    if repair.mistakes == "classified":
        return _CLASSIFIED
    if repair.mistakes == "random" and n_changed > _FEW * len(repair.labels):
        return ""
    return _ISOLATED if n_changed else _NO_NOISE


def _places(coefficients: pd.DataFrame, groups: pd.Index, genes: pd.Index) -> tuple[Any, Any]:
    return groups.get_indexer(coefficients["group"]), genes.get_indexer(coefficients["gene"])
