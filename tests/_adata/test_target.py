import pytest
from anndata import ImplicitModificationWarning
from tools import snapshot

import spatialising as sp
from spatialising._adata import Target, params
from spatialising._adata import target as _target


def test_a_view_is_detached_and_its_parent_untouched(tool, adata):
    expected, before = tool(adata[20:, :12].copy()), snapshot(adata)
    view = adata[20:, :12]
    with pytest.warns(ImplicitModificationWarning, match="Received a view"):
        tool.assert_same(tool(view), expected)
    assert not view.is_view
    assert snapshot(adata) == before


def test_a_follow_up_on_a_view_leaves_the_parent_untouched(follow_up, adata):
    sp.tl.ising_select(adata, "domain")
    before, view = snapshot(adata), adata[::-1]
    with pytest.warns(ImplicitModificationWarning):
        follow_up.function(view, **follow_up.arguments)
    assert follow_up.outcome(view)
    assert snapshot(adata) == before


def test_copy_returns_a_changed_copy(tool, adata, clean):
    arguments = () if tool.is_follow_up else ("domain",)
    if tool.is_follow_up:
        sp.tl.ising_select(adata, "domain")
    before = snapshot(adata)
    copy = tool.function(adata, *arguments, copy=True, **tool.arguments)
    assert snapshot(adata) == before
    tool.assert_same(tool.outcome(copy), clean)
    assert tool.function(adata, *arguments, **tool.arguments) is None


def test_other_objects_are_refused(fitter, adata):
    with pytest.raises(TypeError, match="AnnData or a SpatialData, not a DataFrame"):
        fitter(adata.obs)
    with pytest.raises(ValueError, match="this is an AnnData"):
        fitter(adata, table_key="table")


def test_a_key_that_is_taken_or_cannot_be_saved_is_refused(fitter, refuses, adata):
    adata.uns["leiden"] = {"params": {}}
    refuses(adata, "did not write", key_added="leiden")
    refuses(adata, "squidpy's key", key_added="spatial")
    for key in ("L2/3", "", ".."):
        refuses(adata, "could not be saved", key_added=key)
    if fitter.name == "rank_genes_groups":  # as in scanpy, None means the default
        assert fitter(adata, key_added=None)
    else:
        refuses(adata, "could not be saved", key_added=None)


def test_a_function_replaces_only_its_own_result(fitter, refuses, adata):
    for other in {"ising_select", "ising_beta", "ising_panel", "recluster"} - {fitter.name}:
        adata.uns["taken"] = {"params": params(other)}
        refuses(adata, f"result of sp.tl.{other}", key_added="taken")
    del adata.uns["taken"]
    first = fitter(adata)
    fitter.assert_same(fitter(adata), first)


def test_a_selection_does_not_overwrite_what_it_reads(selected):
    selected.obs["mine_prob"] = selected.obs["domain"]
    selected.obsp["mine_connectivities"] = sp.model.knn_graph(selected.obsm["spatial"], 4)
    before = snapshot(selected)
    for labels_key, options in [
        ("mine_prob", {"key_added": "mine"}),
        ("domain", {"key_added": "mine", "connectivity_key": "mine"}),
        ("domain", {"covariates": "ising_prob"}),
    ]:
        with pytest.raises(ValueError, match="would overwrite"):
            sp.tl.ising_select(selected, labels_key, **options)
    assert snapshot(selected) == before
    sp.tl.ising_select(selected, "domain", connectivity_key="ising")


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_an_error_during_the_fit_leaves_the_earlier_result(selected, monkeypatch, error):
    adata, before = selected, snapshot(selected)

    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr("spatialising._matrix.Matrix.transpose_dot", fail)
    with pytest.raises(error):
        sp.tl.ising_select(adata, "domain", 6)
    assert snapshot(adata) == before


@pytest.mark.parametrize("failing", [0, 3, 5])
@pytest.mark.parametrize("is_first", [True, False])
def test_an_interrupt_while_writing_is_rolled_back(adata, selected, monkeypatch, failing, is_first):
    adata = adata if is_first else selected
    before, put, calls = snapshot(adata), _target._set, iter(range(100))

    def interrupted(*arguments):
        put(*arguments)
        if next(calls) == failing:
            raise KeyboardInterrupt

    monkeypatch.setattr(_target, "_set", interrupted)
    with pytest.raises(KeyboardInterrupt):
        sp.tl.ising_select(adata, "domain", 6)
    assert snapshot(adata) == before


def test_a_value_that_anndata_rejects_is_rolled_back(adata):
    before = snapshot(adata)
    with pytest.raises(ValueError, match="Length"):
        Target(adata).write(obs={"domain": [0] * 300}, var={"short": [1, 2]})
    assert snapshot(adata) == before


def test_label_repair_and_other_results_spare_each_others_columns(selected):
    other = sp.tl.ising_select(selected, "domain", key_added="ising_error", copy=True)
    clustered = sp.tl.recluster(selected, key_added="ising_denoised", copy=True)
    for taken in (other, clustered):
        with pytest.raises(ValueError, match="would overwrite the columns"):
            sp.tl.ising_denoise(taken)
    sp.tl.ising_denoise(selected)
    with pytest.raises(ValueError, match="belongs to the selection 'ising'"):
        sp.tl.ising_select(selected, "domain", key_added="ising_error")
