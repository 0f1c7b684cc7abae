from . import get, model, pl, sim, tl

__version__: str
__all__ = ["get", "model", "pl", "sim", "tl"]
