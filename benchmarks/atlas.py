"""Selection from files and on a cluster: time, passes over X and memory. Linux only.

    python benchmarks/atlas.py files FOLDER     # each kind of file against memory
    python benchmarks/atlas.py atlas FOLDER     # 0.2 and 2 million cells, from zarr
    python benchmarks/atlas.py test FOLDER      # the marker test on those, beside a bare read
    python benchmarks/atlas.py cluster FOLDER   # 0.2 million cells on two workers
    python benchmarks/atlas.py entries FOLDER   # more than 2³¹ stored entries

Data are written to FOLDER once and reused; all of it takes about 5 GB. Every fit runs in a fresh
process. Passes are the bytes that the process read, over the bytes of X on disk.
"""

import argparse
import re
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import zarr
from measure import extra_megabytes, header, peak_megabytes, row, seconds
from scipy import sparse
from scipy.spatial import KDTree
from shapes import SHAPES, section

import spatialising as sp

N_GROUPS, N_SLIDES, N_MARKERS = 8, 20, 25
TITLES = "seconds", "CPU seconds", "passes", "added MB", "peak MB", "selected"


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    passes: float
    added_megabytes: int
    peak_megabytes: int
    genes: set  # of (group, gene)

    def figures(self):
        return *self[:-1], len(self.genes)


def slides(n_cells, n_genes=5000, depth=285, rng=0):
    """Slides of a cohort. The first 200 genes are markers, 25 for each group; no other differs."""
    rng = np.random.default_rng(rng)
    rates = np.tile(rng.lognormal(0, 1, n_genes), (N_GROUPS, 1))
    for group, rate in enumerate(rates):
        rate[group * N_MARKERS : (group + 1) * N_MARKERS] *= np.exp(rng.uniform(0.5, 2, N_MARKERS))
    # With equal totals, normalising does not make every other gene a weak marker too.
    markers = rates[:, : N_GROUPS * N_MARKERS]
    markers *= markers.mean() / markers.mean(axis=1, keepdims=True)
    # Looking molecules up in a table is far cheaper than a Poisson draw for each cell and gene.
    steps = (np.arange(2**18) + 0.5) / 2**18
    table = np.array([(r.cumsum() / r.sum()).searchsorted(steps) for r in rates], np.uint32)
    n = n_cells // N_SLIDES
    for _ in range(N_SLIDES):
        positions = rng.random((n, 2))
        groups = KDTree(rng.random((3 * N_GROUPS, 2))).query(positions)[1] % N_GROUPS
        groups = np.where(rng.random(n) < 0.1, rng.integers(N_GROUPS, size=n), groups)
        depths = 1 + rng.poisson(depth * rng.lognormal(-0.05, 0.3, n))
        cells = np.repeat(np.arange(n, dtype=np.uint32), depths)
        genes = table[groups[cells], rng.integers(2**18, size=len(cells), dtype=np.uint32)]
        entries, counts = np.unique(cells * np.uint32(n_genes) + genes, return_counts=True)
        cells, genes = np.divmod(entries.astype(np.int32), n_genes)
        values = np.log1p(counts * (depth / depths)[cells], dtype=np.float32)
        X = sparse.csr_matrix((values, genes, cells.searchsorted(np.arange(n + 1))), (n, n_genes))
        yield X, groups, 1000 * positions


def write_cohort(path, parts):
    """Write slide by slide, as anndata would write the whole."""
    root, groups, positions = zarr.open_group(path, mode="w"), [], []
    for X, slide_groups, slide_positions in parts:
        if "X" in root:
            ad.io.sparse_dataset(root["X"]).append(X)
        else:
            ad.io.write_elem(root, "X", X, dataset_kwargs={"indptr_dtype": "int64"})
        groups.append(slide_groups)
        positions.append(slide_positions)
    slide = np.repeat(np.arange(len(groups)), [len(part) for part in groups])
    obs = pd.DataFrame({"group": np.concatenate(groups), "slide": slide})
    ad.io.write_elem(root, "obs", obs.astype(str).astype("category").rename(index=str))
    ad.io.write_elem(root, "var", pd.DataFrame(index=np.arange(X.shape[1]).astype(str)))
    ad.io.write_elem(root, "obsm", {"spatial": np.vstack(positions)})
    root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
    zarr.consolidate_metadata(path)


def written(path, parts):
    if not path.exists():
        write_cohort(path.with_suffix(".part"), parts)
        path.with_suffix(".part").rename(path)
    return path


def cohort(folder, n_cells):
    return written(folder / f"cohort_{n_cells}.zarr", slides(n_cells))


def process_figure(file, name):
    return int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self", file).read_text())[1])


def bytes_on_disk(path):
    if path.is_dir():
        return sum(file.stat().st_size for file in (path / "X").rglob("*") if file.is_file())
    with h5py.File(path) as file:
        X = file["X"]
        return sum(a.id.get_storage_size() for a in (X.values() if "keys" in dir(X) else [X]))


def load(path, how):
    if how == "memory":
        return ad.read_zarr(path) if path.is_dir() else ad.read_h5ad(path)
    if how == "backed":
        return ad.read_h5ad(path, backed="r")
    adata = ad.experimental.read_lazy(path)
    if how == "dask":  # any step on a lazy array leaves the reading to dask
        adata.X = adata.X.map_blocks(lambda chunk: chunk, meta=adata.X._meta)
    return adata


