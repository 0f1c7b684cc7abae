"""Each gene's effect in each sample."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from spatialising import get
from spatialising._adata import Target, read_column, read_gene_symbols
from spatialising._adata.read.labels import factorize
from spatialising.get._by_sample import Genes

from ._colors import add_legend, category_colors
from ._figure import LEAST_ROWS, AxesArgument, Drawn, Panels, line_height, plain, remark

_LARGEST_DOT, _SMALLEST_DOT = 36, 8  # in square points


def by_sample(
    adata: Any,
    labels_key: str,
    genes: Genes,
    *,
    sample_key: str,
    groups: Any = "all",
    reference: Any = "rest",
    layer: str | None = None,
    use_raw: bool | None = None,
    mask_obs: str | ArrayLike | None = None,
    gene_symbols: str | None = None,
    table_key: str | None = None,
    ncols: int = 4,
    ax: AxesArgument = None,
    show: bool | None = None,
) -> Drawn:
    """Plot each gene's fold change in each sample, with a panel for each group.

    A dot is a sample, and smaller the fewer of the group's cells it has. The grey bar ends at the
    median, so a gene that one patient drives has a short bar and a lone dot. For a condition, rings
    are the samples that it is compared with.

    Parameters
    ----------
    adata, labels_key, genes, sample_key, groups, reference, layer, use_raw, mask_obs, table_key
        As in :func:`~spatialising.get.by_sample`.
    gene_symbols, ncols, ax, show
        As in :func:`~spatialising.pl.path`.

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.patients(4)
    >>> genes = {"domain_0": ["marker_0", "private_0"]}
    >>> sp.pl.by_sample(adata, "domain", genes, sample_key="patient", show=False).get_title()
    'domain_0'
    """
    adata = Target(adata, table_key=table_key).adata
    table = get.by_sample(
        adata,
        labels_key,
        genes,
        sample_key=sample_key,
        groups=groups,
        reference=reference,
        layer=layer,
        use_raw=use_raw,
        mask_obs=mask_obs,
    ).drop_duplicates(["group", "gene", "sample"])
    colors = category_colors(adata, sample_key, factorize(read_column(adata.obs, sample_key))[1])
    colors = {sample: colors[sample] for sample in table["sample"].unique()}
    parts = list(table.groupby("group", sort=False))
    n_rows = max(LEAST_ROWS, *(part["gene"].nunique() for _, part in parts))
    panels = Panels(len(parts), size=(2.2, 1.6 * line_height() * n_rows), ncols=ncols, ax=ax)
    for axis, (group, part) in zip(panels.axes, parts, strict=True):
        versus = "" if reference in (None, "rest") else f" vs {reference}"
        axis.set_title(plain(f"{group}{versus}", 28), fontsize="medium")
        if part["logfoldchanges"].isna().all():
            remark(axis, "No sample has enough of its cells")
            continue
        names = read_gene_symbols(adata, part["gene"].unique(), gene_symbols)
        _draw_samples(axis, part, part["sample"].map(colors).tolist())
        axis.set_yticks(range(len(names)), [plain(name) for name in names])
        has_rings = part["logfoldchanges_reference"].notna().any()
        rings = "\n(rings: the other side)" if has_rings else ""
        axis.set(xlabel=table.attrs["effect"] + rings, ylim=(n_rows - 0.4, -0.6))
    add_legend(panels.axes[min(ncols, len(parts)) - 1], colors)
    return panels.finish(show)


def _draw_samples(ax: Axes, table: pd.DataFrame, colors: list[str]) -> None:
    rows, samples = pd.factorize(table["gene"])[0], pd.factorize(table["sample"])[0]
    medians = table["logfoldchanges"].groupby(rows).median()
    ax.barh(medians.index, medians, 0.8, color="0.88", linewidth=0)
    ax.axvline(0, color="0.3", linewidth=0.6)
    heights = rows + 0.5 * ((samples + 0.5) / (samples.max() + 1) - 0.5)  # so that dots do not hide
    for side, faces in ("_reference", "none"), ("", colors):
        effects = table[f"logfoldchanges{side}"]
        cells = table[f"n_obs{side}"].where(effects.notna())
        areas = np.maximum(_LARGEST_DOT * np.sqrt(cells / cells.max()), _SMALLEST_DOT)
        ax.scatter(effects, heights, areas, facecolors=faces, edgecolors=colors, lw=0.8, zorder=3)
    ax.use_sticky_edges = False
    ax.locator_params(axis="x", nbins=5)
    ax.tick_params(labelsize="small")
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.grid(False)
