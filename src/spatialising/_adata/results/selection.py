"""What `sp.tl.ising_select` stores. docs/format.md describes every field."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri

from spatialising._adata.read.cells import Cells
from spatialising._adata.read.expression import Expression
from spatialising._adata.target import Target

from .schema import is_result, params, table, text_array
from .stored import digest, follow_ups, shape_of

if TYPE_CHECKING:
    from spatialising.model._select.fit import Fit

_RUNNERS_UP = 50  # for each group: more than anyone reads, and little to store


class GroupFit(NamedTuple):
    """A group's fit, and what the marker test said of each gene."""

    fit: "Fit"
    sign: int  # -1 for the second of two groups, which mirrors the first
    deviates: np.ndarray
    pvals_adj: np.ndarray
    is_candidate: np.ndarray | None  # None if every gene is one


def check_inputs_survive(target: Target, key: str, cells: Cells, covariates: list[str]) -> None:
    """Refuse a key under which the result would replace what the call reads, or a follow-up's."""
    owner = key.removesuffix("_error")  # whose label repair writes obs[f"{owner}_error_prob"]
    if is_result(target.adata.uns.get(owner)) and (
        ("obs", f"{key}_prob") in follow_ups(target.adata, owner)
    ):
        raise ValueError(
            f"The result would overwrite adata.obs['{key}_prob'], which belongs to the selection "
            f"{owner!r}. Choose another key_added."
        )
    read, clash = cells.settings, ""
    if f"{key}_prob" in (read["labels_key"], read["library_key"], *covariates):
        clash = f"adata.obs['{key}_prob']"
    # An earlier selection's graph may be reused under its own key.
    elif read["connectivity_key"] == f"{key}_connectivities" and key not in target.adata.uns:
        clash = f"adata.obsp['{key}_connectivities']"
    if clash:
        raise ValueError(
            f"The result would overwrite {clash}, which this call reads. Choose another key_added."
        )


def write_selection(
    target: Target,
    key: str,
    *,
    cells: Cells,
    expression: Expression,
    graph: sparse.csr_array,
    fits: Mapping[str, GroupFit],
    notes: Mapping[str, str],
    probability: np.ndarray,
    settings: Mapping[str, Any],
) -> Any:
    """Replace the selection under `key`, and drop what its follow-ups wrote, except labels."""
    names = text_array(expression.names)
    groups = _groups(cells, fits, notes)
    coefficients = _stack(fits, lambda fit: _coefficients(fit, names))
    # Every group's best gene comes before any group's second.
    places = coefficients.groupby("group", sort=False).cumcount()
    only_higher = settings["only_positive"] and len(cells.groups) > 2
    result = {
        "selected_genes": text_array(
            coefficients["gene"].iloc[places.argsort(kind="stable")].unique()
        ),
        "beta": groups["beta"].to_numpy(copy=True),
        "groups": groups,
        "coefficients": coefficients,
        "candidates": _stack(
            fits, lambda fit: _candidates(fit, names, settings["fdr"], only_higher)
        ),
        "path": _stack(fits, lambda fit: _path(fit.fit)),
        "path_coefficients": _stack(fits, lambda fit: _path_coefficients(fit, names)),
        "tested_genes": names,
        "fingerprint": {
            "n_obs": len(cells.obs_names),
            "n_fitted": len(cells.rows),
            "cells": digest(cells.codes, cells.groups, probability),
            "expression": shape_of(expression),
        },
        "params": params("ising_select", **cells.settings, **expression.settings, **settings),
    }
    best = coefficients.sort_values("coef", ascending=False, kind="stable").drop_duplicates("gene")
    best = best.set_index("gene").reindex(expression.var_names)
    return target.write(
        obs={f"{key}_prob": cells.to_obs(probability)},
        var={
            f"{key}_selected": best["coef"].notna(),
            f"{key}_group": pd.Categorical(best["group"], categories=list(cells.sizes)),
            f"{key}_coef": best["coef"].fillna(0.0),
        },
        obsp={f"{key}_connectivities": cells.to_obsp(graph)},
        uns={key: result},
        drop=_outdated(target, key, settings["covariates"]),
    )


