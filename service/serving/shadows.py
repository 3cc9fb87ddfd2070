"""Repeats requests to shadow versions, after their answers and out of their way.

One thread does the work, and rests for most of the time so that the event loop keeps the GIL.
What it cannot keep up with is dropped and counted. No request waits for it or sees its errors.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

from service import logs
from service.serving.cache import ModelCache, Served, Shadow
from service.serving.pool import Steps
from service.store.references import Reference

ShadowResult = Literal["answered", "dropped", "failed"]
Question = Callable[[Served], Steps[Callable[[], object]]]
"""Asks a shadow. Its result is called on the event loop, to tell the observers the answer."""

STEP_SECONDS = 0.002
_REST_PER_SECOND_OF_WORK = 4
_MAX_WAITING_BYTES = 8 * 2**20
# A small request counts as this large, which limits the queue to about a thousand of them.
_MIN_REQUEST_BYTES = 8 * 2**10
_MAX_WORKING_BYTES = 64 * 2**20


class Shadows:
    """The queue and the thread of one API process. `count` is told each request's outcome."""

    def __init__(self, cache: ModelCache, count: Callable[[str, ShadowResult], None]) -> None:
        self._cache = cache
        self._count = count
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="shadow")
        self._closed = threading.Event()
        self._waiting_bytes = 0
        self._worked = 0.0
        self._logged: set[Reference] = set()

    def submit(self, served: Served, question: Question) -> None:
        """Queue a question for the shadow of what was `served`. Call it on the event loop."""
        if served.shadow:  # The delay lets the real answer be written first.
            asyncio.get_running_loop().call_soon(self._start, served.shadow, question)

    def close(self) -> None:
        self._closed.set()
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _start(self, shadow: Shadow, question: Question) -> None:
        version, size = shadow.version, max(shadow.size, _MIN_REQUEST_BYTES)
        ref, loop = f"{version.name}:{version.version}", asyncio.get_running_loop()
        if self._waiting_bytes + size > _MAX_WAITING_BYTES or self._closed.is_set():
            self._count(ref, "dropped")
            return

        def finish(done: asyncio.Future[Callable[[], object] | ShadowResult]) -> None:
            self._waiting_bytes -= size
            if not done.cancelled():
                result = done.result()
                self._count(ref, "answered" if callable(result) else result)
                if callable(result):
                    result()

        self._waiting_bytes += size
        loop.run_in_executor(self._thread, self._ask, version, question).add_done_callback(finish)

    def _ask(self, version: Reference, question: Question) -> Callable[[], object] | ShadowResult:
        started, needed = time.monotonic(), 0.0
        try:
            if not self._cache.has_room_for(version):
                return "dropped"
            steps = question(self._cache.load(version))
            started = time.monotonic()  # Waiting for a file was no work.
            while needed <= _MAX_WORKING_BYTES and not self._closed.is_set():
                needed += next(steps)
                started = self._rest(started)
            return "dropped"
        except StopIteration as end:
            observe: Callable[[], object] = end.value
            return observe
        except Exception as error:
            if version not in self._logged:
                self._logged.add(version)
                logs.failure("shadow failed", error, model=version.name, version=version.version)
            return "failed"
        finally:
            self._rest(started)

    def _rest(self, started: float) -> float:
        """Rest if enough work has been done since the last rest, and return the time."""
        self._worked += time.monotonic() - started
        if self._worked >= STEP_SECONDS:
            # The first use of a kernel may take seconds, which is no measure of the next.
            self._closed.wait(min(self._worked, 1) * _REST_PER_SECOND_OF_WORK)
            self._worked = 0
        return time.monotonic()
