import numpy as np
import pytest
from matplotlib.colors import to_hex

import spatialising as sp


@pytest.fixture(scope="module")
def study():
    adata = sp.sim.patients(4, 200, 30)
    adata.uns["patient_colors"] = ["#000000", "#ff0000", "#00ff00", "#0000ff"]
    return adata


def test_the_patient_who_drives_a_gene_stands_alone(study, assert_legible):
    axes = sp.pl.by_sample(
        study, "domain", ["marker_0", "private_1"], sample_key="patient", show=False
    )
    dots = axes[0].collections[-1]
    effects, rows = dots.get_offsets().T
    assert to_hex(dots.get_facecolors()[effects.argmax()]) == "#ff0000"
    assert round(rows[effects.argmax()]) == 1
    assert [bar.get_width() > 1 for bar in axes[0].patches] == [True, False]
    assert {"patient_3", "private_1", "domain_2"} <= set(assert_legible(axes[0].figure))


def test_a_condition_shows_both_sides(study, assert_legible):
    ax = sp.pl.by_sample(
        study, "condition", "responder_0", sample_key="patient", reference="control", show=False
    )
    rings, dots = (np.ma.compress_rows(each.get_offsets())[:, 0] for each in ax.collections)
    assert (len(rings), len(dots)) == (2, 2)
    assert rings.max() < dots.min()
    assert "treated vs control" in assert_legible(ax.figure)
