"""Read results as tidy tables and marker lists."""

from ._by_sample import by_sample
from ._selection import ising_genes, markers

__all__ = ["by_sample", "ising_genes", "markers"]
