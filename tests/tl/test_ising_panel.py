import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import sparse
from tools import snapshot

import spatialising as sp


def panel(adata, n_genes, **options):
    sp.tl.ising_panel(adata, "domain", n_genes, **options)
    return list(adata.uns["ising_panel"]["selected_genes"])


def with_genes(adata, **columns):
    X = np.column_stack([adata.X.toarray(), *columns.values()]).astype(np.float32)
    var = pd.DataFrame(index=[*adata.var_names, *columns])
    return anndata.AnnData(X, adata.obs, var, obsm=dict(adata.obsm))


def test_one_marker_for_each_domain_and_the_record_says_so():
    adata = sp.sim.tissue(1500, 200, n_domains=5, fold_change=8)
    genes, result = panel(adata, 5), adata.uns["ising_panel"]
    marked = adata.var.loc[genes, "marker_of"]
    assert set(marked) == set(adata.obs["domain"])
    assert set(adata.var_names[adata.var["ising_panel_selected"]]) == set(genes)
    served = result["served"].set_index(["gene", "group"])
    assert (served.loc[list(marked.items()), "effect"] > 1).all()
    table = result["genes"]
    assert table["group"].tolist()[:3] == marked.tolist()[:3]
    np.testing.assert_allclose(np.diff(table["score"]), table["gain"][1:], atol=1e-9)
    assert result["groups"]["score"].mean() == pytest.approx(table["score"].iloc[-1])


def test_the_graph_keeps_out_decoys_that_shuffled_positions_let_in():
    adata = sp.sim.tissue(3000, 300, n_domains=7, n_decoys=100, fold_change=2.5)
    n_decoys = [sum(gene.startswith("decoy") for gene in panel(adata, 10))]
    adata.obsm["spatial"] = np.random.default_rng(0).permutation(adata.obsm["spatial"])
    n_decoys.append(sum(gene.startswith("decoy") for gene in panel(adata, 10)))
    assert n_decoys[0] <= 2 < 5 <= n_decoys[1]


def test_a_reference_without_coordinates_gets_a_marker_for_each_type(scanpy_log):
    adata = sp.sim.tissue(1000, 100, n_domains=4, n_decoys=0, fold_change=8)
    del adata.obsm["spatial"]
    sc.settings.verbosity = "info"  # which the fixture restores
    assert set(adata.var.loc[panel(adata, 4), "marker_of"]) == set(adata.obs["domain"])
    assert "no coordinates" in scanpy_log()
    with pytest.raises(KeyError, match="spatail"):
        panel(adata, 4, spatial_key="spatail")


def test_any_first_part_is_the_panel_of_that_size_and_extends_to_the_same(adata):
    whole = panel(adata, adata.n_vars)
    assert sorted(whole) == sorted(adata.var_names)
    assert panel(adata, 4) == whole[:4]
    assert panel(adata, 9, keep_genes=whole[:4]) == whole[:9]


def test_kept_genes_come_first_whatever_the_mask_and_are_not_repeated_in_kind(adata):
    first = panel(adata, 1)[0]
    adata = with_genes(adata, twin=adata[:, first].X.toarray(), flat=np.ones(adata.n_obs))
    mask = ~adata.var_names.isin(["twin", "marker_5"])
    genes = panel(adata, 12, keep_genes=["flat", "twin", "flat"], mask_var=mask)
    assert genes[:2] == ["flat", "twin"]
    assert not {first, "marker_5"} & set(genes)
    table = adata.uns["ising_panel"]["genes"]
    assert table["kept"].tolist() == [True] * 2 + [False] * 10
    assert table["gain"][0] == 0


def test_only_positive_passes_over_a_gene_that_marks_by_absence(adata, scanpy_log):
    rng, group = np.random.default_rng(0), adata.obs["domain"].cat.codes == 0
    adata = with_genes(adata, absent=rng.normal(5 * ~group))
    assert "absent" in panel(adata, 3)
    assert "absent" not in panel(adata, 6, only_positive=True)
    assert (adata.uns["ising_panel"]["served"]["effect"] > 0).all()
    assert not scanpy_log()
    assert len(set(panel(adata, adata.n_vars, only_positive=True))) == adata.n_vars
    assert "Too few genes mark a group by being high" in scanpy_log()


