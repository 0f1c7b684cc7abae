"""Time and memory of a call, and tables of them. Memory is read from Linux and glibc."""

import ctypes
import gc
import re
import time
from pathlib import Path


def seconds(call, repeats=3):
    """The best wall time of a few runs: noise only ever adds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def extra_megabytes(call):
    """How far resident memory rises during the call."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse what earlier ones freed
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_megabytes()
    call()
    return peak_megabytes() - before


def peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def header(*titles):
    print()
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells):
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)
