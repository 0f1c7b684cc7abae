"""The only code that knows how X is stored."""

from .blocks import lane_multiplier
from .checks import refuse_bad_values
from .matrix import Matrix
from .moments import Moments
from .scale import Scale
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
    "refuse_bad_values",
]
