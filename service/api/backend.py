"""The state that the routes of one API process share, and the tasks that keep it up to date."""

import asyncio
import signal
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Annotated, Any

from fastapi import Depends, Request

from service import logs
from service.admission import MemoryBudget, Ticket
from service.api.auth.authenticator import Authenticator
from service.api.auth.caller import Caller
from service.api.common.job_reader import JobReader
from service.api.http.bodies import BodyLimit
from service.api.http.request_metrics import RequestMetrics
from service.api.tuning import lower_heavy_threads, return_freed_memory, tune_process
from service.errors import StorageFullError, UnavailableError
from service.jobs.learn_scheduler import LearnScheduler
from service.jobs.retrain_scheduler import RetrainScheduler
from service.monitoring.recorder import Recorder
from service.serving.service import PredictionService
from service.settings import Settings
from service.store.health import HealthCheck
from service.store.notifier import drain
from service.store.store import Store

# How soon a change made on another machine shows here.
_POLL_SECONDS = 0.5


class Backend:
    """Holds one API process's store, models, keys, memory budget and metrics."""

    def __init__(self, settings: Settings, metrics_folder: Path) -> None:
        self.settings = settings
        self.store = Store(settings)
        self.health = HealthCheck(self.store)
        self.authenticator = Authenticator(self.store)
        self.request_metrics = RequestMetrics(metrics_folder)
        self.recorder = Recorder(self.store)
        self.predictions = PredictionService(
            self.store,
            [self.request_metrics.count_rows, self.recorder.observe],
            self.request_metrics.count_shadow,
        )
        self._learn_scheduler = LearnScheduler(self.store)
        self._retrain_scheduler = RetrainScheduler(self.store)
        self.job_reader = JobReader(self.store.jobs)
        self.budget = MemoryBudget(settings.request_memory())
        self.body_limit = BodyLimit(
            settings.max_request_mb,
            "send fewer rows at once, or upload them and use /predict/batch",
        )
        self.draining = False
        """Whether the process has been told to stop."""
        self.notified = asyncio.Event()
        """Is set, and then replaced, when a process on this machine notifies us of a change."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Load the keys and models, follow changes to them, and close everything at the end."""
        tune_process()
        loop = asyncio.get_running_loop()
        # Most of these threads wait for the database, so cores are no measure of how many.
        loop.set_default_executor(ThreadPoolExecutor(40))
        self._drain_on_signals(loop)
        with self.store.changes.notifier.listening() as descriptor:
            self.store.changes.refresh()
            self.authenticator.start()
            self.recorder.start()
            loop.add_reader(descriptor, self._on_notification, descriptor)
            tasks = [
                loop.create_task(self._follow_changes()),
                loop.create_task(self._share_metrics()),
                loop.create_task(return_freed_memory(self.budget)),
                loop.create_task(lower_heavy_threads(self.settings.job_niceness)),
            ]
            try:
                yield
            finally:
                for task in tasks:
                    task.cancel()
                loop.remove_reader(descriptor)
                self.authenticator.stop()
                self.request_metrics.share()
                self.recorder.stop()
                self.predictions.close()
                self.store.close()

    def _on_notification(self, descriptor: int) -> None:
        drain(descriptor)
        self.authenticator.wake()
        self._wake_waiters()

    def _wake_waiters(self) -> None:
        notified, self.notified = self.notified, asyncio.Event()
        notified.set()

    async def _follow_changes(self) -> None:
        while True:
            notified = self.notified
            try:
                await asyncio.to_thread(self._catch_up)
            except Exception as error:
                logs.failure("refresh failed", error)
            await wait_for_event(notified, _POLL_SECONDS)

    def _catch_up(self) -> None:
        with suppress(UnavailableError, StorageFullError):  # The next poll tries again.
            self.store.changes.refresh()
            self._learn_scheduler.submit_due(self.predictions.cache.registry)
            self._retrain_scheduler.submit_due()

    async def _share_metrics(self) -> None:
        while True:
            await asyncio.sleep(0.5)
            self.request_metrics.share()

    def _drain_on_signals(self, loop: asyncio.AbstractEventLoop) -> None:
        """On a signal to stop, fail readiness and end long waits while Uvicorn shuts down."""
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

        def drain(number: int, frame: FrameType | None) -> None:
            self.draining = True
            loop.call_soon_threadsafe(self._wake_waiters)
            if callable(handler := handlers[signal.Signals(number)]):
                handler(number, frame)

        for number in handlers:
            signal.signal(number, drain)


async def wait_for_event(event: asyncio.Event, seconds: float) -> None:
    """Wait until the event is set, but no longer than `seconds`."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def _backend(request: Request) -> Any:
    return request.state.call.backend


async def get_caller(request: Request) -> Any:
    return request.state.call.caller


async def _ticket(request: Request) -> Any:
    return request.state.call.ticket


BackendOf = Annotated[Backend, Depends(_backend)]
CallerOf = Annotated[Caller, Depends(get_caller)]
TicketOf = Annotated[Ticket, Depends(_ticket)]
