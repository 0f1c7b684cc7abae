"""The only code that knows AnnData or SpatialData: reading input, and the stored schema.

A function in `sp.tl` reads, calls the model and writes::

    target = Target(adata, table_key=table_key, copy=copy)
    target.check_key(key_added, "ising_panel")
    with scanpy_threads(n_jobs):
        cells = read_cells(target, labels_key, library_key=library_key)  # .codes, .graph(k)
        genes = read_expression(target.adata, cells.rows, layer=layer)  # .matrix, .names
        design = read_covariates(target.adata, covariates, cells)
        ...
    return target.write(obs={...}, var={...}, uns={key_added: {"params": params(...), ...}})

A follow-up starts from ``selection = reopen(target, key)`` and ends with ``selection.write(...)``.
`sp.get` and `sp.pl` start from `read_result`.
"""

from spatialising._runtime.scanpy_settings import log, progress_bar, scanpy_threads

from .frames import not_found, read_column, read_gene_symbols
from .read.cells import Cells, read_cells
from .read.comparisons import Comparison, read_comparisons
from .read.controls import is_control
from .read.covariates import covariate_keys, read_covariates
from .read.expression import Expression, read_expression
from .read.labels import Labels, group_name
from .read.space.positions import read_positions
from .results.notes import group_note, log_selection, ranking_notes
from .results.ranking import write_ranking
from .results.schema import params, table
from .results.selection import GroupFit, check_inputs_survive, write_selection
from .results.stored import (
    Selection,
    StaleResultError,
    gene_names,
    read_result,
    read_selection,
    reopen,
)
from .results.summaries import summarise_expression
from .target import Target

__all__ = [
    "Cells",
    "Comparison",
    "Expression",
    "GroupFit",
    "Labels",
    "Selection",
    "StaleResultError",
    "Target",
    "check_inputs_survive",
    "covariate_keys",
    "gene_names",
    "group_name",
    "group_note",
    "is_control",
    "log",
    "log_selection",
    "not_found",
    "params",
    "progress_bar",
    "ranking_notes",
    "read_cells",
    "read_column",
    "read_comparisons",
    "read_covariates",
    "read_expression",
    "read_gene_symbols",
    "read_positions",
    "read_result",
    "read_selection",
    "reopen",
    "scanpy_threads",
    "summarise_expression",
    "table",
    "write_ranking",
    "write_selection",
]
