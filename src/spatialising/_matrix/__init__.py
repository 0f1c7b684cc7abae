"""The only code that knows how X is stored."""

from .blocks import lane_multiplier
from .matrix import Matrix
from .moments import Moments
from .scale import Scale, wild_row
from .sources import check_file
from .store import ColumnStore
from .sums import Sums

__all__ = [
    "ColumnStore",
    "Matrix",
    "Moments",
    "Scale",
    "Sums",
    "check_file",
    "lane_multiplier",
    "wild_row",
]
