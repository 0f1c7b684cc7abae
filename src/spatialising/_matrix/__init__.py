"""The only code that knows how X is stored."""

from ._blocks import lane_multiplier
from ._matrix import Matrix
from ._moments import Moments
from ._sources import check_file
from ._store import ColumnStore

__all__ = ["ColumnStore", "Matrix", "Moments", "check_file", "lane_multiplier"]
