"""A pass on the threads of this process."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from spatialising._matrix.blocks import Block
from spatialising._runtime.threads import Terms, once, parallel_add, parallel_stream

from .base import Band, Job, Request, T


@dataclass(frozen=True)
class LocalRunner:
    load: Callable[[Request], Block]

    def map(self, jobs: Sequence[Job[T]]) -> Iterator[T]:
        return parallel_stream(lambda job: job[1](self.load(job[0])), jobs)

    def add_products(self, bands: Sequence[Band], total: np.ndarray) -> None:
        def terms(band: Band, request: Request) -> Terms:
            products = self.load(request).products(band.right()[:, band.within(request)])
            return zip(total[:, request.columns.viewed], products, strict=True)

        # A right-hand side lives only from its band's first block to its last. A lone one is made
        # here, where all threads can help.
        sharing: Iterable[Band] = (band._replace(right=once(band.right)) for band in bands)
        if len(bands) == 1:
            sharing = [bands[0].made()]
        parallel_add(partial(terms, band, r) for band in sharing for r in band.requests)
