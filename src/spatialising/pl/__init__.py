"""Plots of stored results.

Each takes ``ax`` and ``show`` as scanpy's plots do, and changes nothing in the object.
"""

from ._by_sample import by_sample
from ._coefficients import coefficients
from ._denoise import denoise
from ._panel import panel
from ._path import criterion, path
from ._predicted import predicted
from ._spatial import recluster, spatial
from ._stability import stability

__all__ = [
    "by_sample",
    "coefficients",
    "criterion",
    "denoise",
    "panel",
    "path",
    "predicted",
    "recluster",
    "spatial",
    "stability",
]
