from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy.optimize import root
from scipy.special import expit
from tools import SELECT, SIGNED, snapshot, tissue

import spatialising as sp
from spatialising.tl import _ising_select

GROUPS = ["domain_0", "domain_1", "domain_2"]


def rows(adata, table="groups", index="group"):
    return adata.uns["ising"][table].set_index(index)


def signs(adata, group):
    return np.where(adata.obs["domain"] == group, 1, -1)


def refit(adata, group):
    """The root of the score equations for a group's selected genes and its neighbours' sum."""
    genes = rows(adata, "coefficients").loc[[group], "gene"]
    y = signs(adata, group)
    neighbours = adata.obsp["ising_connectivities"] @ y
    design = np.column_stack([np.ones(len(y)), adata[:, genes].X.toarray(), neighbours])
    found = root(lambda coef: (y - np.tanh(design @ coef)) @ design, np.zeros(design.shape[1]))
    assert found.success
    return found.x[1:], expit(2 * design @ found.x)


def test_it_writes_the_promised_fields_and_nothing_else(adata, selected):
    result = selected.uns["ising"]
    assert list(result["groups"]) == [
        *("group", "n_obs", "n_selected", "lambda", "beta", "beta_se", "beta_penalized"),
        *("at_bound", "converged", "note"),
    ]
    assert list(result["coefficients"]) == ["group", "gene", "coef", "se", "coef_penalized"]
    assert list(result["beta"]) == list(result["groups"]["beta"])
    assert dict(rows(selected)["n_obs"]) == dict(adata.obs["domain"].value_counts())
    assert dict(rows(selected)["n_selected"]) == dict(result["coefficients"].value_counts("group"))
    expected = {"labels_key": "domain", "k": 1, "max_beta": 0.75, "format_version": 1}
    assert {name: result["params"][name] for name in expected} == expected
    del selected.uns["ising"], selected.obs["ising_prob"], selected.obsp["ising_connectivities"]
    del selected.var["ising_selected"], selected.var["ising_group"], selected.var["ising_coef"]
    assert snapshot(selected) == snapshot(adata)


@pytest.mark.filterwarnings("ignore:The argument mask_var is deprecated")  # `mask` in scanpy 1.13
def test_var_names_the_group_where_each_gene_is_highest(adata):
    selected = sp.tl.ising_select(adata, "domain", copy=True, **SIGNED)
    table = selected.uns["ising"]["coefficients"]
    assert table["gene"].duplicated().any()
    for gene, row in selected.var.iterrows():
        own = table[table["gene"] == gene]
        assert row["ising_selected"] == (len(own) > 0)
        if len(own):
            best = own.loc[own["coef"].idxmax()]
            assert (row["ising_group"], row["ising_coef"]) == (best["group"], best["coef"])
        else:
            assert pd.isna(row["ising_group"])
            assert row["ising_coef"] == 0
    sc.pp.pca(selected, 2, mask_var="ising_selected")
    assert list(selected.varm["PCs"].any(axis=1)) == list(selected.var["ising_selected"])


def test_genes_are_listed_in_their_order_of_entry_whatever_their_unit(adata):
    adata.X = adata.X.toarray() * np.geomspace(0.1, 10, 16)
    sp.tl.ising_select(adata, "domain", **SIGNED)
    weight = ((adata.to_df() - adata.to_df().mean()) ** 4).mean() ** 0.25
    for group, genes in sp.get.markers(adata, only_positive=False).items():
        path = rows(adata, "path_coefficients").loc[group].query("gene in @genes")
        path = path.assign(size=path["coef"].abs() * path["gene"].map(weight))
        assert genes == list(path.sort_values(["lambda", "size"], ascending=False)["gene"].unique())
    leaders = rows(adata, "coefficients").groupby("group")["gene"].first().unique()
    assert list(adata.uns["ising"]["selected_genes"][: len(leaders)]) == list(leaders)


