"""Every function of `sp.tl` behind one interface, so that each kind of input meets them all.

A new function joins the input tests with one line in `TOOLS`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from inspect import signature

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

import spatialising as sp


@dataclass(frozen=True)
class Tool:
    name: str
    outcome: Callable[[AnnData], dict]  # its main numbers, by the names of groups, genes or cells
    arguments: dict = field(default_factory=dict)
    tolerance: float = 5e-3  # absolute and relative

    @property
    def function(self):
        return getattr(sp.tl, self.name)

    @property
    def is_follow_up(self):
        return not {"labels_key", "groupby"} & set(signature(self.function).parameters)

    def takes(self, *options):
        first = sp.tl.ising_select if self.is_follow_up else self.function
        return set(options) <= set(signature(first).parameters)

    def __call__(self, data, labels_key="domain", **options):
        """Run it, after the selection that it follows if it needs one. Returns its outcome."""
        if self.is_follow_up:
            sp.tl.ising_select(data, labels_key, **options)
            self.function(data, table_key=options.get("table_key"), **self.arguments)
        else:
            self.function(data, labels_key, **self.arguments | options)
        return self.outcome(data if isinstance(data, AnnData) else data[options["table_key"]])

    def assert_same(self, found, expected):
        assert expected
        assert sorted(found) == sorted(expected)
        values = [[outcome[key] for key in expected] for outcome in (found, expected)]
        np.testing.assert_allclose(*values, self.tolerance, self.tolerance, equal_nan=False)


def _by(table, keys, column):
    table = table.dropna(subset=column)
    return dict(zip(table[keys].itertuples(index=False, name=None), table[column], strict=True))


def _selection(adata):
    result = adata.uns["ising"]
    return _by(result["coefficients"], ["group", "gene"], "coef") | _by(
        result["groups"], ["group"], "beta"
    )


def _ranking(adata):
    names, scores = (adata.uns["rank_genes_groups"][field] for field in ("names", "scores"))
    groups = names.dtype.names
    return {(g, n): score for g in groups for n, score in zip(names[g], scores[g], strict=True)}


def _couplings(adata):
    return _by(adata.uns["ising_beta"]["groups"], ["group"], "beta")


def _agreement(adata):
    return {("ari",): adata.uns["ising_leiden"]["ari"]}


def _frequencies(adata):
    table = adata.uns["ising"]["stability"]["frequencies"]
    return _by(table, ["group", "gene"], "frequency")


def _noise(adata):
    return {("flip_rate",): adata.uns["ising"]["denoise"]["flip_rate"]}


def _transfer(adata):
    return {(name,): adata.uns["ising_predicted"][name] for name in ("beta", "source_accuracy")}


def _panel(adata):
    return _by(adata.uns["ising_panel"]["genes"], ["gene"], "score")


def _held_out(adata):
    return _by(adata.uns["panel_score"]["groups"], ["group"], "f1")


SIGNED = {"only_positive": False, "min_gain": 0, "drop_smooth": False}
_MARKERS = ["marker_0", "marker_1", "marker_3"]
SELECT = Tool("ising_select", _selection)
TOOLS = [
    SELECT,
    Tool("rank_genes_groups", _ranking),
    Tool("ising_beta", _couplings),
    Tool("recluster", _agreement, {"resolution": 0.3}, tolerance=0.05),
    Tool("ising_stability", _frequencies, {"n_resamples": 2}),
    Tool("ising_denoise", _noise, tolerance=0.02),
    Tool("ising_predict", _transfer, tolerance=0.02),
    Tool("ising_panel", _panel, {"n_genes": 3}),
    Tool("score_panel", _held_out, {"panels": _MARKERS, "sizes": 3}),
]


@cache
def _tissue(**options):
    small = {"n_obs": 300, "n_genes": 16, "n_domains": 3, "n_markers": 2, "n_decoys": 2}
    adata = sp.sim.tissue(**small | {"beta": 2.2, "label_noise": 0.03} | options)
    del adata.layers["counts"], adata.uns["truth"], adata.obs["true_domain"]
    return adata


def tissue(**options):
    """A fresh, small and clean object, on a lattice so that ties decide its graph."""
    return _tissue(**options).copy()


def snapshot(value):
    """Everything in an object as plain values, to show that a call left it alone."""
    if isinstance(value, AnnData):
        slots = ("X", "obs", "var", "obsm", "obsp", "layers", "uns")
        return {slot: snapshot(getattr(value, slot)) for slot in slots}
    if isinstance(value, pd.DataFrame):
        return [list(value.index), [(n, str(c.dtype), repr(list(c))) for n, c in value.items()]]
    if hasattr(value, "keys") and not sparse.issparse(value):
        return {key: snapshot(entry) for key, entry in value.items()}
    if sparse.issparse(value):
        return [value.format, *map(snapshot, (value.data, value.indices, value.indptr))]
    if isinstance(value, np.ndarray):
        return [str(value.dtype), repr(value.tolist())]
    return repr(value)
