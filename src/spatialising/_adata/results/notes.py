"""What a test or a selection tells its user in words: each group's note, and the log."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from spatialising._adata.read.comparisons import Comparison
from spatialising._runtime.scanpy_settings import log
from spatialising.model._markers.result import MarkerTest

from .selection import GroupFit

if TYPE_CHECKING:
    from spatialising.model._select.settings import Settings

_USUAL_FDR = 0.05  # the ranking has no threshold of its own, and most users apply this one


def ranking_notes(comparison: Comparison, test: MarkerTest) -> dict[str, str]:
    """Why a group has no genes, where it is the design and not the expression."""
    if (samples := comparison.samples) is None:
        return comparison.untestable
    passes = dict(zip(comparison.tested, map(np.any, test.pvals_adj <= _USUAL_FDR), strict=True))
    empty = {
        group: f"No gene passes, but all are still ranked. {samples.too_few_note(group)}"
        for group in passes
        if not passes[group]
    }
    return empty | comparison.untestable


def group_note(
    name: str, group: GroupFit, comparison: Comparison, names: pd.Index, settings: "Settings"
) -> str:
    """Why a group has no genes and what to try, and the fit's own note."""
    fit, notes = group.fit, []
    if not fit.penalty_weights.any():
        notes.append("No gene was selected: none varies among these cells.")
    elif not len(fit.selected):
        notes.append(f"No gene was selected: {_why_empty(group, names, settings)}.")
        if comparison.samples is not None and _has_no_candidate(group) and settings.drop_smooth:
            notes.append(comparison.samples.too_few_note(name))
        notes.append("sp.get.ising_genes(selected_only=False) ranks the runners-up.")
    elif comparison.is_between_samples:
        notes.append("The label belongs to whole samples, so the neighbours were left out.")
    return " ".join([*notes, fit.note]).strip()


def _has_no_candidate(group: GroupFit) -> bool:
    return group.is_candidate is not None and not group.is_candidate.any()


def _why_empty(group: GroupFit, names: pd.Index, settings: "Settings") -> str:
    fit = group.fit
    if _has_no_candidate(group):
        if not settings.drop_smooth:
            return "none is higher in the group"
        best = group.deviates.argmax()
        return (
            f"none is higher in the group at an FDR of {settings.fdr:g}. The nearest is "
            f"{names[best]!r}, with an adjusted p-value of {group.pvals_adj[best]:.2g}"
        )
    has_genes = (fit.path.coef != 0).sum(axis=1) > 0
    if settings.lambdas is not None and not has_genes.any():
        return "the given lambdas are too large to let one in. Try smaller ones"
    # In a joint fit, another group can reach the limit before this one has any gene.
    if np.isinf(fit.criterion).any() and np.isinf(fit.criterion[has_genes]).all():
        return f"every λ that lets one in exceeds max_genes={settings.max_genes}"
    advice = ". A lower max_beta leaves more to the genes" if fit.at_bound else ""
    return f"none adds enough to the rest of the model to pay its price{advice}"


def log_selection(
    fits: dict[str, GroupFit], notes: dict[str, str], key: str, seconds: float
) -> None:
    for group, note in notes.items():
        fit = fits[group].fit if group in fits else None
        if fit is None or not len(fit.selected) or not fit.converged:
            log("warning", f"group {group!r}: {note}")
            continue
        bound = f" ({fit.beta_penalized:.2f} while genes were chosen)" if fit.at_bound else ""
        log("info", f"    {group!r}: {len(fit.selected)} genes, β = {fit.beta:.2f}{bound}. {note}")
    log("info", f"    finished ({seconds:.1f} s)")
    log(
        "hint",
        f"added var['{key}_selected'], var['{key}_group'], var['{key}_coef'], obs['{key}_prob'], "
        f"obsp['{key}_connectivities'] and uns['{key}']; read them with sp.get.ising_genes",
    )
