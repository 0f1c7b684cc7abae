"""How every numba kernel of the package is compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
    "no_cfunc_wrapper": True,
}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a leaf loop that releases the GIL, cached on disk where a folder is writable.

    The cache notices edits to the kernel's own file only, so keep its helpers in that file.
    """
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined, unused-ignore]
        return _refuse
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # numba found nowhere to write
        return numba.njit(**_OPTIONS)(function)


def _refuse(*_: Any) -> None:
    raise RuntimeError(
        "spatialising needs numba's compiler, as its kernels use SIMD registers that Python "
        "lacks. Unset the environment variable NUMBA_DISABLE_JIT and start Python again."
    )
