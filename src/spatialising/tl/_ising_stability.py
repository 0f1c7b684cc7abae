"""How often each gene is selected again on random halves of the tissue."""

from typing import TYPE_CHECKING

import numpy as np
from anndata import AnnData

from spatialising._adata import (
    StaleResultError,
    Target,
    covariate_keys,
    log,
    params,
    progress_bar,
    read_comparisons,
    reopen,
    scanpy_threads,
    table,
)
from spatialising._tissue.blocks import random_halves
from spatialising.model._checks import as_count
from spatialising.model._select.settings import Settings
from spatialising.model._select.stability import Tally, tally_selections

from ._candidates import groups_to_fit, settings_for, to_test
from ._compare import compare_all

if TYPE_CHECKING:
    from spatialdata import SpatialData


def ising_stability(
    adata: "AnnData | SpatialData",
    key: str = "ising",
    *,
    n_resamples: int = 50,
    rng: int | np.random.Generator | None = 0,
    table_key: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> "AnnData | SpatialData | None":
    """Select again on random halves of the tissue, and count how often each gene comes back.

    A half is made of whole samples if the selection had a `sample_key`, else of whole slides if
    there are ten or more, and else of spatial blocks. It has the selection's own candidates and
    settings. A marker holds wherever its group lies; a gene that only happens to follow part of the
    group's outline does not.

    Parameters
    ----------
    adata
        An object that :func:`ising_select` has run on, with all the genes that it chose from.
    key
        The `key_added` of that selection. Its model, layer, masks, slides, covariates and
        `max_genes` apply.
    n_resamples
        How many halves to fit.
    rng
        A seed or generator.
    table_key, n_jobs, copy
        As in :func:`ising_select`.

    Returns
    -------
    `None`, or the copy. With the default key these fields are set:

    ``var["ising_frequency"]``
        Each gene's selection frequency, in the group where it is highest.
    ``uns["ising"]["stability"]``
        The tables `frequencies` (`group`, `gene`, `frequency`, for those above 0) and `groups`
        (`group`, and the `n_resamples` that held enough of it to count).

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(1000, 100, n_domains=2, n_markers=1)
    >>> sp.tl.ising_select(adata, "domain")
    >>> sp.tl.ising_stability(adata, n_resamples=10)
    >>> list(adata.var_names[adata.var["ising_frequency"] == 1])
    ['marker_0', 'marker_1']
    """
    n_resamples, generator = as_count(n_resamples, "n_resamples"), np.random.default_rng(rng)
    selection = reopen(Target(adata, table_key=table_key, copy=copy), key)
    chosen = selection.params
    if "min_gain" not in chosen:
        raise StaleResultError(
            f"The selection {key!r} was made by an earlier release, whose rules are gone. "
            "Run sp.tl.ising_select again."
        )
    settings, multiclass = Settings.of(chosen), chosen["multiclass"]
    lambdas = selection.result["groups"].set_index("group")["lambda"]

    tallies: dict[str, Tally] = {}
    with scanpy_threads(n_jobs), progress_bar("resampling") as progress:
        cells, expression = selection.cells, selection.candidates()
        target, covariates = selection.target, covariate_keys(chosen["covariates"])
        comparisons = read_comparisons(target, cells, covariates, chosen.get("sample_key"))
        samples = comparisons[0].samples
        unit, blocks = ("samples", samples.units) if samples else cells.resampling_units(target)
        halves = random_halves(blocks, cells.codes, n_resamples, generator)
        tests = compare_all(to_test(comparisons, multiclass), expression)
        for done, (comparison, test) in enumerate(zip(comparisons, tests, strict=True)):
            groups = groups_to_fit(comparison, test, settings, multiclass)
            found = tally_selections(
                expression.take(comparison.subset).matrix,
                groups,
                comparison.cells.graph(chosen["k"]),
                lambdas[comparison.tested],
                [half[comparison.subset] for half in halves],
                settings_for(comparison, settings),
                comparison.design,
                progress.part(done, len(comparisons)),
            )
            for group, code in zip(comparison.tested, comparison.codes, strict=True):
                tallies[group] = found.get(code, found[groups.tested[0]])  # two share one fit

    _log_gaps(tallies, n_resamples)
    frequency = np.array([tally.frequency for tally in tallies.values()])
    rows, genes = frequency.nonzero()
    order = np.lexsort((expression.names[genes], -frequency[rows, genes], rows))
    rows, genes = rows[order], genes[order]
    result = {
        "frequencies": table(
            group=np.array(list(tallies))[rows],
            gene=expression.names[genes],
            frequency=frequency[rows, genes],
        ),
        "groups": table(group=tallies, n_resamples=[t.n_resamples for t in tallies.values()]),
        "params": params("ising_stability", n_resamples=n_resamples, unit=unit),
    }
    log("hint", f"added var['{key}_frequency'] and uns['{key}']['stability']")
    return selection.write(
        var={f"{key}_frequency": expression.to_var(frequency.max(axis=0), 0.0)},
        inside={"stability": result},
    )


def _log_gaps(tallies: dict[str, Tally], n_resamples: int) -> None:
    for group, tally in tallies.items():
        if tally.n_unconverged:
            log("warning", f"group {group!r}: left out {tally.n_unconverged} unconverged resamples")
        if tally.n_resamples + tally.n_unconverged < 0.75 * n_resamples:
            log(
                "warning",
                f"group {group!r} lies in so few places that only {tally.n_resamples} of the "
                f"{n_resamples} resamples held enough of it; its frequencies are optimistic",
            )
