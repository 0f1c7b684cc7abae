"""Labels that mean nothing, for checking any test on a real tissue's real genes."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from spatialising._tissue.graph import as_positions, split_slides
from spatialising.model._checks import as_codes, as_count, as_number

from ._samplers import Seed
from ._tissue import smooth_fields

Kind = Literal["shuffled", "mixed", "small", "large", "bands"]

# Each kind's length scale, as a share of the slide's side, and the noise added to its fields.
_KINDS = {
    "shuffled": (1.0, 1e6),
    "mixed": (0.12, 0.7),
    "small": (0.07, 0.0),
    "large": (0.25, 0.0),
    "bands": (0.5, 0.0),
}


def null_labels(
    positions: ArrayLike,
    kind: Kind = "small",
    *,
    n_groups: int = 5,
    slides: ArrayLike | None = None,
    serial: bool = False,
    rng: Seed = 0,
) -> NDArray[np.intp]:
    """Draw groups without a look at the expression, so that any gene found for them is false.

    Parameters
    ----------
    positions
        Coordinates, one row a cell.
    kind
        ``"shuffled"`` is at random. In ``"small"`` and ``"large"`` regions, a cell joins the
        largest of some smooth random fields, whose length scale is 0.07 or 0.25 of the slide's
        side. ``"mixed"`` adds noise to fields of 0.12, as for cell types that prefer a region.
        ``"bands"`` are the quantiles of one field of 0.5, like layers.
    n_groups
        How many groups to draw. With large regions, some may get no cell.
    slides
        Each cell's slide. Each slide gets fields of its own.
    serial
        Give all slides the same fields instead, as serial sections have the same anatomy.
    rng
        A seed or generator.

    Returns
    -------
    Each cell's group, from 0.

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(1000, 100)
    >>> adata.obs["null"] = sp.sim.null_labels(adata.obsm["spatial"], "small")
    >>> sp.tl.rank_genes_groups(adata, "null")
    >>> print(adata.uns["rank_genes_groups"]["pvals_adj"]["0"].min() > 0.05)
    True
    """
    if kind not in _KINDS:
        raise ValueError(f"kind must be one of {list(_KINDS)}, not {kind!r}.")
    points, n_groups = as_positions(positions), as_count(n_groups, "n_groups", 2)
    slides = None if slides is None else as_codes(slides, "slides", len(points))[1]
    rng, (length_scale, noise) = np.random.default_rng(rng), _KINDS[kind]
    labels, shared = np.empty(len(points), np.intp), rng.integers(2**63)
    for cells in split_slides(slides, len(points)):
        unit = points[cells] - points[cells].min(axis=0)
        own = np.random.default_rng(shared) if serial else rng
        fields = smooth_fields(unit / (unit.max() or 1), n_groups, own, length_scale)
        if kind == "bands":
            labels[cells] = fields[:, 0].argsort().argsort() * n_groups // len(cells)
        else:
            labels[cells] = (fields + rng.normal(0, noise, fields.shape)).argmax(axis=1)
    return labels


def thin(counts: Any, mask: ArrayLike, fraction: float = 0.5, *, rng: Seed = 0) -> Any:
    """Lower the depth of some cells and change nothing else, by keeping each count at random.

    Parameters
    ----------
    counts
        Cells × genes, dense or sparse. It is not changed.
    mask
        True for the cells to thin.
    fraction
        The chance that one of their counts is kept.
    rng
        A seed or generator.

    Returns
    -------
    The thinned counts: CSR if `counts` is sparse, and else dense.

    Examples
    --------
    >>> import numpy as np, spatialising as sp
    >>> sp.sim.thin(np.array([[3, 1], [2, 5]]), [True, False], 0)
    array([[0, 0],
           [2, 5]])
    """
    thinned, cells = sparse.csr_matrix(counts, copy=True), np.asarray(mask)
    if cells.dtype != bool or cells.shape != thinned.shape[:1]:
        raise ValueError(f"mask needs True or False for each of the {thinned.shape[0]} cells.")
    if not ((thinned.data >= 0) & (thinned.data % 1 == 0)).all():
        raise ValueError("counts must be whole numbers. Thin them before normalising.")
    chances = np.where(cells, as_number(fraction, "fraction", 0, 1), 1)
    chances = chances.repeat(np.diff(thinned.indptr))
    thinned.data[:] = np.random.default_rng(rng).binomial(thinned.data.astype(np.int64), chances)
    thinned.eliminate_zeros()
    return thinned if sparse.issparse(counts) else thinned.toarray()
