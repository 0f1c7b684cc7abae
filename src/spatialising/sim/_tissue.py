"""Synthetic tissue sections with a known answer."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial import KDTree

from spatialising._tissue.graph import knn_graph, scale_graph
from spatialising.model._checks import as_count, as_number

from ._contamination import scramble
from ._samplers import Seed, potts

if TYPE_CHECKING:
    from anndata import AnnData

Layout = Literal["hex", "square", "scattered"]

_SPACING = 100.0  # micrometres between Visium spots
_LENGTH_SCALE = 0.12  # of the decoys' smooth fields, as a fraction of the section's side
_COUNTS_A_BATCH = 2**22  # bounds the dense arrays, at 32 MB each


def tissue(
    n_obs: int = 2000,
    n_genes: int = 500,
    *,
    n_domains: int = 4,
    n_markers: int = 3,
    n_decoys: int | None = None,
    fold_change: float = 4.0,
    beta: float = 3.0,
    layout: Layout = "hex",
    n_slides: int = 1,
    label_noise: float = 0.0,
    rng: Seed = 0,
) -> "AnnData":
    """Make a Visium-like section with domains, their markers, and decoys that are merely smooth.

    Parameters
    ----------
    n_obs
        Spots on each slide.
    n_genes
        Genes in all: markers, decoys and background.
    n_domains, n_markers
        The number of domains, and of markers for each.
    n_decoys
        Genes that follow smooth random fields unrelated to the domains; by default a tenth of all.
    fold_change
        How much higher a marker's mean count is inside its domain.
    beta
        Compact regions are roughened by 20 sweeps of the Potts model with this coupling, on the
        scaled six-neighbour graph. Below about 2 they dissolve into intermixed cell types.
    layout
        ``"hex"``, ``"square"`` or ``"scattered"``.
    n_slides
        Slides share their genes and overlap in their coordinates.
    label_noise
        The fraction of ``obs["domain"]`` that is wrong.
    rng
        A seed or generator.

    Returns
    -------
    An AnnData with log-normalised float32 CSR in ``X``, ``layers["counts"]``,
    ``obsm["spatial"]``, ``obs["domain"]``, and ``obs["slide"]`` if there are several.
    The truth is in ``obs["true_domain"]``, ``var["kind"]`` ("marker", "decoy" or "background"),
    ``var["marker_of"]`` and ``uns["truth"]["beta"]``.

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.tissue(400, 100, n_domains=2, n_markers=1)
    >>> adata.var["marker_of"].dropna().to_dict()
    {'marker_0': 'domain_0', 'marker_1': 'domain_1'}
    """
    import pandas as pd
    from anndata import AnnData

    n_domains, n_slides = as_count(n_domains, "n_domains", 2), as_count(n_slides, "n_slides")
    n_obs, n_genes = as_count(n_obs, "n_obs", max(7, n_domains)), as_count(n_genes, "n_genes")
    n_decoys = n_genes // 10 if n_decoys is None else as_count(n_decoys, "n_decoys", 0)
    marker_of = np.repeat(np.arange(n_domains), as_count(n_markers, "n_markers", 0))
    sizes = {"marker": len(marker_of), "decoy": n_decoys}
    sizes["background"] = n_genes - sum(sizes.values())
    if sizes["background"] < 0:
        raise ValueError(
            f"n_genes={n_genes} is too few for {len(marker_of)} markers and {n_decoys} decoys."
        )
    fold_change = as_number(fold_change, "fold_change", 0)
    label_noise = as_number(label_noise, "label_noise", 0, 1)
    rng = np.random.default_rng(rng)

    # Markers and decoys are well detected; most other genes are not.
    means = rng.lognormal(-1.5, 1.2, n_genes)
    means[: len(marker_of) + n_decoys] = rng.uniform(0.7, 1.5, len(marker_of) + n_decoys)
    effects = np.where(marker_of == np.arange(n_domains)[:, None], fold_change, 1.0)
    positions, domains, batches = [], [], []
    for _ in range(n_slides):
        positions.append(_positions(n_obs, layout, rng))
        unit = positions[-1] / positions[-1].max()
        domains.append(_domains(unit, n_domains, beta, rng))
        decoys = np.exp(smooth_fields(unit, n_decoys, rng) - 0.5)
        batches += _counts(means, np.hstack([effects[domains[-1]], decoys]), rng)
    counts, truth = sparse.vstack(batches, format="csr"), np.concatenate(domains)

    names = [f"domain_{c}" for c in range(n_domains)]
    observed = scramble(truth, label_noise, rng=rng) if label_noise else truth
    obs = pd.DataFrame(index=[f"spot_{i}" for i in range(len(truth))])
    obs["domain"] = pd.Categorical.from_codes(observed, names)
    obs["true_domain"] = pd.Categorical.from_codes(truth, names)
    if n_slides > 1:
        slides = [f"slide_{s}" for s in range(n_slides)]
        obs["slide"] = pd.Categorical.from_codes(np.repeat(range(n_slides), n_obs), slides)
    var = pd.DataFrame(index=[f"{kind}_{j}" for kind, size in sizes.items() for j in range(size)])
    var["kind"] = pd.Categorical.from_codes(np.repeat(range(3), list(sizes.values())), list(sizes))
    unmarked = np.full(n_genes - len(marker_of), -1)
    var["marker_of"] = pd.Categorical.from_codes(np.append(marker_of, unmarked), names)
    adata = AnnData(_log_normalised(counts), obs=obs, var=var, layers={"counts": counts})
    adata.obsm["spatial"] = _SPACING * np.vstack(positions)
    adata.uns["truth"] = {"beta": float(beta)}
    return adata


def _positions(n: int, layout: Layout, rng: np.random.Generator) -> NDArray[np.float64]:
    """Points that fill a square, about one unit apart."""
    if layout not in ("hex", "square", "scattered"):
        raise ValueError(f"layout must be 'hex', 'square' or 'scattered', not {layout!r}.")
    if layout == "scattered":
        return rng.uniform(0, np.sqrt(n), (n, 2))
    height, shift = (np.sqrt(3) / 2, 0.5) if layout == "hex" else (1.0, 0.0)
    row, column = np.divmod(np.arange(n), int(np.ceil(np.sqrt(n * height))))
    return np.column_stack([column + shift * (row % 2), height * row])


def smooth_fields(
    unit: NDArray, n_fields: int, rng: np.random.Generator, length_scale: float = _LENGTH_SCALE
) -> NDArray[np.float64]:
    """Gaussian random fields of variance 1 on the unit square, by random Fourier features."""
    n_waves = 128
    frequencies = rng.normal(0, 1 / length_scale, (unit.shape[1], n_waves))
    phases = rng.uniform(0, 2 * np.pi, n_waves)
    amplitudes = rng.normal(0, np.sqrt(2 / n_waves), (n_waves, n_fields))
    parts = np.array_split(unit, 1 + len(unit) * n_waves // _COUNTS_A_BATCH)
    return np.vstack([np.cos(part @ frequencies + phases) @ amplitudes for part in parts])


def _domains(unit: NDArray, n_domains: int, beta: float, rng: np.random.Generator) -> NDArray:
    """Warped Voronoi cells of well-spread centres, with edges roughened by the Potts model."""
    # Steps of 1/g and 1/g², g being the plastic number, spread any number of points evenly.
    steps = np.outer(np.arange(n_domains), [0.7548776662, 0.5698402910])
    centres = (rng.random(2) + steps) % 1
    regions = KDTree(centres).query(unit + 0.04 * smooth_fields(unit, 2, rng))[1]
    graph = scale_graph(knn_graph(unit, 6))
    return potts(graph, beta, n_classes=n_domains, n_sweeps=20, initial=regions, rng=rng)[0]


def _counts(means: NDArray, factors: NDArray, rng: np.random.Generator) -> list[sparse.csr_matrix]:
    """Batches of Poisson counts at varying depth; `factors` multiply the first genes' means."""
    batches = []
    for part in np.array_split(factors, 1 + len(factors) * len(means) // _COUNTS_A_BATCH):
        rates = np.outer(rng.lognormal(0, 0.3, len(part)), means)
        rates[:, : part.shape[1]] *= part
        batches.append(sparse.csr_matrix(rng.poisson(rates).astype(np.float32)))
    return batches


def _log_normalised(counts: sparse.csr_matrix) -> sparse.csr_matrix:
    """What scanpy's `normalize_total` and `log1p` give."""
    totals = np.asarray(counts.sum(axis=1)).ravel()
    X = counts.copy()
    X.data *= np.median(totals[totals > 0]) / np.repeat(totals, np.diff(X.indptr))
    np.log1p(X.data, out=X.data)
    return X
