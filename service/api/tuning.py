"""Tunes the interpreter, the allocator and the threads' priorities for an API process.

The aim is that small requests stay quick beside large ones, and that freed memory is given back.
"""

import asyncio
import ctypes
import gc
import os
import platform
import sys
import threading
from contextlib import suppress

from service.admission import MemoryBudget
from service.settings import MEGABYTE

# A collection holds the GIL throughout. These keep the young generations small enough to walk in a
# few milliseconds, and make full collections rare.
_GC_THRESHOLDS = 5_000, 2, 200
# After each system call, the event loop waits this long for a busy thread to give up the GIL.
_GIL_SWITCH_SECONDS = 0.0001
# The parameters of `mallopt`, from malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_TRIM_SECONDS, _RENICE_SECONDS = 0.25, 0.05
# A thread that is much nicer could be kept off the CPU by other programs while it holds the GIL.
_MAX_NICENESS = 10
_HEAVY_THREADS = ("heavy", "kernel", "upload")

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tune_process() -> None:
    """Apply the fixed settings. Call this once the modules are imported, before threads start."""
    gc.freeze()  # A full collection would otherwise walk every imported module.
    gc.set_threshold(*_GC_THRESHOLDS)
    sys.setswitchinterval(_GIL_SWITCH_SECONDS)
    if _glibc:
        # With a heap for each thread, each would keep freed memory that the budget cannot count.
        _glibc.mallopt(_M_ARENA_MAX, 1)
        _glibc.mallopt(_M_MMAP_THRESHOLD, 4 * MEGABYTE)  # Larger blocks go back as they are freed.
        _glibc.mallopt(_M_TRIM_THRESHOLD, 16 * MEGABYTE)


async def return_freed_memory(budget: MemoryBudget) -> None:
    """Keep trimming the heap whenever the budget has been busy."""
    while _glibc:
        await asyncio.sleep(_TRIM_SECONDS)
        if budget.was_busy:
            budget.was_busy = False
            await asyncio.to_thread(_glibc.malloc_trim, 0)


async def lower_heavy_threads(job_niceness: int) -> None:
    """Keep making heavy threads yield the CPU. Only on Linux has a thread a niceness of its own.

    This looks for new threads, because libraries such as Polars start theirs without a hook.
    """
    niceness, lowered = min(job_niceness, _MAX_NICENESS), set[int]()
    while sys.platform == "linux" and niceness > os.nice(0):
        await asyncio.sleep(_RENICE_SECONDS)
        threads = set(map(int, os.listdir("/proc/self/task")))  # noqa: PTH208
        light = (one for one in threading.enumerate() if not one.name.startswith(_HEAVY_THREADS))
        heavy = threads - {thread.native_id for thread in light}
        for thread in heavy - lowered:
            with suppress(OSError):  # It may have ended.
                os.setpriority(os.PRIO_PROCESS, thread, niceness)
        lowered = heavy
