"""The thread pool of one call.

numba's own ``parallel=True`` kills forked children and aborts under dask's threads, so kernels
release the GIL and run on ordinary threads instead. Work is split the same way whatever the
number of threads, so results do not depend on it.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from queue import SimpleQueue
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")
Terms = Iterator[tuple[Any, Any]]  # an array, and what to add to it


class _State(threading.local):
    executor: ThreadPoolExecutor | None = None
    count = 1
    abandoned: threading.Event | None = None  # set once the caller has left, as after Ctrl-C


_state = _State()
_blas_limits: list[Any] = []


@contextmanager
def threads(n_jobs: int | None) -> Iterator[None]:
    """Let `parallel_map` use `n_jobs` threads inside this block; the outermost block decides."""
    if _state.abandoned is not None:
        yield
        return
    count, abandoned = _resolve(n_jobs), threading.Event()
    workers: list[threading.Thread] = []

    def enlist() -> None:
        _state.abandoned = abandoned
        workers.append(threading.current_thread())

    executor = ThreadPoolExecutor(count, initializer=enlist)
    _state.executor, _state.count, _state.abandoned = executor, count, abandoned
    # BLAS would oversubscribe the pool. Overlapping calls unwind one stack, so that whichever
    # ends last restores the user's setting.
    _blas_limits.append(_blas().limit(limits=1))
    try:
        yield
    finally:
        abandoned.set()
        vars(_state).clear()
        executor.shutdown(cancel_futures=True)
        for worker in workers:  # the executor overlooks one whose start was interrupted
            worker.join()
        _blas_limits.pop().restore_original_limits()


def thread_count() -> int:
    """How many threads `parallel_map` would use here."""
    return _state.count


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map in order, on the pool if there is one. Calls nested inside `function` run serially."""
    items = list(items)
    if _state.abandoned and _state.abandoned.is_set():
        raise CancelledError
    if _state.executor is None or min(_state.count, len(items)) < 2:
        return [function(item) for item in items]
    return list(_state.executor.map(function, items))


def parallel_stream(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `parallel_map`, for large results: it runs only just ahead of its consumer."""
    if _state.executor is None or _state.count < 2:
        yield from map(function, items)
        return
    running: deque[Future[R]] = deque()
    for item in items:
        running.append(_state.executor.submit(function, item))
        if len(running) > _state.count:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def parallel_add(jobs: Iterable[Callable[[], Terms]]) -> None:
    """Add up the terms of jobs that each make equally many, holding only one term a thread.

    A job's k-th term waits for that of the job before, so every sum is taken in the jobs' order.
    """
    waiting = deque(enumerate(jobs))
    added = [SimpleQueue[bool]() for _ in waiting]

    def run_next(_: Any) -> None:
        turn, job = waiting.popleft()  # taken only now, so the job before is sure to have started
        try:
            for total, term in job():
                if turn and not added[turn - 1].get():
                    return  # an earlier job failed, and its error is raised
                total += term
                added[turn].put(True)
        finally:
            added[turn].put(False)

    parallel_map(run_next, added)


def once(function: Callable[[], R]) -> Callable[[], R]:
    """Cache a function's result. Threads that ask while it is being made wait for it."""
    lock, cached = threading.Lock(), cache(function)

    def call() -> R:
        with lock:
            return cached()

    return call


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _resolve(n_jobs: int | None) -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if n_jobs is None:
        return cores
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be a non-zero integer or None, not {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(1, cores + 1 + int(n_jobs))
