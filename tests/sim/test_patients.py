import numpy as np
import pytest

import spatialising as sp


def test_the_planted_effects_are_as_documented():
    adata = sp.sim.patients(4, 1500, 20, n_private=1, patient_sd=0)
    counts, obs = adata.to_df("counts"), adata.obs

    def fold(gene, inside, among=True):
        return counts[gene][inside & among].mean() / counts[gene][~inside & among].mean()

    first, treated = obs["domain"] == "domain_0", obs["condition"] == "treated"
    own = obs["patient"] == "patient_0"
    folds = [
        fold("marker_0", first),
        fold("responder_0", treated),
        fold("marker_0", treated, first),
    ]
    folds += [fold("private_0", first, own), fold("private_0", first, ~own)]
    np.testing.assert_allclose(folds, [3, 3, 1, 9, 1], rtol=0.12)


def test_patients_differ_by_their_sd():
    adata = sp.sim.patients(8, 300, 100, patient_sd=0.5)
    means = adata.to_df("counts").groupby(adata.obs["patient"], observed=True).mean()
    assert np.log(means.filter(like="background")).std().mean() == pytest.approx(0.53, abs=0.06)


def test_too_few_genes_are_refused():
    with pytest.raises(ValueError, match="too few for 16 planted"):
        sp.sim.patients(n_genes=10)
