"""Find wrong labels, and estimate the model as if they were right."""

from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
from anndata import AnnData

from spatialising._adata import Selection, Target, log, progress_bar, reopen, scanpy_threads
from spatialising._adata.results.denoised import read_noisy_labels, repair_note, write_denoised
from spatialising._tissue.graph import check_k
from spatialising.model._labels.denoise import denoise
from spatialising.model._select.problems import Groups
from spatialising.model._select.select import fit_groups
from spatialising.model._select.settings import Settings

if TYPE_CHECKING:
    from spatialdata import SpatialData


def ising_denoise(
    adata: "AnnData | SpatialData",
    key: str = "ising",
    *,
    k: int = 6,
    rng: int | np.random.Generator | None = 0,
    table_key: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> "AnnData | SpatialData | None":
    """Estimate which labels are wrong, from the neighbours and the genes of a selection.

    The true labels follow the joint Potts model, and each observed label may have been replaced at
    random. That describes scattered mistakes; a whole region under the wrong name is not found.
    Smooth domains that a classifier called cell by cell are repaired from the neighbours alone.
    Your labels stay as they are.

    Parameters
    ----------
    adata
        An object that holds a result of :func:`ising_select`. Its cells, slides, layer and
        covariates are used again. If it tested only some `groups` against the rest, genes are
        selected for the others too, and not stored.
    key
        That result's `key_added`.
    k
        Nearest neighbours of each cell, less those that a cell on a rim finds far away. If the
        selection used `connectivity_key`, that graph is used as it is.
    rng
        A seed or generator for the Gibbs sampler.
    table_key, n_jobs, copy
        As in :func:`ising_select`.

    Returns
    -------
    `None`, or the copy. With the default key these fields are set:

    ``obs["ising_denoised"]``
        The likeliest true label, as a string. Cells that were not fitted keep theirs.
    ``obs["ising_error_prob"]``
        The probability that the given label is wrong; NaN if the cell was not fitted.
    ``uns["ising"]["denoise"]``
        `flip_rate`, the estimated share of wrong labels; `n_changed`; a `note`; and `beta` and
        `coefficients`, corrected for the noise. A group's genes have coefficients of 0 if they add
        too little to the neighbours.

    See Also
    --------
    spatialising.pl.denoise

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(n_genes=100, label_noise=0.1)
    >>> sp.tl.ising_select(adata, "domain")
    >>> sp.tl.ising_denoise(adata)
    >>> round(adata.uns["ising"]["denoise"]["flip_rate"], 1)
    0.1
    >>> bool((adata.obs["ising_denoised"] != adata.obs["true_domain"]).mean() < 0.02)
    True
    """
    check_k(k)
    generator = np.random.default_rng(rng)
    selection = reopen(Target(adata, table_key=table_key, copy=copy), key)
    log("info", f"repairing the labels of {selection.params['labels_key']!r}")
    with scanpy_threads(n_jobs), progress_bar("repairing labels") as progress:
        noisy = read_noisy_labels(selection, k, _markers_of_untested(selection))
        repair = denoise(
            noisy.X, noisy.selected, noisy.codes, noisy.graph, noisy.covariates, generator, progress
        )
    settings = {"k": k, "rng": int(rng) if isinstance(rng, Integral) else None}
    returned = write_denoised(selection, noisy, repair, settings)
    rate = f"about {repair.error_probability.mean():.1%} of them are wrong"
    log("info", f"    {repair_note(noisy, repair) or rate}")
    log("hint", f"added obs['{key}_denoised'], obs['{key}_error_prob'] and uns['{key}']['denoise']")
    return returned


def _markers_of_untested(selection: Selection) -> list[tuple[str, str]]:
    """Without genes of its own, a scattered group would be outvoted by its neighbours."""
    cells, chosen = selection.cells, selection.params
    untested = [group for group in cells.groups if group not in cells.tested]
    if not untested or len(cells.groups) == 2 or cells.reference is not None:
        return []  # the tested groups' genes already set the other one apart
    expression, graph = selection.candidates(), cells.graph(chosen["k"])
    settings = replace(Settings.of(chosen), lambdas=None, drop_smooth=False)
    groups = Groups(cells.codes, [cells.groups.index(group) for group in untested])
    fits = fit_groups(expression.matrix, groups, graph, settings, selection.covariates())
    return [
        (group, gene)
        for group, fit in zip(untested, fits, strict=True)
        for gene in expression.names[fit.selected]
    ]
