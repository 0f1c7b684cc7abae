"""Each gene's effect in each sample."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from spatialising._adata import Target, group_name, not_found, read_expression, scanpy_threads
from spatialising._adata.read.labels import read_labels
from spatialising._adata.read.samples import Samples, read_samples

if TYPE_CHECKING:
    from spatialdata import SpatialData

Genes = str | Iterable[str] | Mapping[Any, Iterable[str]]


def by_sample(
    adata: "AnnData | SpatialData",
    labels_key: str,
    genes: Genes,
    *,
    sample_key: str,
    groups: Any = "all",
    reference: Any = "rest",
    layer: str | None = None,
    use_raw: bool | None = None,
    mask_obs: str | ArrayLike | None = None,
    table_key: str | None = None,
) -> pd.DataFrame:
    """Each gene's fold change in each sample, which shows whether one patient drives a result.

    It needs neither positions nor an earlier result, and adjusts for no covariates.

    Parameters
    ----------
    adata, labels_key, sample_key, groups, reference, layer, use_raw, mask_obs, table_key
        As in `sp.tl.rank_genes_groups`.
    genes
        The genes to show for every group, or a dict from groups to their own genes.

    Returns
    -------
    A table with a row for each `group`, `gene` and `sample`, and these columns:

    `n_obs`, `n_obs_reference`
        The sample's cells in the group, and in what the group is compared with.
    `mean`, `mean_reference`
        The gene's mean share in those cells, on the scale that the test uses.
    `logfoldchanges`
        The log2 ratio of the two means. A sample that lies wholly in the group is compared with
        the average of the samples outside it instead. NaN with fewer than five cells in the group.
        If values can be negative, it is a difference, and ``attrs["effect"]`` says so.
    `logfoldchanges_reference`
        Where that average is used, the same for each sample outside the group. It shows how much
        samples differ anyway.

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.patients(4)
    >>> table = sp.get.by_sample(adata, "domain", {"domain_0": "private_1"}, sample_key="patient")
    >>> table.query("logfoldchanges > 1")["sample"].tolist()
    ['patient_1']
    """
    adata = Target(adata, table_key=table_key).adata
    labels = read_labels(adata, labels_key, groups=groups, reference=reference, mask_obs=mask_obs)
    samples = read_samples(adata, sample_key, labels)
    if use_raw is None:
        use_raw = layer is None and adata.raw is not None
    with scanpy_threads(None):
        # All genes are read: they tell what the values are, and make up a cell's total.
        expression = read_expression(adata, labels.rows, layer=layer, use_raw=use_raw)
        if not isinstance(genes, Mapping):
            genes = dict.fromkeys(labels.tested, expression.names[expression.find(genes)])
        columns = {group_name(group): expression.find(own) for group, own in genes.items()}
        for group in columns.keys() - {*labels.sizes, *labels.groups}:
            raise not_found(group, f"the groups of adata.obs[{labels_key!r}]", labels.sizes)
        columns = {group: columns[group] for group in labels.tested if len(columns.get(group, ()))}
        if not columns:
            raise ValueError("genes is empty for all the groups to show. Name at least one gene.")
        sums = expression.sums([samples.classes], labels.codes)
    shares, are_shares = sums.by_class[0], not expression.matrix.survey.has_negatives
    if_detected = shares.sum(axis=0) / np.maximum(sums.detected.sum(axis=0), 1)

    tables = []
    for group, totals in zip(labels.groups, samples.sides(shares), strict=True):
        if (own := columns.get(group)) is None:
            continue
        values = _effects(
            samples, group, totals[..., own], if_detected[own] if are_shares else None
        )
        index = pd.MultiIndex.from_product(
            [[group], expression.names[own], samples.names], names=["group", "gene", "sample"]
        )
        tables.append(pd.DataFrame({name: each.T.ravel() for name, each in values.items()}, index))
    table = pd.concat(tables).reset_index()
    table.attrs["effect"] = "log2 fold change" if are_shares else "difference of means"
    return table


def _effects(
    samples: Samples, group: str, totals: np.ndarray, if_detected: np.ndarray | None
) -> dict[str, np.ndarray]:
    """The table's columns, each as (samples, genes). `totals` holds the two sides' sums."""
    n = samples.n_obs[group]
    is_inside, is_outside, is_paired = samples.parts(group)
    cells = np.broadcast_to(n[..., None], totals.shape)
    values = means = totals / np.where(cells > 0, cells, np.nan)
    if if_detected is not None:
        # Half a detection is added, alike on both sides, so that an absent gene stays finite.
        fewest = np.where(is_paired, n.min(axis=0), np.median(n.max(axis=0)))[:, None]
        values = np.log2(means + np.maximum(if_detected / 2 / np.maximum(fewest, 1), 1e-300))
    average = values[1, is_outside].mean(axis=0) if is_outside.any() else np.nan
    change = values[0] - np.where(is_paired[:, None], values[1], average)
    is_whole_outside = is_outside & ~is_paired & (is_inside & ~is_paired).any()
    return {
        "n_obs": cells[0],
        "n_obs_reference": cells[1],
        "mean": means[0],
        "mean_reference": means[1],
        "logfoldchanges": np.where(is_inside[:, None], change, np.nan),
        "logfoldchanges_reference": np.where(
            is_whole_outside[:, None], values[1] - average, np.nan
        ),
    }
