"""Follow scanpy's settings for logging and threads, without paying for its import.

A user who has not imported scanpy cannot have changed them, so its defaults apply.
"""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from .threads import threads

_SECONDS_BEFORE_BAR = 3.0


def log(level: Literal["warning", "info", "hint"], message: str) -> None:
    """Write to scanpy's log, which shows only warnings unless its verbosity is raised."""
    if scanpy := _scanpy():
        getattr(scanpy.logging, level)(message)
    elif level == "warning":
        logging.getLogger("spatialising").warning("WARNING: %s", message)


def scanpy_threads(n_jobs: int | None) -> AbstractContextManager[None]:
    """The threads of one call: `n_jobs`, else scanpy's setting if it was set, else every core."""
    if n_jobs is None and (scanpy := _scanpy()) and _is_n_jobs_set(scanpy.settings):
        n_jobs = scanpy.settings.n_jobs
    return threads(n_jobs)


@dataclass(frozen=True)
class Progress:
    """Call it with the fraction done."""

    report: Callable[[float], None]

    def __call__(self, fraction: float) -> None:
        self.report(fraction)

    def part(self, index: int, count: int) -> "Progress":
        """The progress of one of `count` equal parts of the work."""
        return Progress(lambda fraction: self.report((index + fraction) / count))


@contextmanager
def progress_bar(description: str) -> Iterator[Progress]:
    """Yield a callable that takes the fraction done, and shows a bar once the wait is long."""
    scanpy, start, bar = _scanpy(), time.monotonic(), None
    silent = scanpy is not None and scanpy.settings.verbosity == scanpy.Verbosity.error

    def report(fraction: float) -> None:
        nonlocal bar
        percent = min(100, int(100 * fraction))
        if bar is None and not silent and time.monotonic() - start >= _SECONDS_BEFORE_BAR:
            from tqdm import tqdm

            layout = "{l_bar}{bar}| {remaining} left"
            bar = stack.enter_context(
                tqdm(desc=description, total=100, initial=percent, leave=False, bar_format=layout)
            )
        if bar is not None:
            bar.update(max(0, percent - bar.n))

    with ExitStack() as stack:
        yield Progress(report)


def _is_n_jobs_set(settings: Any) -> bool:
    """scanpy 1.13 records which settings were assigned. Before it, the default was 1."""
    assigned = getattr(settings, "model_fields_set", None)
    return settings.n_jobs != 1 if assigned is None else "n_jobs" in assigned


def _scanpy() -> Any:
    scanpy = sys.modules.get("scanpy")
    # Another thread may be half way through importing it.
    return scanpy if hasattr(scanpy, "logging") and hasattr(scanpy, "settings") else None
