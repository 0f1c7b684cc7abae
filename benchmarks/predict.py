"""Measure `ising_predict` on real tissue, against a logistic classifier and `sc.tl.ingest`.

    python benchmarks/predict.py DATA_FOLDER [--ingest]

Every call uses the defaults. It draws the figures of docs/predict.md, and exits non-zero if a
target is missed. Times are CPU seconds on one thread.
"""

import argparse
import sys
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scanpy as sc
from papers.report import IMAGES, check, missed, save
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.neighbors import kneighbors_graph
from threadpoolctl import threadpool_limits

import spatialising as sp


def load(path, labels_key, *, normalise=True, log=True, depth=1.0):
    adata = sc.read_h5ad(path)
    if depth < 1:
        thinned = np.random.default_rng(0).binomial(adata.X.data.astype(int), depth)
        adata.X.data = thinned.astype(np.float32)
    adata = adata[adata.obs[labels_key].notna() & (adata.X.sum(axis=1).A1 > 0)].copy()
    if normalise:
        sc.pp.normalize_total(adata)
    if log:
        sc.pp.log1p(adata)
    adata.obs["label"] = adata.obs[labels_key].astype(str).astype("category")
    adata.obs["section"] = adata.obs.get("section", "only")
    return adata


def split(adata, in_source, other=None):
    in_source = np.asarray(in_source)
    return adata[in_source].copy(), (adata if other is None else other)[~in_source].copy()


def halves(adata, axis):
    place = adata.obsm["spatial"][:, axis]
    return split(adata, place < np.median(place))


def pairs(folder):
    """The name, source and target of each task. Tissues of one section are cut in half."""
    cortex = {n: folder / f"visium_dlpfc_{n}.h5ad" for n in (151673, 151675, 151510)}
    first, second, other = (load(path, "layer") for path in cortex.values())
    yield "Cortex layers, same donor", first, second
    yield "Cortex layers, other donor", first, other
    yield "Cortex layers, other donor, reversed", other, first
    yield "Cortex layers, 30% of the depth", first, load(cortex[151675], "layer", depth=0.3)
    for key in ("layer", "cell_type"):
        adata = load(folder / "starmap_mpfc_3sections.h5ad", key)
        name = f"STARmap {key.replace('_', ' ')}s, other mice"
        yield name, *split(adata, adata.obs["section"] == adata.obs["section"].iloc[0])
    adata = load(folder / "merfish_hypothalamus_2sections.h5ad", "Cell_class", normalise=False)
    in_first = adata.obs["section"] == adata.obs["section"].iloc[0]
    yield "MERFISH cell types, other section", *split(adata, in_first)
    adata = load(folder / "st_arthritis.h5ad", "region")
    in_odd = adata.obs["donor"].isin(["RA1", "RA3", "RA5"])
    yield "Arthritis regions, other patients", *split(adata, in_odd)
    yield "Arthritis regions, other patients, reversed", *split(adata, ~in_odd)
    adata = load(folder / "cosmx_lung.h5ad", "region")
    yield "CosMx tumour regions, left to right", *halves(adata, 0)
    yield "CosMx tumour regions, bottom to top", *halves(adata, 1)
    breast = folder / "visium_breast_cancer_72genes.h5ad"
    adata = load(breast, "annot_type", normalise=False, log=False)
    yield "Breast cancer regions, left to right", *halves(adata, 0)
    yield "Breast cancer regions, bottom to top", *halves(adata, 1)
    for name, file, key in [
        ("Xenium clusters", "xenium_mouse_brain", "cluster"),
        ("MERFISH lung cell types", "merfish_lung", "cell_type"),
        ("Olfactory bulb layers", "st_olfactory_bulb", "layer"),
    ]:
        yield f"{name}, left to right", *halves(load(folder / f"{file}.h5ad", key), 0)


def variable_genes(source, target):
    shared = source.var_names.intersection(target.var_names)
    X = source[:, shared].X
    variance = X.power(2).mean(axis=0).A1 - X.mean(axis=0).A1 ** 2
    return shared[np.argsort(-variance)[:1000]]


def standardised(adata, genes):
    X = adata[:, genes].X.toarray()
    X -= X.mean(axis=0)
    X /= X.std(axis=0) + 1e-9
    return X


def baseline(source, target):
    """Class-balanced logistic regression on 30 whitened components, and a vote of six after it."""
    genes, pca = variable_genes(source, target), PCA(30, whiten=True, random_state=0)
    model = LogisticRegression(C=0.1, class_weight="balanced", max_iter=1000)
    model.fit(pca.fit_transform(standardised(source, genes)), source.obs["label"].to_numpy(str))
    called = model.predict(pca.transform(standardised(target, genes)))
    own, voted = called[:, None] == model.classes_, called.copy()
    for rows in target.obs.groupby("section", observed=True).indices.values():
        votes = kneighbors_graph(target.obsm["spatial"][rows], 6) @ own[rows] + 1.5 * own[rows]
        voted[rows] = model.classes_[votes.argmax(axis=1)]
    return called, voted