def test_only_positive_for_one_of_two_groups_means_high_in_that_one():
    adata = sp.sim.tissue(400, 30, n_domains=2)
    for group in adata.obs["domain"].cat.categories:
        genes = panel(adata, 3, groups=group, only_positive=True)
        assert set(adata.var.loc[genes, "marker_of"]) == {group}


def test_no_gene_is_chosen_for_what_a_covariate_tells(adata):
    first = panel(adata, 1)[0]
    adata.obs["stain"] = adata[:, first].X.toarray().ravel()
    assert first not in panel(adata, 10, covariates="stain")


def test_a_group_too_small_is_noted(adata):
    adata.obs["domain"] = ["lone", *adata.obs["domain"][1:]]
    panel(adata, 3)
    groups = adata.uns["ising_panel"]["groups"].set_index("group")
    assert groups.index[groups["note"] != ""].tolist() == ["lone"]
    assert groups.index[groups["score"].isna()].tolist() == ["lone"]


def test_order_scale_and_storage_do_not_matter_when_cells_and_genes_are_thinned(tmp_path):
    adata = sp.sim.tissue(9000, 540, n_domains=2, fold_change=1.5)
    expected, rng = panel(adata, 8), np.random.default_rng(0)
    adata.write_h5ad(tmp_path / "a.h5ad")
    backed = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    assert panel(backed, 8) == expected
    backed.file.close()
    other = adata[rng.permutation(adata.n_obs), rng.permutation(adata.n_vars)].copy()
    other.X = other.X.toarray()
    sc.pp.scale(other)
    assert panel(other, 8) == expected


def test_groups_that_never_touch_and_isolated_cells(adata):
    codes = adata.obs["domain"].cat.codes.to_numpy()
    within = (codes[:, None] == codes) & (np.arange(adata.n_obs) % 2 == 0)
    adata.obsp["within"] = sparse.csr_matrix(within & within.T, dtype=float)
    assert all(gene.startswith("marker") for gene in panel(adata, 3, connectivity_key="within"))
    assert np.isfinite(adata.uns["ising_panel"]["genes"]["score"]).all()


@pytest.mark.parametrize(
    ("n_genes", "options", "message"),
    [
        (0, {}, "n_genes"),
        (2.5, {}, "n_genes"),
        (17, {}, "only 16 genes"),
        (3, {"mask_var": np.arange(16) < 2}, "only 2 genes"),
        (1, {"keep_genes": ["marker_0", "marker_1"]}, "pass n_genes=3"),
        (3, {"keep_genes": ["Marker_0"]}, "marker_0"),
        (3, {"keep_genes": [0, 1]}, "must hold gene names"),
        (3, {"keep_genes": {"a": ["marker_0"]}}, "not a dict"),
    ],
)
def test_bad_options_are_refused_and_nothing_changes(adata, n_genes, options, message):
    before = snapshot(adata)
    with pytest.raises((ValueError, KeyError, TypeError), match=message):
        panel(adata, n_genes, **options)
    assert snapshot(adata) == before


@pytest.mark.parametrize("labels", ["cell_type", "layer"])
def test_starmap_panel_beats_wilcoxon_on_held_out_sections(real_data, labels):
    adata = anndata.read_h5ad(real_data / "starmap_mpfc_3sections.h5ad")
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)

    def ours(train):
        sp.tl.ising_panel(adata, labels, 20, mask_obs=train, library_key="section")
        return adata.uns["ising_panel"]["selected_genes"]

    def wilcoxon(train):
        sc.tl.rank_genes_groups(part := adata[train].copy(), labels, method="wilcoxon")
        return np.ravel(part.uns["rank_genes_groups"]["names"].tolist())

    lists = {"ours": ours, "wilcoxon": wilcoxon}
    sp.tl.score_panel(adata, labels, lists, sizes=20, library_key="section")
    scores = adata.uns["panel_score"]["scores"]["macro_f1"]
    assert scores[0] > scores[1] + 0.02
