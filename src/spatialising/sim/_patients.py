"""A synthetic study of several patients in two conditions, with a known answer."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from spatialising.model._checks import as_count, as_number

from ._samplers import Seed
from ._tissue import _SPACING, _counts, _domains, _log_normalised, _positions

if TYPE_CHECKING:
    from anndata import AnnData

_CONDITIONS = ["control", "treated"]
_BETA = 3.0  # which gives compact domains


def patients(
    n_patients: int = 8,
    n_obs: int = 300,
    n_genes: int = 200,
    *,
    n_slides: int = 1,
    n_domains: int = 3,
    n_markers: int = 3,
    n_responders: int = 5,
    n_private: int = 2,
    fold_change: float = 3.0,
    patient_sd: float = 0.2,
    rng: Seed = 0,
) -> "AnnData":
    """Make sections of several patients, half of them treated, who all differ in every gene.

    Parameters
    ----------
    n_patients
        They are control and treated by turns.
    n_obs, n_slides
        Spots on each slide, and slides of each patient. All slides overlap in their coordinates.
    n_genes
        Genes in all: markers, responders, private markers and background.
    n_domains, n_markers
        The number of domains, and of markers for each. These hold in every patient.
    n_responders
        Genes that are higher throughout the treated patients.
    n_private
        Genes that mark the first domain in one patient each, by the square of `fold_change`.
    fold_change
        How much higher the mean count of a marker or a responder is.
    patient_sd
        The standard deviation of a gene's log mean between patients. Its slides, and its domains,
        differ by a third of that within a patient.
    rng
        A seed or generator.

    Returns
    -------
    An AnnData like that of :func:`tissue`, with ``obs["domain"]``, ``obs["slide"]``,
    ``obs["patient"]`` and ``obs["condition"]``. The truth is in ``var["kind"]`` ("marker",
    "responder", "private" or "background") and ``var["marker_of"]``.

    Examples
    --------
    >>> import spatialising as sp
    >>> adata = sp.sim.patients(4, 100, 50, n_slides=2)
    >>> adata.obs.groupby("condition", observed=True)["slide"].nunique().to_dict()
    {'control': 4, 'treated': 4}
    """
    import pandas as pd
    from anndata import AnnData

    n_patients, n_slides = as_count(n_patients, "n_patients", 2), as_count(n_slides, "n_slides")
    n_domains, n_genes = as_count(n_domains, "n_domains", 2), as_count(n_genes, "n_genes")
    n_obs = as_count(n_obs, "n_obs", max(7, n_domains))
    marker_of = np.repeat(np.arange(n_domains), as_count(n_markers, "n_markers", 0))
    sizes = {
        "marker": len(marker_of),
        "responder": as_count(n_responders, "n_responders", 0),
        "private": as_count(n_private, "n_private", 0),
    }
    if (n_planted := sum(sizes.values())) > n_genes:
        raise ValueError(f"n_genes={n_genes} is too few for {n_planted} planted genes.")
    sizes["background"] = n_genes - n_planted
    fold_change = as_number(fold_change, "fold_change", 0)
    patient_sd, rng = as_number(patient_sd, "patient_sd", 0), np.random.default_rng(rng)

    kind = np.repeat(list(sizes), list(sizes.values()))
    means = np.r_[rng.uniform(0.7, 1.5, n_planted), rng.lognormal(0, 1.2, sizes["background"])]
    effects = rng.lognormal(0, patient_sd, (n_patients, 1, n_genes))
    effects = effects * rng.lognormal(0, patient_sd / 3, (n_patients, n_domains, n_genes))
    effects[:, marker_of, kind == "marker"] *= fold_change
    effects[1::2, :, kind == "responder"] *= fold_change
    effects[np.arange(n_private) % n_patients, 0, kind == "private"] *= fold_change**2
    positions, domains, batches = [], [], []
    for of_patient in np.repeat(effects, n_slides, axis=0):
        positions.append(_positions(n_obs, "hex", rng))
        domains.append(_domains(positions[-1] / positions[-1].max(), n_domains, _BETA, rng))
        of_slide = rng.lognormal(0, patient_sd / 3, n_genes)
        batches += _counts(means * of_slide, of_patient[domains[-1]], rng)
    counts = sparse.vstack(batches, format="csr")

    def named(codes: np.ndarray, prefix: str, count: int) -> pd.Categorical:
        return pd.Categorical.from_codes(codes, [f"{prefix}_{i}" for i in range(count)])

    slide = np.repeat(np.arange(n_patients * n_slides), n_obs)
    obs = pd.DataFrame(index=[f"spot_{i}" for i in range(len(slide))])
    obs["domain"] = named(np.concatenate(domains), "domain", n_domains)
    obs["slide"] = named(slide, "slide", n_patients * n_slides)
    obs["patient"] = named(slide // n_slides, "patient", n_patients)
    obs["condition"] = pd.Categorical.from_codes(slide // n_slides % 2, _CONDITIONS)
    var = pd.DataFrame(index=[f"{name}_{j}" for name, size in sizes.items() for j in range(size)])
    var["kind"] = pd.Categorical(kind, list(sizes))
    unmarked = np.full(n_genes - len(marker_of), -1)
    var["marker_of"] = named(np.append(marker_of, unmarked), "domain", n_domains)
    adata = AnnData(_log_normalised(counts), obs=obs, var=var, layers={"counts": counts})
    adata.obsm["spatial"] = _SPACING * np.vstack(positions)
    return adata
