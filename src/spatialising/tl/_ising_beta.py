"""How strongly each group's labels cling to their neighbours', without any genes."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from anndata import AnnData
from numpy.typing import ArrayLike

from spatialising._adata import Target, log, params, read_cells, scanpy_threads, table
from spatialising._tissue.graph import check_k
from spatialising.model._checks import as_robustness
from spatialising.model._network.coupling import both_couplings

if TYPE_CHECKING:
    from spatialdata import SpatialData


def ising_beta(
    adata: "AnnData | SpatialData",
    labels_key: str,
    k: int = 1,
    *,
    robustness: float = 0.0,
    groups: Any = "all",
    reference: Any = "rest",
    library_key: str | Literal[False] | None = None,
    spatial_key: str = "spatial",
    connectivity_key: str | None = None,
    mask_obs: str | ArrayLike | None = None,
    table_key: str | None = None,
    key_added: str = "ising_beta",
    n_jobs: int | None = None,
    copy: bool = False,
) -> "AnnData | SpatialData | None":
    """Estimate each group's coupling β from its labels and the graph alone.

    The arguments are those of :func:`ising_select`. Expression is not read.

    Returns
    -------
    `None`, or the copy. ``uns[key_added]["groups"]`` is a table with `group`, `n_obs`, `note`, and

    `beta`, `beta_se`
        :func:`spatialising.model.estimate_beta` of the group against the others, on the scaled
        graph. That model has no intercept, so a group far from half of the cells has a positive
        `beta` even if it is scattered at random.
    `beta_adjusted`, `beta_adjusted_se`
        The same with an intercept, which absorbs the group's size. It is near 0 for a scattered
        group: use it to compare groups.

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(1000, 20)
    >>> sp.tl.ising_beta(adata, "domain")
    >>> bool((adata.uns["ising_beta"]["groups"]["beta_adjusted"] > 1).all())
    True
    """
    target = Target(adata, table_key=table_key, copy=copy)
    target.check_key(key_added, "ising_beta")
    check_k(k)
    robustness = as_robustness(robustness)
    rows: dict[str, tuple] = {}
    with scanpy_threads(n_jobs):
        cells = read_cells(
            target,
            labels_key,
            groups=groups,
            reference=reference,
            mask_obs=mask_obs,
            library_key=library_key,
            spatial_key=spatial_key,
            connectivity_key=connectivity_key,
        )
        for subset, tested in cells.comparisons():
            part = cells.take(subset)
            found = both_couplings(list(map(part.signs, tested)), part.graph(k), robustness)
            for group, (plain, adjusted) in zip(tested, found, strict=True):
                more = adjusted.note and f" With an intercept: {adjusted.note}"
                note = (plain.note + more).strip()
                rows[group] = plain.beta, plain.se, adjusted.beta, adjusted.se, note

    rows |= {group: (*[np.nan] * 4, note) for group, note in cells.skipped.items()}
    for group, (beta, *_, note) in rows.items():
        if not np.isfinite(beta):
            log("warning", f"group {group!r}: {note}")
    names = "beta", "beta_se", "beta_adjusted", "beta_adjusted_se", "note"
    columns = {name: [rows[group][i] for group in cells.sizes] for i, name in enumerate(names)}
    result = {
        "groups": table(group=list(cells.sizes), n_obs=list(cells.sizes.values()), **columns),
        "params": params("ising_beta", **cells.settings, k=k, robustness=robustness),
    }
    log("hint", f"added uns['{key_added}']['groups']")
    return target.write(uns={key_added: result})