def counters():
    return np.array([time.process_time(), process_figure("io", "rchar")])


def warm_up(how):
    with TemporaryDirectory() as folder:
        section(2000, 100, 0.1).write_h5ad(path := Path(folder, "small.h5ad"))
        sp.tl.ising_select(load(path, how), "group")


def fit(path, how, n_jobs, n_workers=0):
    warnings.simplefilter("ignore")
    with ExitStack() as stack:
        if n_workers:
            from distributed import Client

            options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
            stack.enter_context(Client(n_workers=n_workers, **options))
        warm_up(how)
        adata = load(path, how)
        library_key = "slide" if "slide" in adata.obs.columns else None
        select = partial(sp.tl.ising_select, adata, "group", library_key=library_key, n_jobs=n_jobs)
        before, taken = counters(), []
        added = extra_megabytes(lambda: taken.append(seconds(select, 1)))
        cpu, read = counters() - before
    table = adata.uns["ising"]["coefficients"]
    genes = set(zip(table["group"], table["gene"], strict=True))
    passes = np.nan if n_workers else read / bytes_on_disk(path)
    peak = int(peak_megabytes())
    return Run(taken[0], cpu, passes, round(added), peak, genes)


def measure(*arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(fit, *arguments).result()


def compare(title, path, ways, n_jobs):
    """Each way of reading, with its number of workers, beside the first."""
    header(title, *TITLES, "× first", "genes that differ")
    runs = []
    for how, n_workers in ways:
        runs.append(run := measure(path, how, n_jobs, n_workers))
        name = f"{how}, {n_workers} workers" if n_workers else how
        row(name, *run.figures(), run.seconds / runs[0].seconds, len(run.genes ^ runs[0].genes))


def files(folder, n_jobs):
    for name, shape in SHAPES.items():
        paths = {layout: folder / f"{name} {layout}.h5ad" for layout in ("csr", "csc", "dense")}
        if not paths["dense"].exists():
            adata = section(*shape)
            for layout, path in paths.items():
                adata.X = adata.X.toarray() if layout == "dense" else adata.X.asformat(layout)
                adata.write_h5ad(path)
        for layout, path in paths.items():
            ways = ["memory", "backed", *(["lazy", "dask"] if layout == "csr" else [])]
            title = f"{name}, {layout}, {bytes_on_disk(path) / 1e6:.0f} MB"
            compare(title, path, [(how, 0) for how in ways], n_jobs)


def atlas(folder, n_jobs):
    header("cells", "entries", "share in markers", *TITLES, "not markers")
    for n_cells in 200_000, 2_000_000:
        path = cohort(folder, n_cells)
        indices = zarr.open_group(path, mode="r")["X/indices"]
        share = float((indices[: 10**7] < N_GROUPS * N_MARKERS).mean())
        run = measure(path, "lazy", n_jobs)
        wrong = sum(int(gene) >= N_GROUPS * N_MARKERS for _, gene in run.genes)
        row(n_cells, indices.size, share, *run.figures(), wrong)


def test(folder, n_jobs):
    header("cells", "bare read, seconds", "marker test, seconds", "added MB")
    for n_cells in 200_000, 2_000_000:
        adata = load(path := cohort(folder, n_cells), "lazy")
        rank = partial(sp.tl.rank_genes_groups, adata, "group", library_key="slide", n_jobs=n_jobs)
        added = extra_megabytes(rank)
        row(n_cells, seconds(partial(bare_read, path), 1), seconds(rank, 1), round(added))


def bare_read(path, step=2**24):
    for name in "data", "indices":
        array = zarr.open_group(path, mode="r")["X"][name]
        for start in range(0, array.size, step):
            array[start : start + step]


def cluster(folder, n_jobs):
    ways = [("memory", 0), ("lazy", 0), ("lazy", 2), ("dask", 2)]
    compare("200,000 cells, zarr", cohort(folder, 200_000), ways, n_jobs)


def full_slides(n_cells=22_000, n_genes=5000):
    """Two groups, and no zeros. Only the last gene tells the groups apart."""
    rng = np.random.default_rng(0)
    for _ in range(N_SLIDES):
        positions = rng.random((n_cells, 2))
        groups = (positions[:, 0] > 0.5) ^ (rng.random(n_cells) < 0.1)
        values = rng.integers(1, 5, (n_cells, n_genes), dtype=np.uint8)
        values[:, -1] += groups
        indices = np.tile(np.arange(n_genes, dtype=np.int32), n_cells)
        X = sparse.csr_matrix((values.ravel(), indices, n_genes * np.arange(n_cells + 1)))
        yield X, groups, positions


def entries(folder, n_jobs):
    path = written(folder / "full.zarr", full_slides())
    run = measure(path, "lazy", n_jobs)
    header("entries", *TITLES, "genes")
    size = zarr.open_group(path, mode="r")["X/data"].size
    row(size, *run.figures(), sorted({gene for _, gene in run.genes}))


if __name__ == "__main__":
    sections = {function.__name__: function for function in (files, atlas, test, cluster, entries)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("section", choices=sections)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--n-jobs", type=int)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    sections[arguments.section](arguments.folder, arguments.n_jobs)
