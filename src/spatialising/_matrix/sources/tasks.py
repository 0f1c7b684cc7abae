"""A pass as dask tasks, on whichever scheduler is active.

Right-hand sides are part of the task graph rather than scattered, so the scheduler can repeat any
task whose worker was lost. They are large, so a product is sent in waves.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import dask
import numpy as np
from dask.base import get_scheduler
from dask.delayed import Delayed, delayed

from spatialising._matrix.blocks import Block
from spatialising._runtime.threads import parallel_map, thread_count

from .base import Band, Job, Request, T
from .damage import reading

_TERMS_A_SUM = 4
_BLOCKS_A_WAVE = 48  # whose results the client holds at once


def has_cluster() -> bool:
    """Whether dask would send a computation to a `distributed` client."""
    return hasattr(getattr(get_scheduler(), "__self__", None), "scheduler_info")


@dataclass(frozen=True)
class TaskRunner:
    load: Callable[[Request], Delayed]
    n_bytes: int  # of X, roughly

    def map(self, jobs: Sequence[Job[T]]) -> Iterator[T]:
        tasks = [delayed(partial(function))(self.load(request)) for request, function in jobs]
        waves = (tasks[i : i + _BLOCKS_A_WAVE] for i in range(0, len(tasks), _BLOCKS_A_WAVE))
        return chain.from_iterable(_run(waves))

    def add_products(self, bands: Sequence[Band], total: np.ndarray) -> None:
        if get_scheduler() in (None, dask.threaded.get, dask.get):  # they share our memory
            waves: Iterable[list[Delayed]] = [self._sums(bands)]
        else:
            n_rows = np.clip(self.n_bytes // 16, 2**23, 2**27) // total[:, 0].nbytes
            waves = (self._sums(parallel_map(Band.made, wave)) for wave in _waves(bands, n_rows))
        places = {r.columns.viewed.start: r.columns.viewed for r in bands[0].requests}.values()
        for sums in _run(waves):
            for place, part in zip(places, sums, strict=True):
                total[:, place] += part

    def _sums(self, bands: Sequence[Band]) -> list[Delayed]:
        """The bands' product with each strip of columns."""
        terms: dict[int, list[Delayed]] = {}
        for band in bands:
            right = delayed(band.right)()
            for request in band.requests:
                term = delayed(partial(_product, band.within(request)))(self.load(request), right)
                terms.setdefault(request.columns.viewed.start, []).append(term)
        return [_total(strip) for strip in terms.values()]


def _waves(bands: Sequence[Band], n_rows: int) -> Iterator[list[Band]]:
    wave: list[Band] = []
    for band in bands:
        if wave and band.rows.stop - wave[0].rows.start > n_rows:
            yield wave
            wave = []
        wave.append(band)
    yield wave


def _product(rows: slice, block: Block, right: np.ndarray) -> np.ndarray:
    each = np.dtype((right.dtype, (block.shape[1], right.shape[2])))
    return np.fromiter(block.products(right[:, rows]), each, len(right))


def _total(terms: Sequence[Delayed]) -> Delayed:
    """A sum in a fixed order, so that it does not depend on which worker did what."""
    while len(terms) > 1:
        firsts = range(0, len(terms), _TERMS_A_SUM)
        terms = [delayed(sum)(list(terms[i : i + _TERMS_A_SUM])) for i in firsts]
    return terms[0]


def _run(waves: Iterable[list[Delayed]]) -> Iterator[Sequence[Any]]:
    """Each wave starts before the last is collected, so that the workers need not wait."""
    running = None
    for started in map(_start, waves):
        if running:
            yield _collect(running)
        running = started
    if running:
        yield _collect(running)


def _start(tasks: list[Delayed]) -> Sequence[Delayed]:
    if not has_cluster():
        return tasks
    # The warning advises scattering, which would not survive the loss of a worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        return dask.persist(*tasks)


def _collect(tasks: Sequence[Delayed]) -> Sequence[Any]:
    with reading("its dask array"):
        return dask.compute(*tasks, num_workers=thread_count())
