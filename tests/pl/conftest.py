from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.text import Text

import spatialising as sp


@pytest.fixture(autouse=True)
def _close_figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def _three_domains():
    adata = sp.sim.tissue(600, 40, n_domains=3, n_markers=2, n_decoys=0, fold_change=6)
    sp.tl.ising_select(adata, "domain")
    sp.tl.recluster(adata)
    return adata


@pytest.fixture
def fitted(_three_domains):
    """A selection with its re-clustering, which a test may change."""
    return _three_domains.copy()


@pytest.fixture
def assert_legible(monkeypatch):
    """Draw a figure and check that no text overlaps other text, another panel or the edge."""

    def check(figure):
        boxes, draw = {}, Text.draw

        def record(text, renderer):
            draw(text, renderer)
            if text.get_visible() and text.get_text():
                boxes[text] = text.get_window_extent(renderer).padded(-0.5)

        with monkeypatch.context() as patch:
            patch.setattr(Text, "draw", record)
            figure.canvas.draw()
        assert boxes
        for text, box in boxes.items():
            assert all(figure.bbox.contains(*corner) for corner in box.corners()), text
        low, high = np.array([box.get_points() for box in boxes.values()]).swapaxes(0, 1)
        starts_before_end = (low[:, None] <= high).all(axis=2)
        overlaps = np.argwhere(np.triu(starts_before_end & starts_before_end.T, 1))
        assert not [(list(boxes)[i], list(boxes)[j]) for i, j in overlaps]
        for first, second in combinations([ax.get_tightbbox() for ax in figure.axes], 2):
            assert not first.overlaps(second)
        return [text.get_text() for text in boxes]

    return check