def test_markers_are_higher_in_their_group_and_have_passed_the_test():
    adata = sp.sim.tissue(3000, 150, n_decoys=100, fold_change=2.5)
    sp.tl.ising_select(adata, "domain", fdr=0.01)
    sp.tl.rank_genes_groups(adata, "domain")
    tested = sc.get.rank_genes_groups_df(adata, None).set_index(["group", "names"])
    genes = sp.get.ising_genes(adata, selected_only=False).set_index(["group", "gene"])
    np.testing.assert_allclose(genes["pvals_adj"], tested["pvals_adj"][genes.index], 1e-3)
    chosen = genes[genes["selected"]]
    assert (chosen[["coef", "logfoldchanges"]] > 0).all(axis=None)
    assert chosen["pvals_adj"].max() <= 0.01
    assert set(chosen.index.get_level_values("gene")) == {f"marker_{j}" for j in range(12)}
    assert genes.query("score > 1.01")["kept_out"].value_counts().to_dict().keys() == {True}


def test_the_price_of_a_gene_is_log_n_or_a_share_of_the_deviance(adata):
    values = {}
    for min_gain in (0, 1e-4, 0.2):
        sp.tl.ising_select(adata, "domain", groups="domain_0", min_gain=min_gain, lambdas=[9, 0.02])
        (null, values[min_gain]), (_, count) = rows(adata, "path")[
            ["criterion", "n_selected"]
        ].T.to_numpy()
    assert values[1e-4] == values[0]
    assert values[0.2] - values[0] == pytest.approx(count * (0.2 * null - np.log(300)))


def test_a_gene_that_passed_the_test_is_selected_at_any_price(adata):
    sp.tl.ising_select(adata, "domain", min_gain=1)
    assert rows(adata)["n_selected"].min() >= 1
    sp.tl.ising_select(adata, "domain", min_gain=1, drop_smooth=False)
    assert rows(adata)["n_selected"].max() == 0


def test_lists_do_not_grow_with_the_number_of_cells():
    counts = []
    for n in (1500, 15_000):
        rng = np.random.default_rng(0)
        adata = sp.sim.tissue(n, 60, n_domains=3, n_markers=0, beta=0)
        effects = 1.5 * 0.85 ** np.arange(60)
        adata.X = rng.normal(size=(n, 60)) + np.outer(adata.obs["domain"] == "domain_0", effects)
        for min_gain in (0.01, 0):
            sp.tl.ising_select(adata, "domain", groups="domain_0", min_gain=min_gain)
            counts.append(rows(adata)["n_selected"].item())
    assert counts[2] < 1.5 * counts[0] < counts[3]


def test_estimates_and_probabilities_are_those_of_a_logistic_refit(adata):
    sp.tl.ising_select(adata, "domain", max_beta=None)
    probability = pd.DataFrame(index=adata.obs_names)
    for group in GROUPS:
        coef, probability[group] = refit(adata, group)
        found = [*rows(adata, "coefficients").loc[[group], "coef"], rows(adata).loc[group, "beta"]]
        np.testing.assert_allclose(found, coef, rtol=0.02, atol=0.01)
    own = probability.to_numpy()[np.arange(300), adata.obs["domain"].cat.codes]
    np.testing.assert_allclose(adata.obs["ising_prob"], own / probability.sum(axis=1), atol=0.01)


@pytest.mark.parametrize("options", [{}, {"robustness": 0.5}, {"criterion": "ebic"}, {"k": 8}])
def test_the_papers_estimator_is_one_call_away(adata, options):
    sp.tl.ising_select(adata, "domain", **SIGNED, max_beta=None, **options)
    graph = sp.model.scale_graph(sp.model.knn_graph(adata.obsm["spatial"], options.get("k", 1)))
    assert (adata.obsp["ising_connectivities"] != graph).nnz == 0
    for group in GROUPS:
        settings = {name: options[name] for name in options.keys() - {"k"}}
        fit = sp.model.fit(adata.X, signs(adata, group), graph, **settings)
        found = rows(adata, "coefficients").loc[[group]].set_index("gene")["coef"]
        np.testing.assert_allclose(found.reindex(adata.var_names).fillna(0), fit.coef, atol=5e-3)


def test_the_bound_holds_during_selection_but_beta_is_an_estimate(adata):
    sp.tl.ising_select(adata, "domain", 6, max_beta=0.1)
    assert rows(adata)["at_bound"].all()
    assert list(rows(adata)["beta_penalized"]) == pytest.approx([0.1] * 3)
    assert list(rows(adata)["beta"]) == pytest.approx(
        [refit(adata, g)[0][-1] for g in GROUPS], 0.03
    )
    sp.tl.ising_select(adata, "domain", 6, max_beta=0)
    assert not rows(adata)["beta"].any()


