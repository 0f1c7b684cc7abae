import numpy as np
import pandas as pd
import pytest
import scanpy as sc

import spatialising as sp
from spatialising._adata import is_control, read_expression

CONTROLS = """
    NegControlProbe_00002 NegControlCodeword_0500 NegControlProbe-00002 BLANK_0006 antisense_PROKR2
    UnassignedCodeword_0003 DeprecatedCodeword_0321 Intergenic_Region_1000 Intergenic-Region-10
    NegPrb8 Negative10 Negative.1 SystemControl12 FalseCode3 Blank-37 Blank.1 blank_2 Blank01
    NegProbe-WTX
"""
GENES = "NEGR1 Negr1 NEG1 blanks BLNK BANK1 CTRL Ctrl SYS1 FAL1 UNC5A HOXA-AS2 ERCC1 CD3- 7"


def test_controls_are_told_from_genes_by_name():
    assert is_control(pd.DataFrame(index=CONTROLS.split())).all()
    assert not is_control(pd.DataFrame(index=GENES.split())).any()


@pytest.mark.parametrize("dtype", [object, "category", "string"])
def test_controls_are_told_by_their_type_and_proteins_never_are(dtype):
    features = [
        ("a", "Negative Control Probe", True),
        ("b", "Negative Control Codeword", True),
        ("c", "Blank Codeword", True),
        ("d", "Unassigned Codeword", True),
        ("e", "Deprecated Codeword", True),
        ("f", "Genomic Control", True),
        ("NegPrb1", "Gene Expression", True),
        ("g", "Gene Expression", False),
        ("h", None, False),
        ("IgG1_control", "Antibody Capture", False),
        ("Blank1", "Protein Expression", False),
    ]
    names, types, expected = zip(*features, strict=True)
    var = pd.DataFrame({"feature_types": pd.array(types, dtype=dtype)}, index=names)
    assert tuple(is_control(var)) == expected


@pytest.mark.needs("mask_var")
def test_controls_are_left_out_as_a_mask_would(tool, adata):
    expected = tool(adata.copy(), mask_var=adata.var_names != "marker_0")
    adata.var_names = adata.var_names.str.replace("marker_0", "NegPrb1")
    tool.assert_same(tool(adata), expected)


@pytest.mark.parametrize("use_raw", [False, True])
def test_controls_are_counted_and_a_mask_brings_them_back(adata, scanpy_log, use_raw):
    adata.var_names = adata.var_names.str.replace("marker_0", "Blank-1").str.replace(
        "marker_1", "Blank-2"
    )
    adata.raw = adata.copy()
    sc.settings.verbosity = "info"
    sp.tl.ising_select(adata, "domain", use_raw=use_raw)
    assert "leaving out 2 control probes" in scanpy_log()
    assert not adata.var.loc[["Blank-1", "Blank-2"], "ising_selected"].any()
    sp.tl.ising_select(adata, "domain", use_raw=use_raw, mask_var=np.ones(adata.n_vars, bool))
    assert adata.var.loc[["Blank-1", "Blank-2"], "ising_selected"].any()


def test_nothing_but_controls_is_refused(adata):
    adata.var["feature_types"] = "Blank Codeword"
    with pytest.raises(ValueError, match="only control probes"):
        read_expression(adata, np.arange(adata.n_obs))
