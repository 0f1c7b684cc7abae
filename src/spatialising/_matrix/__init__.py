"""The only code that knows how X is stored."""

from .blocks import lane_multiplier
from .matrix import Matrix
from .moments import Moments
from .sources import check_file
from .store import ColumnStore

__all__ = ["ColumnStore", "Matrix", "Moments", "check_file", "lane_multiplier"]