@pytest.mark.parametrize("multiclass", ["ovr", "potts"])
def test_two_groups_are_one_fit_with_mirrored_signs(multiclass):
    adata = tissue(n_domains=2)
    found = SELECT(adata, multiclass=multiclass)
    first = {key[1]: coef for key, coef in found.items() if key[0] == "domain_0" and key[1:]}
    assert first["marker_1"] > 0 > first["marker_2"]
    assert first == {key[1]: -c for key, c in found.items() if key[0] == "domain_1" and key[1:]}
    assert found["domain_0",] == found["domain_1",]
    alone = SELECT(adata, groups="domain_1")
    SELECT.assert_same(alone, {key: found[key] for key in found if key[0] == "domain_1"})


@pytest.mark.parametrize("multiclass", ["ovr", "potts"])
def test_groups_chooses_what_is_reported_and_not_what_the_rest_is(adata, multiclass):
    whole = SELECT(adata, multiclass=multiclass)
    some = SELECT(adata, multiclass=multiclass, groups=["domain_2", "domain_0"])
    SELECT.assert_same(some, {key: whole[key] for key in whole if key[0] != "domain_1"})
    assert list(rows(adata).index) == ["domain_0", "domain_2"]
    assert adata.obs["ising_prob"].between(0, 1).all()
    assert set(adata.var["ising_group"].dropna()) == {"domain_0", "domain_2"}


def test_each_group_meets_the_reference_alone(adata):
    assert min(SELECT(adata, reference="domain_0").values()) > 0
    found = SELECT(adata, reference="domain_0", only_positive=False)
    assert list(rows(adata).index) == ["domain_1", "domain_2"]
    for group in GROUPS[1:]:
        pair = adata[adata.obs["domain"].isin(["domain_0", group])].copy()
        alone = {key: value for key, value in SELECT(pair).items() if key[0] == group}
        SELECT.assert_same({key: found[key] for key in found if key[0] == group}, alone)
        members = pair.obs_names[pair.obs["domain"] == group]
        np.testing.assert_allclose(
            *(a.obs["ising_prob"][members] for a in (adata, pair)), atol=5e-3
        )
    first, second = adata.obsp["ising_connectivities"].nonzero()
    codes = adata.obs["domain"].cat.codes.to_numpy()
    assert not (codes[first] * codes[second] == 2).any()


@pytest.mark.parametrize("robustness", [0, 0.5])
def test_potts_shares_one_coupling_and_penalty_and_finds_the_markers(adata, selected, robustness):
    sp.tl.ising_select(adata, "domain", multiclass="potts", robustness=robustness)
    assert rows(adata)["beta"].nunique() == rows(adata)["lambda"].nunique() == 1
    assert rows(adata)["converged"].all()
    assert snapshot(adata.uns["ising"]).keys() == snapshot(selected.uns["ising"]).keys()
    markers = sp.get.markers(adata)
    assert [adata.var.loc[markers[group][0], "marker_of"] for group in GROUPS] == GROUPS


def test_potts_probabilities_single_out_wrong_labels():
    adata = sp.sim.tissue(600, 20, n_domains=3, label_noise=0.05)
    sp.tl.ising_select(adata, "domain", 6, multiclass="potts")
    is_wrong = adata.obs["domain"] != adata.obs["true_domain"]
    assert adata.obs["ising_prob"][is_wrong].median() < 0.2
    assert adata.obs["ising_prob"][~is_wrong].median() > 0.8


@pytest.mark.parametrize("multiclass", ["ovr", "potts"])
def test_a_covariate_keeps_out_a_gene_that_only_tells_slides_apart(multiclass):
    adata = tissue(n_slides=2, layout="scattered")
    on_first = (adata.obs["slide"] == "slide_0").to_numpy()
    is_kept = (on_first == (adata.obs["domain"] == "domain_0")) | (np.arange(600) % 4 == 0)
    noise = np.random.default_rng(0).normal(size=(600, 16))
    adata.X = noise + np.outer(on_first, np.arange(16) == 15) * 4
    adata.obsm["spatial"] = noise[:, :2] * noise[:, 2:4]  # or the neighbours would tell the slide
    options = {"library_key": "slide", "mask_obs": is_kept, "multiclass": multiclass}
    batch_gene = ("domain_0", adata.var_names[15])
    # A plain lasso, since the test never compares slides.
    assert batch_gene in SELECT(adata, max_beta=0, **SIGNED, **options)
    assert batch_gene not in SELECT(adata, max_beta=0, covariates="slide", **SIGNED, **options)
    assert batch_gene not in SELECT(adata, **options)


