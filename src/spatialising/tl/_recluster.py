"""Cluster the cells again, on the selected genes alone."""

from typing import Any

import numpy as np

from spatialising._adata import Target, log, params, reopen, scanpy_threads
from spatialising._adata.results.clusters import check_clusters_key, clusters_key, write_clusters
from spatialising.model._checks import as_count, as_number
from spatialising.model._cluster import agreement, cluster, match_groups


def recluster(
    adata: Any,
    key: str = "ising",
    *,
    n_clusters: int | None = None,
    resolution: float | None = None,
    key_added: str | None = None,
    rng: int | np.random.Generator | None = 0,
    table_key: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Any:
    """Cluster the cells on the selected genes alone, and compare the clusters with the labels.

    This is Leiden clustering of the unscaled expression. It uses no positions, and of the labels
    only how many there are. Your own PCA, neighbours and clusters are left alone.

    The genes were chosen to fit these very labels, so the agreement is optimistic. For an honest
    figure, score the genes on cells that the selection has not seen.

    Parameters
    ----------
    adata
        An AnnData or SpatialData on which :func:`~spatialising.tl.ising_select` has run.
    key
        The selection's ``key_added``. Its layer and its cells are used here too.
    n_clusters
        How many clusters to find; by default as many as the labels have groups. If no resolution
        gives that many, the closest clusters of the next finer result are joined.
    resolution
        Leiden's resolution, to give instead of `n_clusters`. Higher values give more clusters.
    key_added
        Where to store the result; by default ``f"{key}_leiden"``.
    rng
        A seed or generator.
    table_key
        The table of a SpatialData.
    n_jobs
        The number of threads; by default ``sc.settings.n_jobs`` if you set it, else every core.
    copy
        Return a changed copy instead of writing in place.

    Returns
    -------
    ``None``, or the copy. ``obs[key_added]`` holds the clusters, missing for cells that were not
    fitted. A cluster takes a group's name if each holds most cells of the other and the two
    correlate by at least 0.5. The others are "cluster 1" and so on.
    ``uns[key_added]`` holds ``ari``, ``nmi``, ``resolution``, ``n_clusters`` and ``params``.

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(600, 60, n_domains=2, fold_change=8)
    >>> sp.tl.ising_select(adata, "domain")
    >>> sp.tl.recluster(adata)
    >>> list(adata.obs["ising_leiden"].cat.categories)
    ['domain_0', 'domain_1']
    >>> adata.uns["ising_leiden"]["ari"] > 0.9
    True
    """
    if n_clusters is not None and resolution is not None:
        raise ValueError("Pass either n_clusters or resolution, not both.")
    if n_clusters is not None:
        n_clusters = as_count(n_clusters, "n_clusters")
    if resolution is not None:
        resolution = as_number(resolution, "resolution", 0)
    generator = np.random.default_rng(rng)
    selection = reopen(Target(adata, table_key=table_key, copy=copy), key)
    key_added = clusters_key(key, key_added)
    check_clusters_key(selection, key_added)
    genes, labels = selection.result["selected_genes"], selection.labels
    if len(genes) == 0:
        raise ValueError(
            f"The selection {key!r} has no genes to cluster on. The notes in "
            f"adata.uns[{key!r}]['groups'] say why."
        )

    wanted = n_clusters or len(labels.groups)
    if wanted > len(labels.rows):
        raise ValueError(f"n_clusters={wanted} is more than the {len(labels.rows)} cells.")
    with scanpy_threads(n_jobs):
        expression = selection.expression(genes).checked()
        X = expression.matrix.read(expression.find(sorted(genes))).toarray(order="F")
        found = cluster(X, n_clusters=wanted, resolution=resolution, rng=generator)
    count = int(found.codes.max()) + 1
    if resolution is None and count < wanted:
        log(
            "warning",
            f"The {len(genes)} selected genes take too few distinct values for {wanted} clusters; "
            f"they give {count}.",
        )
    summary = {
        **agreement(found.codes, labels.codes),
        "resolution": found.resolution,
        "n_clusters": count,
        "params": params("recluster", key=key, n_clusters=n_clusters, resolution=resolution),
    }
    log("info", f"{count} clusters on {len(genes)} genes, with ARI {summary['ari']:.2f}")
    matches = match_groups(found.codes, labels.codes)
    return write_clusters(selection, key_added, found.codes, matches, summary)
