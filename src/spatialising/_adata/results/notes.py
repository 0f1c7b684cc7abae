"""What a selection tells its user in words: each group's note, and the log."""

from typing import TYPE_CHECKING

import numpy as np

from spatialising._adata.frames import listing
from spatialising._runtime.scanpy_settings import log

from .selection import GroupFit

if TYPE_CHECKING:
    from spatialising.model._select.fit import Fit
    from spatialising.model._select.select import Settings


def group_note(fit: "Fit", names: np.ndarray, settings: "Settings", covariates: list[str]) -> str:
    """Why a group has no genes or no sound one, which genes it lost, and the fit's own note."""
    notes, dropped = [], np.setdiff1d(fit.merely_smooth, fit.selected)
    if not fit.penalty_weights.any():
        notes.append("No gene was selected: none varies among these cells.")
    elif not len(fit.selected):
        notes.append(f"No gene was selected: {_why_empty(fit, settings, covariates)}.")
        notes.append("sp.get.ising_genes(selected_only=False) ranks the candidates.")
    elif _is_doubtful(fit):
        notes.append("Its only gene is smooth in space, and could match the group by chance.")
    if len(dropped):
        order = np.argsort(-abs(fit.coef_penalized * fit.penalty_weights)[dropped], kind="stable")
        notes.append(f"Dropped as merely smooth: {listing(names[dropped[order]])}.")
    return " ".join([*notes, fit.note]).strip()


def _is_doubtful(fit: "Fit") -> bool:
    return bool(np.isin(fit.selected, fit.merely_smooth).any())


def _why_empty(fit: "Fit", settings: "Settings", covariates: list[str]) -> str:
    if len(fit.merely_smooth):
        return (
            "those that the penalty let in are merely smooth, and could match the group by chance"
        )
    has_genes = (fit.path.coef != 0).sum(axis=1) > 0
    if settings.lambdas is not None and not has_genes.any():
        return "the given lambdas are too large to let one in. Try smaller ones"
    if has_genes.any() and np.isinf(fit.criterion[has_genes]).all():
        return f"every λ that lets one in exceeds max_genes={settings.max_genes}"
    rivals = [f"the neighbours' labels (β = {fit.beta:.2f})"] if settings.max_beta != 0 else []
    rivals += ["the covariates"] if covariates else []
    shortfall = f"adds enough to {' and '.join(rivals)}" if rivals else "follows the labels enough"
    advice = ". A lower max_beta gives genes more say" if fit.at_bound else ""
    return f"none {shortfall} to lower the {settings.criterion.upper()}{advice}"


def log_selection(
    fits: dict[str, GroupFit], notes: dict[str, str], key: str, seconds: float
) -> None:
    for group, note in notes.items():
        fit = fits[group].fit if group in fits else None
        if fit is None or not len(fit.selected) or not fit.converged or _is_doubtful(fit):
            log("warning", f"group {group!r}: {note}")
        else:
            log("info", f"    {group!r}: {len(fit.selected)} genes, β = {fit.beta:.2f}. {note}")
    log("info", f"    finished ({seconds:.1f} s)")
    log(
        "hint",
        f"added var['{key}_selected'], var['{key}_group'], var['{key}_coef'], obs['{key}_prob'], "
        f"obsp['{key}_connectivities'] and uns['{key}']; read them with sp.get.ising_genes",
    )