@pytest.mark.parametrize("multiclass", ["ovr", "potts"])
def test_max_genes_caps_every_group(adata, selected, multiclass):
    sp.tl.ising_select(adata, "domain", max_genes=1, multiclass=multiclass)
    assert 0 < rows(adata)["n_selected"].max() <= 1 < rows(selected)["n_selected"].max()


def test_one_lambda_is_used_and_a_grid_is_chosen_from(adata):
    grid, scores = [0.02, 0.2, 0.002], []
    for lambda_ in grid:
        sp.tl.ising_select(adata, "domain", lambdas=lambda_)
        assert list(rows(adata)["lambda"]) == [lambda_] * 3
        scores.append(rows(adata, "path")["criterion"])
    sp.tl.ising_select(adata, "domain", lambdas=pd.Series(grid))
    assert list(rows(adata, "path")["lambda"]) == sorted(grid, reverse=True) * 3
    assert list(rows(adata)["lambda"]) == list(np.take(grid, np.argmin(scores, axis=0)))


def test_the_number_of_threads_changes_nothing(adata):
    assert SELECT(adata, n_jobs=1) == SELECT(adata, n_jobs=3)


@pytest.mark.parametrize(
    ("options", "said", "unsaid"),
    [
        ({}, "at an FDR of 0.05. The nearest is", "max_beta"),
        (SIGNED | {"max_beta": 0.1}, "A lower max_beta", "lambdas"),
        (SIGNED | {"max_beta": 0}, "none adds enough", "max_beta"),
        (SIGNED | {"lambdas": [5, 10]}, "lambdas are too large", "adds enough"),
        (SIGNED | {"lambdas": [1e-4, 10]}, "none adds enough", "too large"),
        (SIGNED | {"lambdas": [1e-4, 10], "max_genes": 1}, "max_genes=1", "adds enough"),
    ],
)
def test_a_group_without_genes_says_why_and_has_candidates(
    adata, scanpy_log, options, said, unsaid
):
    # Noise that is orthogonal, but for a trace, to the labels.
    noise, y = np.random.default_rng(0).normal(size=(300, 16)), signs(adata, "domain_0")
    adata.X = noise - 0.9 * np.outer(y - y.mean(), (y - y.mean()) @ noise / (300 * y.var()))
    sp.tl.ising_select(adata, "domain", groups="domain_0", **options)
    note = rows(adata)["note"]
    assert len(adata.uns["ising"]["selected_genes"]) == 0
    assert note.str.contains(said).item()
    assert unsaid not in note.item()
    assert note.item() in scanpy_log()
    runners_up = sp.get.ising_genes(adata, selected_only=False)
    assert len(runners_up) == 16 if options else (runners_up["score"] > 0).all()
    assert runners_up["kept_out"].mean() == (not options)


def test_a_fit_that_did_not_converge_is_marked_wherever_it_is_shown(adata, scanpy_log, monkeypatch):
    fit_groups = _ising_select.fit_groups

    def second_fails(*arguments):
        first, second, third = fit_groups(*arguments)
        return [first, replace(second, converged=False, note="It did not converge."), third]

    monkeypatch.setattr(_ising_select, "fit_groups", second_fails)
    sp.tl.ising_select(adata, "domain")
    assert list(rows(adata)["converged"]) == [True, False, True]
    assert "group 'domain_1': It did not converge" in scanpy_log()
    sp.get.markers(adata)
    assert "The fit of 'domain_1' did not converge" in scanpy_log()


@pytest.mark.parametrize(
    "options",
    [
        {"robustness": 1.5},
        {"criterion": "aic"},
        {"lambdas": [0.1, -1]},
        {"max_beta": -1},
        {"max_genes": 0},
        {"drop_smooth": "no"},
        {"only_positive": "yes"},
        {"min_gain": -1},
        {"fdr": 0},
        {"n_jobs": 0},
        {"multiclass": "softmax"},
        {"multiclass": "potts", "reference": "domain_0"},
    ],
    ids=str,
)
def test_bad_options_are_refused_by_name(adata, options):
    before = snapshot(adata)
    with pytest.raises(ValueError, match=list(options)[-1]):
        sp.tl.ising_select(adata, "domain", **options)
    assert snapshot(adata) == before
