import numpy as np
import pytest

import spatialising as sp


def test_flip_changes_an_exact_share_at_fresh_positions_of_a_copy():
    y = np.ones((400, 50), dtype=np.int8)
    changed = sp.sim.flip(y, 0.2) != y
    assert (changed.sum(axis=1) == 10).all()
    np.testing.assert_allclose(changed.mean(axis=0), 0.2, atol=0.08)
    assert (y == 1).all()


def test_forcing_picks_positions_whatever_their_label():
    y = np.tile([1, -1], 5000)
    forced = sp.sim.force_positive(y, 0.4)
    assert (forced[y == 1] == 1).all()
    assert (forced[y == -1] == 1).mean() == pytest.approx(0.4, abs=0.02)


def test_scramble_spreads_evenly_over_the_other_labels():
    labels = np.repeat(["a", "b", "c"], 3000)
    scrambled = sp.sim.scramble(labels, 0.5)
    assert (scrambled != labels).sum() == 4500
    _, counts = np.unique(scrambled[labels == "a"], return_counts=True)
    np.testing.assert_allclose(counts, [1500, 750, 750], rtol=0.1)


@pytest.mark.parametrize("contaminate", [sp.sim.flip, sp.sim.force_positive, sp.sim.scramble])
@pytest.mark.parametrize("fraction", [-0.1, 1.5, np.nan])
def test_a_fraction_outside_the_unit_interval_is_refused(contaminate, fraction):
    with pytest.raises(ValueError, match=r"fraction .* \[0, 1\]"):
        contaminate([1, -1], fraction)


@pytest.mark.parametrize("labels", [[1, 1], [0, 1, np.nan], ["a", "b", None]])
def test_scramble_needs_two_labels_and_none_missing(labels):
    with pytest.raises(ValueError, match="two different"):
        sp.sim.scramble(labels, 0.5)


def test_nan_in_a_list_of_strings_is_not_a_label():
    with pytest.raises(ValueError, match="no missing"):
        sp.sim.scramble(["a", "b", np.nan], 0.5)
