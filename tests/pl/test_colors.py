import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

import spatialising as sp
from spatialising.pl._colors import default_colors

GROUPS = ["domain_0", "domain_1", "domain_2"]
RGB = ["#ff0000", "#00ff00", "#0000ff"]
KEYED = dict(zip(GROUPS[::-1], RGB[::-1], strict=True))


def legend_colors(adata):
    legend = sp.pl.spatial(adata, "domain", show=False).get_legend()
    return [to_hex(handle.get_color()) for handle in legend.legend_handles]


@pytest.mark.parametrize(
    "stored",
    [
        ["red", "lime", "#0000FFFF"],
        np.array(RGB, dtype=object),
        np.eye(3),
        pd.Series(RGB),
        KEYED | {"another": "black"},
        pd.Series(KEYED),
        {name: np.array([color]) for name, color in KEYED.items()},
    ],
)
def test_the_users_colours_in_any_container(stored, fitted):
    fitted.uns["domain_colors"] = stored
    assert legend_colors(fitted) == RGB


@pytest.mark.parametrize("unknown", ["grey80", "firebrick3", "", np.nan, None])
def test_an_unknown_colour_is_named_and_replaced_by_an_unused_one(unknown, fitted, scanpy_log):
    first, second, third = default_colors(3)
    fitted.uns["domain_colors"] = [unknown, first, second]
    assert legend_colors(fitted) == [third, first, second]
    assert f"colours '{unknown}' in adata.uns['domain_colors']" in scanpy_log()
    for plot in sp.pl.coefficients, sp.pl.path, sp.pl.recluster:
        assert plot(fitted, show=False)


@pytest.mark.parametrize("stored", ["red", ["red"], {}, None])
def test_too_few_colours_give_the_defaults(stored, fitted):
    fitted.uns["domain_colors"] = stored
    assert legend_colors(fitted) == default_colors(3)


@pytest.mark.parametrize("n", [10, 11, 200])
def test_default_colours_differ(n):
    assert len(set(default_colors(n))) == n
    assert default_colors(n)[:7] == default_colors(7)  # or a spare colour could be one in use
