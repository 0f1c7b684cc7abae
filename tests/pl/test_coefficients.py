import numpy as np
from matplotlib.colors import to_hex

import spatialising as sp


def test_draws_each_gene_with_its_interval_in_the_users_colour(fitted):
    fitted.uns["domain_colors"] = ["#111111", "#222222", "#333333"]
    ax = sp.pl.coefficients(fitted, "domain_1", show=False)
    genes = [label.get_text() for label in ax.get_yticklabels()]
    table = sp.get.ising_genes(fitted, "domain_1").set_index("gene")
    assert sorted(genes) == sorted(table.index)
    dots, _, (bars,) = ax.containers[0]
    ends = table.loc[genes, ["coef", "se"]].to_numpy() @ [[1, 1], [-1.96, 1.96]]
    np.testing.assert_allclose(np.array(bars.get_segments())[:, :, 0], ends, atol=1e-4)
    assert to_hex(dots.get_color()) == "#222222"


def test_says_when_genes_are_left_out(fitted):
    ax = sp.pl.coefficients(fitted, "domain_1", n_genes=1, show=False)
    genes = sp.get.ising_genes(fitted, "domain_1")["gene"]
    assert [label.get_text() for label in ax.get_yticklabels()] == [genes[0]]
    assert f"1 of {len(genes)} genes" in ax.get_xlabel()
