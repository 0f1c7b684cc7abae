"""Find the few genes behind labels on a tissue, with a penalised Ising-logistic model."""

from importlib.metadata import version

import lazy_loader

# Subpackages load on first use, so that nobody pays for matplotlib or numba on import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = version(__name__)
