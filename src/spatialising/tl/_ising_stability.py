"""How often each gene is selected again on random halves of the tissue."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from anndata import AnnData

from spatialising._adata import (
    Selection,
    Target,
    log,
    params,
    progress_bar,
    read_positions,
    reopen,
    scanpy_threads,
    table,
)
from spatialising._tissue.blocks import graph_blocks, grid_blocks, halve
from spatialising.model._checks import as_count
from spatialising.model._select.select import Settings
from spatialising.model._select.stability import Tally, tally_selections

if TYPE_CHECKING:
    from spatialdata import SpatialData

_MANY_SLIDES = 10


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

    A half is made of whole spatial blocks, or of whole slides if there are ten or more. A marker
    holds wherever its group lies; a gene that only happens to follow part of the group's outline
    does not.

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
    settings = replace(Settings.of_follow_up(chosen), max_genes=chosen.get("max_genes"))
    lambdas = selection.result["groups"].set_index("group")["lambda"]

    tallies: dict[str, Tally] = {}
    with scanpy_threads(n_jobs), progress_bar("resampling") as progress:
        cells, expression = selection.cells, selection.candidates()
        unit, draw_blocks = _blocks(selection, generator)
        halves = []
        for _ in range(0, n_resamples, 2):
            half = halve(draw_blocks(), cells.codes, generator)
            halves += [half, ~half]
        del halves[n_resamples:]

        comparisons = cells.comparisons()
        for done, (subset, tested) in enumerate(comparisons):
            part, matrix = cells.take(subset), expression.matrix
            is_pair = len(cells.groups) == 2  # one fit serves both
            code = {group: cells.groups.index(tested[0] if is_pair else group) for group in tested}
            found = tally_selections(
                matrix if part is cells else matrix.take_rows(subset),
                part.codes,
                part.graph(chosen["k"]),
                {code[group]: lambdas[group] for group in tested},
                [half[subset] for half in halves],
                settings,
                selection.covariates(part),
                joint=chosen["multiclass"] == "potts" and not is_pair,
                progress=progress.part(done, len(comparisons)),
            )
            tallies |= {group: found[code[group]] for group in tested}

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


def _blocks(selection: Selection, rng: np.random.Generator) -> tuple[str, Callable[[], np.ndarray]]:
    """What the halves are made of, and a way to draw it. Nothing goes by row or category order."""
    cells = selection.cells
    slides = np.argsort(np.argsort(cells.slide_names))[cells.slides]
    if len(cells.slide_names) >= _MANY_SLIDES:
        return "slides", lambda: slides
    positions = cells.positions
    if positions is None:
        with suppress(KeyError, ValueError):  # a given graph needs no coordinates
            positions = read_positions(
                selection.target, cells.rows, selection.params["spatial_key"]
            )
    if positions is not None:
        return "blocks", partial(grid_blocks, positions, slides, rng)
    by_name = cells.obs_names[cells.rows].argsort()
    graph, back = cells.graph(1)[by_name][:, by_name].sorted_indices(), np.argsort(by_name)
    return "blocks", lambda: graph_blocks(graph, rng)[back]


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
