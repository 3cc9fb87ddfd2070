"""Hands the memory that large requests have freed back to the system.

glibc keeps what a thread frees for that thread's later use, which the memory budget cannot count.
"""

import asyncio
import ctypes
import platform

from service.admission import MemoryBudget
from service.settings import MEGABYTE

_TRIM_SECONDS = 0.25
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # The parameters of `mallopt`, from malloc.h.


async def return_freed_memory(budget: MemoryBudget) -> None:
    """Keep trimming the heap whenever the budget has been busy."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 4 * MEGABYTE)  # Larger blocks go back as they are freed.
    libc.mallopt(_M_TRIM_THRESHOLD, 16 * MEGABYTE)
    while True:
        await asyncio.sleep(_TRIM_SECONDS)
        if budget.was_busy:
            budget.was_busy = False
            await asyncio.to_thread(libc.malloc_trim, 0)
