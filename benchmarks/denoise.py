"""Measure label repair in simulation and on real tissue. Exits non-zero if a target is missed.

    python benchmarks/denoise.py [DATA_FOLDER]

Every call uses the defaults. Costs are in selections on the same object, by one thread's CPU time.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import scanpy as sc
from papers.report import IMAGES, check, missed, save
from predict import baseline, load
from scipy import sparse

import spatialising as sp

N_SIMULATIONS, N_SCRAMBLES = 20, 5


def repair(adata, labels_key, **options):
    """Select and repair; returns the summary, and the cost of the repair in selections."""
    start = time.process_time()
    sp.tl.ising_select(adata, labels_key, n_jobs=1, **options)
    between = time.process_time()
    sp.tl.ising_denoise(adata, n_jobs=1)
    return adata.uns["ising"]["denoise"], (time.process_time() - between) / (between - start)


def simulate(network, n_genes, n_active, beta, seed):
    """`network` is a graph, or points. Of those only the coordinates are passed on."""
    is_graph = sparse.issparse(network)
    graph = network if is_graph else sp.model.scale_graph(sp.model.knn_graph(network, 6))
    data = sp.sim.design(graph, n_genes, n_active, beta=beta, rng=seed)
    adata, options = data.to_anndata(), {"connectivity_key": "connectivities"}
    if not is_graph:
        adata.obsm["spatial"], options = network, {"k": 6}

    def error(coefficients, beta):
        coef = coefficients.query("group == '1'").set_index("gene")["coef"]
        return data.score(coef.reindex(adata.var_names, fill_value=0), beta).l2

    clean, _ = repair(adata, "label", **options)
    adata.obs["flipped"] = sp.sim.flip(data.y, 0.1, rng=seed)
    sp.tl.ising_select(adata, "flipped", robustness=0.5, key_added="robust", **options)
    robust = adata.uns["robust"]
    noisy, cost = repair(adata, "flipped", **options)
    return {
        "robust_error": error(robust["coefficients"], robust["beta"][0]),
        "error": error(noisy["coefficients"], noisy["beta"]),
        "robust_beta": robust["beta"][0],
        "beta": noisy["beta"],
        "rate": noisy["flip_rate"],
        "changed_when_clean": clean["n_changed"] / adata.n_obs,
        "cost": cost,
    }


def simulations():
    points = np.random.default_rng(0).random((4000, 2))
    settings = {
        "6 neighbours, N=4000": (points, 200, 5, 0.8),
        "lattice, N=2500": (sp.sim.lattice((50, 50)), 200, 5, 0.8),
        "Erdős–Rényi, N=4000": (sp.sim.erdos_renyi(4000, 5 / 4000), 600, 10, 0.3),
        "Erdős–Rényi, N=1200": (sp.sim.erdos_renyi(1200, 5 / 1200), 600, 10, 0.3),
        "Erdős–Rényi, N=1200, few genes": (sp.sim.erdos_renyi(1200, 5 / 1200), 50, 5, 0.3),
    }
    for name, setting in settings.items():
        runs = pd.DataFrame([simulate(*setting, seed) for seed in range(N_SIMULATIONS)])
        mean, off = runs.mean(), (runs["rate"] - 0.1).abs()
        print(f"{name}, {setting[1]} genes, {setting[2]} active, β={setting[3]}, 10% flips")
        check(
            mean.error <= mean.robust_error / 2,
            f"l2 error {mean.error:.2f} (β {mean.beta:.2f}); "
            f"robust fit {mean.robust_error:.2f} (β {mean.robust_beta:.2f})",
        )
        check(
            off.mean() <= 0.02,
            f"rate {mean.rate:.3f}, off by {off.mean():.3f} on average "
            f"and by at most 0.02 in {(off <= 0.02).sum()} of {len(runs)} runs",
        )
        worst = runs["changed_when_clean"].max()
        check(worst < 0.005, f"clean labels: at most {worst:.2%} changed")
        check(runs["cost"].median() <= 5, f"cost {runs['cost'].median():.1f}")


def vote(labels, adata, slides):
    """The commonest label among a cell and its six neighbours; its own wins a tie."""
    names, codes = np.unique(labels, return_inverse=True)
    own = np.eye(len(names))[codes]
    graph = sp.model.knn_graph(adata.obsm["spatial"], 6, slides=slides)
    return names[(graph @ own + 1.5 * own).argmax(axis=1)]


def tissue(path, labels_key, library_key=None, *, normalise=True, log=True):
    """Wrong labels before and after repair, and after the vote, for each scramble."""
    adata = sc.read_h5ad(path)
    adata = adata[adata.obs[labels_key].notna()].copy()
    if normalise:
        sc.pp.normalize_total(adata)
    if log:
        sc.pp.log1p(adata)
    truth = adata.obs[labels_key].to_numpy(str)
    clean, _ = repair(adata, labels_key, library_key=library_key)
    slides = None if library_key is None else adata.obs[library_key].to_numpy(str)
    runs = []
    for seed in range(N_SCRAMBLES):
        adata.obs["scrambled"] = labels = sp.sim.scramble(truth, 0.1, rng=seed)
        summary, cost = repair(adata, "scrambled", library_key=library_key)
        guesses = labels, adata.obs["ising_denoised"], vote(labels, adata, slides)
        runs.append([*((guess != truth).sum() for guess in guesses), summary["flip_rate"], cost])
    runs = pd.DataFrame(runs, columns=["before", "after", "vote", "rate", "cost"])
    mean = runs.mean()
    print(
        f"{path.stem}, {labels_key}: {mean.before:.0f} wrong; {mean.after:.0f} after repair "
        f"(rate {mean.rate:.3f}); {mean.vote:.0f} after the vote; "
        f"{clean['n_changed']} changed when none are scrambled"
    )
    check(runs["cost"].median() <= 5, f"cost {runs['cost'].median():.1f}")
    return runs


def tissues(folder):
    for path in sorted(folder.glob("visium_dlpfc_*.h5ad")):
        runs = tissue(path, "layer")
        ratios = runs["after"] / runs["vote"]
        check(ratios.max() <= 1, f"{ratios.min():.2f} to {ratios.max():.2f} of the vote's errors")
    merfish = folder / "merfish_hypothalamus_2sections.h5ad"
    runs = tissue(merfish, "Cell_class", "section", normalise=False)
    removed = (1 - runs["after"] / runs["before"]).min()
    check(removed >= 0.5, f"at least {removed:.0%} removed")
    for labels_key in ("layer", "cell_type"):
        tissue(folder / "starmap_mpfc_3sections.h5ad", labels_key, "section")
    breast = folder / "visium_breast_cancer_72genes.h5ad"
    tissue(breast, "fine_annot_type", normalise=False, log=False)


def classified(folder):
    """Labels that a classifier called from the same expression, after learning the true ones."""
    for file, key in [
        *((path.stem, "layer") for path in sorted(folder.glob("visium_dlpfc_*.h5ad"))),
        ("starmap_mpfc_3sections", "layer"),
        ("starmap_mpfc_3sections", "cell_type"),
        ("cosmx_lung", "region"),
    ]:
        adata = load(folder / f"{file}.h5ad", key)
        adata.obs["called"], voted = baseline(adata, adata)
        summary, _ = repair(adata, "called", library_key="section")
        guesses = adata.obs["called"], adata.obs["ising_denoised"], voted
        truth = adata.obs["label"].to_numpy(str)
        before, after, by_vote = (np.mean(guess != truth) for guess in guesses)
        check(
            after <= before + 0.005 and summary["note"] != "",
            f"{file}, {key}, classified: {before:.1%} wrong; {after:.1%} after repair "
            f"(rate {summary['flip_rate']:.3f}); {by_vote:.1%} after the vote",
        )


def illustrate():
    adata = sp.sim.tissue(n_genes=100, label_noise=0.1)
    repair(adata, "domain")
    save(sp.pl.denoise(adata, show=False)[0].figure, IMAGES / "denoise.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="folder with the tissue sections")
    folder = parser.parse_args().data
    sc.settings.verbosity = 0
    illustrate()
    simulations()
    if folder:
        tissues(folder)
        classified(folder)
    sys.exit(bool(missed))
