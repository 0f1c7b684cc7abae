"""Plots of stored results.

Each takes ``ax`` and ``show`` as scanpy's plots do, and changes nothing in the object.
"""

from ._coefficients import coefficients
from ._path import criterion, path
from ._spatial import recluster, spatial

__all__ = ["coefficients", "criterion", "path", "recluster", "spatial"]
