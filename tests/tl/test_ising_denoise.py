import anndata as ad
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from tools import snapshot

import spatialising as sp


def repaired(adata, labels_key="domain", **options):
    sp.tl.ising_select(adata, labels_key, **options)
    sp.tl.ising_denoise(adata)
    return adata.uns["ising"]["denoise"]


def wrong(adata, key="ising_denoised"):
    return (adata.obs[key].astype(str) != adata.obs["true_domain"].astype(str)).to_numpy()


@pytest.fixture
def section():
    return sp.sim.tissue(900, 30, n_domains=3, beta=5, label_noise=0.1)


@pytest.fixture
def simulated():
    data = sp.sim.design(sp.sim.lattice((60, 60)), 30, 5, beta=0.8)
    adata = data.to_anndata()
    adata.obs["flipped"] = sp.sim.flip(data.y, 0.1)
    return data, adata


def test_corrects_the_estimates_and_finds_the_rate(simulated):
    data, adata = simulated

    def error(result):
        coef = result["coefficients"].pivot_table("coef", "gene", "group", observed=True)
        np.testing.assert_allclose(coef["-1"], -coef["1"])
        return data.score(coef["1"].reindex(adata.var_names, fill_value=0), np.mean(result["beta"]))

    options = {"connectivity_key": "connectivities"}
    sp.tl.ising_select(adata, "flipped", robustness=0.5, key_added="robust", **options)
    summary = repaired(adata, "flipped", **options)
    assert error(summary).l2 < error(adata.uns["robust"]).l2 / 2
    assert summary["flip_rate"] == pytest.approx(0.1, abs=0.02)
    assert summary["beta"] == pytest.approx(0.8, abs=0.15)


