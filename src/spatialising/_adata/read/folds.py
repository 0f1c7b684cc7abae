"""Which cells are held out: those that the user names, or samples, slides or blocks in turn."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from spatialising._adata.frames import listing, not_found, read_mask
from spatialising._adata.target import Target
from spatialising._runtime.scanpy_settings import log
from spatialising.model._panel.folds import grouped_folds, sample_folds, stratified_folds

from .cells import Cells
from .labels import by_name, group_name
from .samples import read_samples


class Folds(NamedTuple):
    unit: str  # what is held out: "test", "samples", "slides", "blocks" or "cells"
    masks: dict[str, np.ndarray]  # of each fold's held-out cells, by its name


def read_folds(
    target: Target,
    cells: Cells,
    order: np.ndarray,
    *,
    test: Any,
    split: str,
    sample_key: str | None,
    rng: np.random.Generator,
) -> Folds:
    """The folds that the options of `score_panel` ask for. Row order does not decide them."""
    if split not in ("auto", "slides", "blocks"):
        raise ValueError(f"split must be 'auto', 'slides' or 'blocks', not {split!r}.")
    if split != "auto" and (test is not None or sample_key is not None):
        other = "sample_key" if test is None else "test"
        raise ValueError(f"Pass either {other} or split: each says which cells to hold out.")
    adata, unit, codes, names = target.adata, "slides", cells.slides, cells.slide_names
    if sample_key is not None:
        samples = read_samples(adata, sample_key, cells)
        unit, codes, names = "samples", samples.codes, samples.names
    codes, ordered = by_name(codes, names), np.sort(names)

    if test is not None:
        folds = Folds("test", {"test": _read_test(adata, cells, test, unit, codes, list(ordered))})
    elif len(names) > 1 and split != "blocks":
        masks = _masks(sample_folds(codes, cells.codes, rng))
        folds = Folds(unit, {", ".join(ordered[np.unique(codes[mask])]): mask for mask in masks})
    elif sample_key is not None:
        raise ValueError(f"adata.obs[{sample_key!r}] has only one sample. Leave sample_key out.")
    elif split == "slides":
        raise ValueError("split='slides' needs several slides. Name their column with library_key.")
    elif cells.has_space:
        if cells.connectivities is not None:
            cells.graph(1)  # refuses one without edges, whose blocks would be single cells
        folds = _numbered("blocks", grouped_folds(cells.blocks(target), cells.codes, rng))
    elif split == "blocks":
        raise ValueError("split='blocks' needs coordinates. Name them with spatial_key.")
    else:
        log(
            "warning",
            "There are no coordinates and no samples, so cells are held out in stratified folds. "
            "Expect lower scores on a new sample, or name the samples with sample_key.",
        )
        folds = _numbered("cells", stratified_folds(order, cells.codes, rng))
    if test is None:
        place = "" if cells.has_space else "no coordinates: "
        log("info", f"    {place}holding out {folds.unit} in {len(folds.masks)} folds")
    _check_training_groups(cells, folds)
    return folds


def _masks(folds: np.ndarray) -> list[np.ndarray]:
    return [folds == fold for fold in range(folds.max() + 1)]


def _numbered(unit: str, folds: np.ndarray) -> Folds:
    return Folds(unit, {f"{unit} {i}": mask for i, mask in enumerate(_masks(folds), 1)})


def _read_test(
    adata: AnnData, cells: Cells, test: Any, unit: str, codes: np.ndarray, names: list[str]
) -> np.ndarray:
    """The `test` option, which is a mask or some of `names`, as a mask over `cells`."""
    listed = list(test) if pd.api.types.is_list_like(test) else [test]
    is_column = isinstance(test, str) and test in adata.obs.columns and test not in names
    if is_column or len(listed) == adata.n_obs or (listed and np.asarray(listed).dtype == bool):
        try:
            held_out = read_mask(adata.obs, test, "obs")[cells.rows]
        except (ValueError, TypeError) as error:
            raise type(error)(str(error).replace("mask_obs", "test")) from None
    else:
        wanted = [group_name(name) for name in listed]
        for name in wanted:
            if name not in names:
                remedy = (
                    "test takes samples of sample_key or else slides of library_key, a boolean "
                    "column of obs, or a mask."
                )
                raise not_found(name, f"the {unit}", filter(None, names), remedy)
        held_out = np.isin(names, wanted)[codes]
    if held_out.all() or not held_out.any():
        raise ValueError(
            f"test holds {'all' if held_out.any() else 'none'} of the labelled cells. It must "
            "leave some to train on and some to test on; mask_obs must keep both."
        )
    return held_out


def _check_training_groups(cells: Cells, folds: Folds) -> None:
    for name, held_out in folds.masks.items():
        trained = np.bincount(cells.codes[~held_out], minlength=len(cells.groups)) > 0
        if trained.sum() < 2:
            raise ValueError(
                f"Holding out {name!r} leaves fewer than two groups to train on. "
                "Choose other cells with test"
                + (", or try split='blocks'." if cells.has_space else ".")
            )
        if not trained.all():
            unseen = listing(np.array(cells.groups)[~trained])
            log("warning", f"{name!r} holds every cell of {unseen}, so no panel can predict those")
