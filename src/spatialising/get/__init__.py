"""Read results as tidy tables and marker lists."""

from ._selection import ising_genes, markers

__all__ = ["ising_genes", "markers"]