def test_the_doubts_are_calibrated():
    runs = []
    for seed in range(4):  # one has only 70 cells in the middle bin
        data = sp.sim.design(sp.sim.lattice((60, 60)), 30, 5, beta=0.8, rng=seed)
        adata = data.to_anndata()
        adata.obs["flipped"] = flipped = sp.sim.flip(data.y, 0.1, rng=seed)
        repaired(adata, "flipped", connectivity_key="connectivities")
        runs.append(
            pd.DataFrame({"said": adata.obs["ising_error_prob"], "seen": flipped != data.y})
        )
    cells = pd.concat(runs, ignore_index=True)
    calibration = cells.groupby(cells["said"] // 0.34).mean()
    np.testing.assert_allclose(calibration["said"], calibration["seen"], atol=0.1)


def test_leaves_clean_labels_alone(simulated):
    summary = repaired(simulated[1], "label", connectivity_key="connectivities")
    assert summary["n_changed"] < 0.005 * 3600
    assert summary["flip_rate"] < 0.01


@pytest.mark.parametrize("offset", [0, -3])
def test_weak_markers_in_log_counts_are_not_taken_for_noise(offset):
    adata = sp.sim.tissue(2500, 60, beta=0, fold_change=2, rng=16)
    adata.X = adata.X.toarray() + offset
    assert repaired(adata)["n_changed"] < 0.001 * 2500


def test_jitter_does_not_turn_clean_labels_into_noisy_ones():
    adata = sp.sim.tissue(3000, 60, n_domains=6, beta=0.5, fold_change=1.5)
    adata.X = adata.X.toarray() + np.random.default_rng(0).normal(0, 1e-6, adata.shape)
    assert repaired(adata)["flip_rate"] < 0.005


def classified(**options):
    adata = sp.sim.tissue(1500, 40, **options)
    model = LogisticRegression().fit(adata.X, adata.obs["domain"], sample_weight=0.1)
    adata.obs["domain"] = model.predict(adata.X)
    return adata


@pytest.mark.parametrize("n_domains", [2, 4])
def test_repairs_domains_that_a_classifier_called_from_the_same_genes(n_domains):
    adata = classified(n_domains=n_domains, beta=5, fold_change=2)
    summary, before = repaired(adata), wrong(adata, "domain").mean()
    assert wrong(adata).mean() < before / 3
    assert summary["flip_rate"] == pytest.approx(before, abs=0.03)
    assert "cell by cell" in summary["note"]


def test_does_not_vouch_for_intermixed_types_that_a_classifier_called():
    summary = repaired(classified(beta=0, fold_change=2))
    assert summary["n_changed"] < 15
    assert "does not show the labels to be right" in summary["note"]


def test_cell_types_that_favour_regions_are_not_smoothed_away():
    adata, rng = sp.sim.tissue(1500, 30, beta=5, n_markers=0), np.random.default_rng(0)
    types = np.where(
        rng.random(1500) < 0.4, rng.integers(4, size=1500), adata.obs["domain"].cat.codes
    )
    adata.X = np.log1p(rng.poisson(np.where(np.arange(30) // 3 == types[:, None], 4, 1)))
    adata.obs["domain"] = types
    assert repaired(adata)["n_changed"] < 15


def test_the_note_owns_up_to_a_lone_repair():
    adata = sp.sim.tissue(900, 30, n_domains=3, beta=0, fold_change=8)
    adata.obs["domain"] = sp.sim.scramble(adata.obs["domain"], 1 / 900)
    summary = repaired(adata)
    assert (summary["n_changed"], wrong(adata).sum()) == (1, 0)
    assert "the few that were changed" in summary["note"]


def test_beats_a_vote_on_thin_layers():
    adata = sp.sim.tissue(1500, 12, n_markers=0)
    position = adata.obsm["spatial"]
    truth = (position[:, 1] // 259).astype(int) % 5  # three rows each, and one at the rim
    adata.obs["true_domain"], adata.obs["domain"] = truth, sp.sim.scramble(truth, 0.1)
    own = np.eye(5)[adata.obs["domain"]]
    vote = (sp.model.knn_graph(position, 6) @ own + 1.5 * own).argmax(axis=1)
    repaired(adata)
    assert wrong(adata).sum() < 0.75 * (vote != truth).sum()


@pytest.mark.parametrize("multiclass", ["ovr", "potts"])
def test_genes_repair_cell_types_that_are_intermixed(multiclass):
    adata = sp.sim.tissue(1500, 40, beta=0, fold_change=6, label_noise=0.1, layout="scattered")
    summary = repaired(adata, multiclass=multiclass)
    assert wrong(adata).sum() < wrong(adata, "domain").sum() / 2
    assert abs(summary["beta"]) < 0.5
    strongest = summary["coefficients"].nlargest(8, "coef")
    assert list(adata.var["marker_of"][strongest["gene"]]) == list(strongest["group"])


def test_a_covariate_can_be_all_the_evidence():
    adata = sp.sim.tissue(1000, 10, n_domains=2, n_markers=0, beta=0, label_noise=0.1)
    noise = np.random.default_rng(0).normal(0, 0.2, 1000)
    adata.obs["stain"] = adata.obs["true_domain"].cat.codes + noise
    repaired(adata, covariates="stain")
    assert wrong(adata).mean() < 0.02


def test_labels_that_nothing_predicts_are_kept_with_a_note(section):
    section.obs["domain"] = np.random.default_rng(0).choice(["a", "b", "c"], 900, p=[0.7, 0.2, 0.1])
    summary = repaired(section)
    assert summary["n_changed"] == 0
    assert "No evidence" in summary["note"]


def test_a_rare_scattered_type_without_markers_is_not_taken_for_noise():
    adata = sp.sim.tissue(1500, 30, n_domains=3, beta=5)
    rare = np.random.default_rng(0).random(1500) < 0.03
    adata.obs["domain"] = np.where(rare, "rare", adata.obs["domain"])
    repaired(adata)
    assert (adata.obs["ising_denoised"][rare] == "rare").mean() > 0.9


def test_cells_that_were_not_fitted_keep_their_labels(section):
    labels = section.obs["domain"].cat.add_categories("tiny")
    labels.iloc[:3], labels.iloc[3:6] = "tiny", np.nan
    section.obs["domain"], section.obs["fit"] = labels.copy(), np.arange(900) < 800
    summary = repaired(section, mask_obs="fit")
    left_out = np.r_[:6, 800:900]
    pd.testing.assert_series_equal(section.obs["domain"], labels)
    found = section.obs["ising_denoised"]
    assert list(found.cat.categories) == list(labels.cat.categories)
    assert list(found.cat.codes.iloc[left_out]) == list(labels.cat.codes.iloc[left_out])
    np.testing.assert_array_equal(np.flatnonzero(section.obs["ising_error_prob"].isna()), left_out)
    assert summary["n_changed"] == (found.cat.codes != labels.cat.codes).sum() > 50


@pytest.mark.parametrize(
    "options", [{"groups": "domain_1"}, {"reference": "domain_0"}, {"lambdas": 10.0}], ids=str
)
def test_follows_a_partial_or_an_empty_selection(section, options):
    summary = repaired(section, **options)
    assert wrong(section).mean() < 0.03
    assert list(summary["coefficients"]["gene"]) == list(
        section.uns["ising"]["coefficients"]["gene"]
    )


def test_a_scattered_group_survives_a_selection_that_did_not_test_it():
    adata = sp.sim.tissue(900, 12, n_domains=3, n_markers=1, beta=5)
    rng = np.random.default_rng(0)
    rare = rng.random(900) < 0.03
    adata.X = np.column_stack([adata.X.toarray()[:, :-1], rng.normal(5 * rare)])
    adata.obs["domain"] = sp.sim.scramble(np.where(rare, "rare", adata.obs["domain"]), 0.1)
    summary = repaired(adata, groups="domain_1")
    assert (adata.obs["ising_denoised"][rare] == "rare").mean() > 0.8
    assert set(summary["coefficients"]["group"]) == {"domain_1"}


def test_the_seed_decides_and_the_order_of_rows_does_not(section):
    shuffled = section[np.random.default_rng(0).permutation(900)].copy()
    repaired(section), repaired(shuffled)
    doubt = section.obs["ising_error_prob"]
    np.testing.assert_allclose(shuffled.obs["ising_error_prob"][doubt.index], doubt, atol=1e-6)
    other = sp.tl.ising_denoise(section, rng=1, copy=True)
    assert not np.allclose(other.obs["ising_error_prob"], doubt)
    assert (other.obs["ising_denoised"] != section.obs["ising_denoised"]).mean() < 0.01


def test_survives_saving(section, tmp_path):
    summary = repaired(section)
    section.write_h5ad(tmp_path / "saved.h5ad")
    saved = ad.read_h5ad(tmp_path / "saved.h5ad").uns["ising"]["denoise"]
    assert (saved["flip_rate"], saved["beta"]) == (summary["flip_rate"], summary["beta"])
    np.testing.assert_array_equal(saved["coefficients"]["coef"], summary["coefficients"]["coef"])


def test_will_not_overwrite_the_labels_that_it_reads(section):
    repaired(section)
    sp.tl.ising_select(section, "ising_denoised")
    before = snapshot(section)
    with pytest.raises(ValueError, match="another key_added"):
        sp.tl.ising_denoise(section)
    assert snapshot(section) == before


def two_groups(is_second, fraction):
    """Without markers, so that all rests on the neighbours."""
    adata = sp.sim.tissue(1500, 12, n_markers=0)
    truth = is_second(np.rint(adata.obsm["spatial"][:, 1] / 86.6)).astype(int)
    adata.obs["true_domain"], adata.obs["domain"] = truth, sp.sim.scramble(truth, fraction)
    repaired(adata)
    return wrong(adata).sum()


@pytest.mark.parametrize("n_rows", [2, 3, 4])
@pytest.mark.parametrize("fraction", [0, 0.1])
def test_thin_stripes_are_not_worn_away(n_rows, fraction):
    assert two_groups(lambda row: row // n_rows % 2, fraction) <= fraction * 1500


def test_two_broad_domains_are_not_taken_for_a_weak_coupling():
    assert two_groups(lambda row: row < 20, 0.03) < 10
