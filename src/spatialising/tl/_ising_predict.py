"""Carry labels to cells that have none."""

from collections.abc import Iterable
from typing import Any

from spatialising._adata import Target, log, scanpy_threads
from spatialising._adata.elements import is_spatialdata
from spatialising._adata.frames import listing
from spatialising._adata.read.transfer import read_sides, read_tissues
from spatialising._adata.results.predicted import check_predicted_key, write_predicted
from spatialising._tissue.graph import check_k
from spatialising.model._labels.predict import predict


def ising_predict(
    adata: Any,
    labels_key: str,
    *,
    source: Any = None,
    genes: Iterable[str] | None = None,
    k: int = 6,
    layer: str | None = None,
    use_raw: bool | None = False,
    mask_obs: Any = None,
    mask_var: Any = None,
    library_key: str | bool | None = None,
    spatial_key: str = "spatial",
    connectivity_key: str | None = None,
    table_key: str | None = None,
    key_added: str = "ising_predicted",
    n_jobs: int | None = None,
    copy: bool = False,
) -> Any:
    """Label cells by their expression and their neighbours together.

    How much the neighbours count is learned from the labelled cells, so that layers come out
    smooth and intermixed cell types do not. Every cell gets one of the known groups.

    Parameters
    ----------
    adata
        The AnnData or SpatialData to label. It may be on disk, and may hold many slides.
    labels_key
        The column of ``obs`` to learn from: in `source` if there is one, else in `adata`.
    source
        An annotated object, with or without coordinates. It is never changed. Without it the
        missing labels of `adata` are filled in, and the given ones are kept.
    genes
        The genes to use, such as a panel; by default all that the objects share, by name.
    k
        Nearest neighbours of each cell.
    layer, use_raw
        Where the expression is. Counts, normalised values and logarithms give the same result,
        and the two objects need not hold the same kind.
    mask_obs, mask_var
        The cells of `adata` to use and to label, and its genes to use.
    library_key, spatial_key, connectivity_key, table_key
        As in :func:`ising_select`. These, `layer` and `use_raw` apply to both objects. A column of
        slides, a graph, a layer or a ``.raw`` that only one of them has is used for that one.
    key_added
        Where to store the result.
    n_jobs, copy
        As in :func:`ising_select`.

    Returns
    -------
    `None`, or the copy. With the default key these fields are set:

    ``obs["ising_predicted"]``, ``obs["ising_predicted_prob"]``
        The likeliest group and its probability, which is 1 for a label that was given.
    ``obsm["ising_predicted"]``
        The probabilities of all groups, in the order of the categories.
    ``uns["ising_predicted"]``
        `groups`; the `genes` used; `beta`, the coupling of the labels; and `source_accuracy`, on
        held-out parts of the labelled cells.

    See Also
    --------
    spatialising.pl.predicted

    Examples
    --------
    >>> import spatialising as sp
    >>> both = sp.sim.tissue(800, 60, n_slides=2)
    >>> annotated, new = (both[both.obs["slide"] == s].copy() for s in ("slide_0", "slide_1"))
    >>> sp.tl.ising_predict(new, "domain", source=annotated)
    >>> bool((new.obs["ising_predicted"] == new.obs["true_domain"]).mean() > 0.95)
    True
    """
    check_k(k)
    target = Target(adata, table_key=table_key, copy=copy)
    check_predicted_key(
        target, key_added, labels_key if source is None or source is adata else None
    )
    if source is not None:
        source = Target(source, table_key=table_key if is_spatialdata(source) else None)
    options = {
        "layer": layer,
        "use_raw": use_raw,
        "library_key": library_key,
        "spatial_key": spatial_key,
        "connectivity_key": connectivity_key,
    }
    log("info", f"predicting {labels_key!r}")
    with scanpy_threads(n_jobs):
        teacher, pupil = read_sides(target, source, labels_key, mask_obs, mask_var, **options)
        labelled, unlabelled, used = read_tissues(teacher, pupil, genes, k)
        predicted = predict(labelled, teacher.by_region(), unlabelled)
    if skipped := teacher.cells.skipped:
        log("warning", f"Too few cells to learn {listing(skipped)}, so no cell gets that label.")
    if (pupil.cells.codes >= 0).all():
        log("warning", "Every cell has a label already. To label them afresh, pass a source.")
    settings = pupil.cells.settings | pupil.expression.settings
    settings |= {"labels_key": labels_key, "k": k, "has_source": source is not None}
    settings["mask_obs"] = mask_obs if isinstance(mask_obs, str | None) else "<array>"
    returned = write_predicted(target, source, key_added, pupil.cells, predicted, used, settings)
    log("info", f"    from {len(used)} genes; {predicted.accuracy:.0%} right on held-out cells")
    log("hint", f"added obs[{key_added!r}], obs['{key_added}_prob'] and obsm[{key_added!r}]")
    return returned
