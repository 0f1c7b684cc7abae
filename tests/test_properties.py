"""What must leave a selection alone, and what holds of any small valid object."""

import tempfile
from functools import partial
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from tools import SELECT, SIGNED, tissue

import spatialising as sp

STORAGE = [np.array, np.asfortranarray, sparse.csr_matrix, sparse.csc_matrix, sparse.csr_array]
few = settings(max_examples=6)
seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)
# Their groups overlap. Where labels separate, the data leave the estimates undetermined.
sections = st.builds(
    partial(tissue, n_obs=400, fold_change=3, beta=1.6),
    n_domains=st.integers(2, 3),
    layout=st.sampled_from(["hex", "square", "scattered"]),
    rng=st.integers(0, 3),
)
models = st.fixed_dictionaries(
    {
        "k": st.sampled_from([1, 2, 6]),
        "multiclass": st.sampled_from(["ovr", "potts"]),
        "robustness": st.sampled_from([0, 0.5]),
    }
)
texts = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=6)


@few
@given(sections, models, seeds)
def test_the_order_of_cells_and_genes(adata, model, rng):
    shuffled = adata[rng.permutation(adata.n_obs), :][:, rng.permutation(adata.n_vars)].copy()
    SELECT.assert_same(SELECT(shuffled, **model), SELECT(adata, **model))


@few
@given(sections, models, st.lists(texts, min_size=4, max_size=4, unique=True), seeds)
def test_the_names_and_order_of_groups(adata, model, names, rng):
    new = dict(zip(adata.obs["domain"].cat.categories, names, strict=False))
    expected = {(new[key[0]], *key[1:]): value for key, value in SELECT(adata, **model).items()}
    order = [names[i] for i in rng.permutation(4)]
    adata.obs["domain"] = pd.Categorical([new[group] for group in adata.obs["domain"]], order)
    SELECT.assert_same(SELECT(adata, **model), expected)


@few
@given(sections, models, seeds)
def test_the_unit_sign_and_origin_of_each_gene(adata, model, rng):
    model = model | SIGNED  # markers are higher genes, and the test reads values as logarithms
    expected = SELECT(adata, **model)
    unit = pd.Series(rng.choice([-1, 1], 16) * 10 ** rng.uniform(-4, 4, 16), adata.var_names)
    adata.X = (adata.X.toarray() + rng.uniform(-1000, 1000, 16)) * unit.to_numpy()
    found = {key: v * unit[key[1]] if key[1:] else v for key, v in SELECT(adata, **model).items()}
    SELECT.assert_same(found, expected)


@few
@given(sections, models, st.sampled_from(STORAGE), st.sampled_from(["float32", "float64"]))
def test_storage(adata, model, storage, dtype):
    adata.layers["other"] = storage(adata.X.toarray().astype(dtype))
    SELECT.assert_same(SELECT(adata, layer="other", **model), SELECT(adata, **model))


@few
@given(sections, models, st.integers(1, 100), st.sampled_from([0, 1e7]))
def test_unlabelled_cells_on_another_slide(adata, model, count, distance):
    others = adata[:count].copy()
    others.X, others.obsm["spatial"] = others.X * 50, others.obsm["spatial"] + distance
    del others.obs["domain"]
    both = anndata.concat([others, adata], join="outer", label="slide", index_unique="-")
    SELECT.assert_same(SELECT(both, library_key="slide", **model), SELECT(adata, **model))


@st.composite
def small_objects(draw):
    """Few cells, few distinct values and few positions, so that ties and separation are common."""
    names, rng = draw(st.lists(texts, min_size=2, max_size=4, unique=True)), draw(seeds)
    codes = np.repeat(range(len(names)), [draw(st.integers(5, 20)) for _ in names])
    n, d = len(codes), draw(st.integers(1, 30))
    X = rng.poisson(draw(st.sampled_from([0.02, 1, 100])), (n, d)) * 0.5
    X[:, 0] += draw(st.sampled_from([0, 1, 1000])) * codes
    positions = rng.integers(draw(st.sampled_from([2, 1000])), size=(n, draw(st.integers(1, 3))))
    positions[:, 0] += draw(st.sampled_from([0, 10**4])) * codes
    obs = pd.DataFrame({"domain": pd.Categorical.from_codes(codes, names)}).rename(index=str)
    return anndata.AnnData(draw(st.sampled_from(STORAGE))(X), obs, obsm={"spatial": positions})


@settings(max_examples=25)
@given(small_objects(), models)
def test_any_small_object_gives_finite_results(adata, model):
    sp.tl.ising_select(adata, "domain", library_key=False, **model)
    sp.tl.ising_stability(adata, n_resamples=3)
    groups, genes = adata.uns["ising"]["groups"], sp.get.ising_genes(adata, selected_only=False)
    assert groups["converged"].all()
    assert np.isfinite(groups[["lambda", "beta", "beta_se"]]).all(axis=None)
    assert np.isfinite(genes.loc[genes["selected"], ["coef", "se"]]).all(axis=None)
    assert adata.obs["ising_prob"].between(0, 1).all()
    assert adata.var["ising_frequency"].between(0, 1).all()


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
@settings(max_examples=3)
@given(small_objects(), models)
def test_the_results_of_any_small_object_survive_saving(kind, adata, model):
    sp.tl.ising_select(adata, "domain", library_key=False, **model)
    genes = sp.get.ising_genes(adata, selected_only=False)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"saved.{kind}"
        getattr(adata, f"write_{kind}")(path)
        back = getattr(anndata, f"read_{kind}")(path)
    pd.testing.assert_frame_equal(sp.get.ising_genes(back, selected_only=False), genes)
