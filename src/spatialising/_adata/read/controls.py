"""The features that an instrument measures to gauge its own noise, which are no genes."""

import re
from typing import Any

import numpy as np

from spatialising._adata.frames import axis_names, read_column

# R and Seurat turn a separator into "." or "-". A word that could begin a gene's name must be
# followed by a number: NEGR1 and the fly's "blanks" are genes.
_CONTROL_NAME = re.compile(
    r"neg(ative)?[\W_]?(control|probe|prb)"  # Xenium, CosMx, GeoMx
    r"|(unassigned|deprecated)[\W_]?codeword|intergenic[\W_]region|antisense[\W_]"  # Xenium
    r"|(negative|system[\W_]?control|false[\W_]?code)[\W_]?\d"  # CosMx
    r"|blank[\W_]?\d",  # MERFISH, MERSCOPE, Xenium
    re.IGNORECASE,
)
_CONTROL_TYPE = r"negative|blank|unassigned|deprecated|genomic.control"
_PROTEIN_TYPE = r"antibody|protein(?!.coding)"


def is_control(var: Any) -> np.ndarray:
    """For each row of `var` or `raw.var`, whether it is a negative control or a blank codeword."""
    found = np.fromiter(map(_CONTROL_NAME.match, map(str, axis_names(var).tolist())), bool)
    if "feature_types" not in var.columns:
        return found
    types = read_column(var, "feature_types", "adata.var").astype("string").str
    control, protein = (
        types.match(pattern, case=False, na=False).to_numpy(dtype=bool)
        for pattern in (_CONTROL_TYPE, _PROTEIN_TYPE)
    )
    return (found | control) & ~protein