def ingest(source, target):
    genes = variable_genes(source, target)
    source, target = (
        sc.AnnData(standardised(a, genes), a.obs[["label"]]) for a in (source, target)
    )
    sc.pp.pca(source, 30)
    sc.pp.neighbors(source)
    sc.tl.ingest(target, source, obs="label", embedding_method="pca")
    return target.obs["label"].to_numpy(str)


def ours(source, target):
    sp.tl.ising_predict(target, "label", source=source, library_key="section", n_jobs=1)
    return target.obs["ising_predicted"].to_numpy(str)


def macro_f1(target, called):
    truth = target.obs["label"].to_numpy(str)
    return f1_score(truth, called, labels=np.unique(truth), average="macro")


def accuracy(folder, with_ingest):
    rows, (figure, ax) = {}, plt.subplots(figsize=(4.5, 4.5))
    for name, source, target in pairs(folder):
        calls = dict(zip(["logistic", "vote"], baseline(source, target), strict=True))
        calls |= {"ingest": ingest(source, target)} if with_ingest else {}
        calls["ours"] = ours(source, target)
        cells = target.obs.assign(right=calls["ours"] == target.obs["label"].to_numpy(str))
        cells = cells[["ising_predicted_prob", "right"]].set_axis(
            ["confidence", "accuracy"], axis=1
        )
        rows[name] = {key: macro_f1(target, called) for key, called in calls.items()}
        rows[name] |= cells.mean().to_dict()
        curve = cells.groupby(cells["confidence"].rank(method="first", pct=True) // 0.2001).mean()
        ax.plot(curve["confidence"], curve["accuracy"], ".-", color="C0", alpha=0.6, linewidth=1)
    ax.axline((0, 0), slope=1, color="black", linewidth=0.8)
    ax.set(xlim=(0, 1.02), ylim=(0, 1.02), xlabel="mean confidence", ylabel="accuracy")
    save(figure, IMAGES / "reliability.png")

    table = pd.DataFrame(rows).T
    table["lead"] = lead = table["ours"] - table[["logistic", "vote"]].max(axis=1)
    print(table.round(3).to_string())
    check(lead.mean() >= 0.02, f"mean lead {lead.mean():.3f}, median {lead.median():.3f}")
    check(lead.min() >= -0.03, f"least lead {lead.min():.3f}")
    gap = (table["confidence"] - table["accuracy"]).abs().median()
    check(gap <= 0.1, f"confidence is {gap:.3f} from the accuracy, in the median")


def speed(folder, n_cells=100_000):
    """Copies of a section side by side, labelled from one."""
    for file, key in [("xenium_mouse_brain", "cluster"), ("visium_dlpfc_151673", "layer")]:
        source = load(folder / f"{file}.h5ad", key)
        copy, rows = np.divmod(np.arange(n_cells), source.n_obs)
        target = sc.AnnData(source.X[rows], {"section": ["only"] * n_cells}, source.var)
        width = 1.1 * np.ptp(source.obsm["spatial"])
        target.obsm["spatial"] = source.obsm["spatial"][rows] + width * np.outer(copy, [1, 0])
        ours(source, source.copy())  # loads the compiled kernels
        seconds = []
        for method in (ours, baseline):
            start = time.process_time()
            with threadpool_limits(1):
                method(source, target)
            seconds.append(time.process_time() - start)
        text = "{}: {:.2f} s, and {:.2f} s for the baseline".format(file, *seconds)
        check(seconds[0] <= seconds[1], text)


def illustrate(folder):
    source = sc.read_h5ad(folder / "visium_dlpfc_151673.h5ad")
    figure, axes = plt.subplots(2, 2, figsize=(9, 7.5), layout="constrained")
    for section, row in zip((151675, 151510), axes, strict=True):
        adata = sc.read_h5ad(folder / f"visium_dlpfc_{section}.h5ad")
        sp.tl.ising_predict(adata, "layer", source=source)
        sp.pl.predicted(adata, img=False, ax=row, show=False)
    save(figure, IMAGES / "predict.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="folder with the tissue sections")
    parser.add_argument(
        "--ingest", action="store_true", help="also run sc.tl.ingest, which is slow"
    )
    arguments = parser.parse_args()
    sc.settings.verbosity = 0
    accuracy(arguments.data, arguments.ingest)
    speed(arguments.data)
    illustrate(arguments.data)
    sys.exit(bool(missed))
