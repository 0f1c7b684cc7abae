"""A pass as dask tasks, on whichever scheduler is active.

Arguments are part of the task graph rather than scattered, so the scheduler can repeat any task
whose worker was lost. They are large, so a pass is sent in waves.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import dask
import numpy as np
from dask.base import get_scheduler
from dask.delayed import Delayed, delayed

from spatialising._threads import parallel_map, thread_count

from ._base import Band, Pass, Request, Results
from ._damage import reading

_TERMS_A_SUM = 8


def has_cluster() -> bool:
    """Whether dask would send a computation to a `distributed` client."""
    return hasattr(getattr(get_scheduler(), "__self__", None), "scheduler_info")


def run_as_tasks(job: Pass, load: Callable[[Request], Delayed], n_bytes: int) -> Results:
    """Run a pass over an X of about `n_bytes`, whose blocks `load` gives."""
    shares_memory = get_scheduler() in (None, dask.threaded.get, dask.get)
    budget = np.inf if shares_memory else np.clip(n_bytes // 16, 2**23, 2**27)
    places: list[slice] = []
    running: Sequence[Delayed] = ()
    for wave in _waves(job, budget):
        if shares_memory:
            arguments = [delayed(band.arguments)() for band in wave]
        else:
            made = parallel_map(lambda band: band.arguments(), wave)
            arguments = [delayed(partial(tuple, values))() for values in made]
        next_places, tasks = _tasks(job, load, wave, arguments)
        started = _start(tasks)  # the workers need not wait while the client collects
        yield from zip(places, _collect(running), strict=True)
        places, running = next_places, started
    yield from zip(places, _collect(running), strict=True)


def _waves(job: Pass, budget: float) -> Iterator[list[Band]]:
    wave: list[Band] = []
    n_rows = 0
    for band in job.bands:
        if wave and (n_rows + band.n_rows) * job.argument_bytes > budget:
            yield wave
            wave, n_rows = [], 0
        wave.append(band)
        n_rows += band.n_rows
    yield wave


def _tasks(
    job: Pass, load: Callable[[Request], Delayed], wave: list[Band], arguments: list[Delayed]
) -> tuple[list[slice], list[Delayed]]:
    apply = delayed(partial(_apply, job.function))
    by_band = [
        [apply(load(request), shared) for request in band.requests]
        for band, shared in zip(wave, arguments, strict=True)
    ]
    places = [[request.place for request in band.requests] for band in wave]
    if job.additive and wave:
        return places[0], [_total(terms) for terms in zip(*by_band, strict=True)]
    return [p for band in places for p in band], [task for band in by_band for task in band]


def _apply(function: Callable[..., Any], block: Any, arguments: tuple[Any, ...]) -> Any:
    return function(block, *arguments)


def _total(terms: Sequence[Delayed]) -> Delayed:
    """A sum in a fixed order, so that it does not depend on which worker did what."""
    while len(terms) > 1:
        firsts = range(0, len(terms), _TERMS_A_SUM)
        terms = [delayed(sum)(list(terms[i : i + _TERMS_A_SUM])) for i in firsts]
    return terms[0]


def _start(tasks: list[Delayed]) -> Sequence[Delayed]:
    if not has_cluster():
        return tasks
    # The warning advises scattering, which would not survive the loss of a worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        return dask.persist(*tasks)


def _collect(tasks: Sequence[Delayed]) -> Sequence[Any]:
    with reading("its dask array"):
        return dask.compute(*tasks, num_workers=thread_count())