def _outdated(target: Target, key: str, covariates: list[str]) -> list[tuple[str, str]]:
    """What follow-ups wrote, less their labels and the columns that this very call reads."""
    obs = target.adata.obs
    # Concatenation can keep these columns and lose the record of them.
    unrecorded = [("var", f"{key}_frequency"), ("obs", f"{key}_error_prob")]
    return [
        (slot, name)
        for slot, name in follow_ups(target.adata, key) + unrecorded
        if slot != "obs"
        or (name in obs.columns and name not in covariates and obs[name].dtype.kind == "f")
    ]


def _groups(cells: Cells, fits: Mapping[str, GroupFit], notes: Mapping[str, str]) -> pd.DataFrame:
    def field(name: str, if_skipped: Any) -> list[Any]:
        return [getattr(fits[g].fit, name) if g in fits else if_skipped for g in cells.sizes]

    return table(
        group=list(cells.sizes),
        n_obs=list(cells.sizes.values()),
        n_selected=[len(selected) for selected in field("selected", ())],
        **{"lambda": np.array(field("lambda_", np.nan), dtype=float)},
        beta=np.array(field("beta", np.nan), dtype=float),
        beta_se=np.array(field("beta_se", np.nan), dtype=float),
        beta_penalized=np.array(field("beta_penalized", np.nan), dtype=float),
        at_bound=field("at_bound", False),
        converged=field("converged", False),
        note=[notes[group] for group in cells.sizes],
    )


def _stack(fits: Mapping[str, GroupFit], columns_of: Any) -> pd.DataFrame:
    """One long table from each group's columns. Groups are values: `L2/3` is no valid key."""
    parts = [columns_of(fit) for fit in fits.values()]
    lengths = [len(next(iter(part.values()))) for part in parts]
    return table(
        group=np.repeat(text_array(fits), lengths),
        **{name: np.concatenate([part[name] for part in parts]) for name in parts[0]},
    )


def _coefficients(group: GroupFit, names: np.ndarray) -> dict[str, np.ndarray]:
    fit, sign, genes = group.fit, group.sign, group.fit.ranked
    return {
        "gene": names[genes],
        "coef": sign * fit.coef[genes],
        "se": fit.se[genes],
        "coef_penalized": sign * fit.coef_penalized[genes],
    }


def _candidates(
    group: GroupFit, names: np.ndarray, fdr: float, only_higher: bool
) -> dict[str, np.ndarray]:
    fit, scores = group.fit, group.sign * group.fit.scores.astype(float)
    if group.is_candidate is not None and not group.is_candidate.any():
        # There was no path, so closeness to selection is closeness to passing the test.
        scores = group.deviates / -ndtri(fdr / 2 / len(names))
    closeness = np.where(fit.penalty_weights > 0, scores if only_higher else abs(scores), 0)
    closeness[fit.selected] = 0
    best = np.flatnonzero(closeness > 0)
    genes = np.r_[fit.ranked, best[np.argsort(-closeness[best], kind="stable")[:_RUNNERS_UP]]]
    is_candidate = True if group.is_candidate is None else group.is_candidate[genes]
    return {
        "gene": names[genes],
        "score": scores[genes],
        "pvals_adj": group.pvals_adj[genes],
        "kept_out": ~np.broadcast_to(is_candidate, genes.shape),
    }


def _path(fit: "Fit") -> dict[str, np.ndarray]:
    return {
        "lambda": fit.path.lambdas,
        "criterion": fit.criterion,
        "n_selected": np.asarray((fit.path.coef != 0).sum(axis=1), dtype=np.int64),
        "beta": fit.path.beta,
    }


def _path_coefficients(group: GroupFit, names: np.ndarray) -> dict[str, np.ndarray]:
    fit, sign = group.fit, group.sign
    steps, genes, coef = sparse.find(sparse.csr_array(fit.path.coef))
    return {
        "gene": names[genes],
        "lambda": fit.path.lambdas[steps],
        "coef": sign * coef.astype(float),
        "weight": fit.penalty_weights[genes],
    }
