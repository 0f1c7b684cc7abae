"""The thread pool of one call.

numba's own ``parallel=True`` kills forked children and aborts under dask's threads, so kernels
release the GIL and run on ordinary threads instead.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_pool: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("pool", default=None)


@contextmanager
def threads(n_jobs: int | None) -> Iterator[None]:
    """Let `parallel_map` use `n_jobs` threads inside this block; the outermost block decides."""
    if _pool.get() is not None:
        yield
        return
    count = _resolve(n_jobs)
    executor = ThreadPoolExecutor(count)
    token = _pool.set((executor, count))
    try:
        yield
    finally:
        _pool.reset(token)
        executor.shutdown(cancel_futures=True)


def thread_count() -> int:
    """How many threads `parallel_map` would use here."""
    pool = _pool.get()
    return pool[1] if pool else 1


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map in order, on the pool if there is one. Calls nested inside `function` run serially."""
    items, pool = list(items), _pool.get()
    if pool is None or min(pool[1], len(items)) < 2:
        return [function(item) for item in items]
    return list(pool[0].map(function, items))


def _resolve(n_jobs: int | None) -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if n_jobs is None:
        return cores
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be a non-zero integer or None, not {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(1, cores + 1 + int(n_jobs))
