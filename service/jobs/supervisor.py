"""Claims jobs, keeps their leases, holds them to their limits and replaces dead processes."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import wait

from service import logs
from service.errors import ServiceError
from service.jobs.worker_process import Attempt, WorkerProcess
from service.settings import MEGABYTE
from service.store.notifier import drain
from service.store.store import Store

KINDS = "service.jobs.kinds:KINDS"
_WATCH_SECONDS = 0.05
# How soon a job, or a cancellation, from another machine is noticed.
_POLL_SECONDS = 0.25
_RESPAWN_SECONDS = 1.0
_LEFTOVER_BYTES = 1024 * MEGABYTE


@contextmanager
def supervising(store: Store, workers: int, kinds: str = KINDS) -> Iterator[None]:
    """Run jobs in the background. When the block ends, unfinished ones go back in the queue."""
    if not workers:
        yield
        return
    stopping = threading.Event()
    threads = [
        threading.Thread(target=_Supervisor(store, workers, kinds).run, args=[stopping]),
        threading.Thread(target=_keep_sweeping, args=[store, stopping], daemon=True),
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        store.jobs.notifier.notify()
        threads[0].join()


def _keep_sweeping(store: Store, stopping: threading.Event) -> None:
    longest = min(store.settings.orphan_seconds, 3600)
    pause = min(longest, 60)
    while not stopping.wait(pause):
        pause = longest
        try:
            store.sweep()
        except Exception as error:
            logs.failure("sweep failed", error)


class _Supervisor:
    def __init__(self, store: Store, workers: int, kinds: str) -> None:
        self._store = store
        self._leases = store.leases
        self._settings = store.settings
        self._kinds = kinds
        self._budget = store.settings.job_memory(workers)
        self._processes = [self._spawn() for _ in range(workers)]
        self._next_poll = self._next_report = 0.0
        self._reported = 0
        self._trouble: str | None = None

    def run(self, stopping: threading.Event) -> None:
        with self._store.jobs.notifier.listening() as descriptor:
            while not stopping.is_set():
                busy = any(process.run for process in self._processes)
                pipes = [process.pipe for process in self._processes if process.alive]
                wait([descriptor, *pipes], _WATCH_SECONDS if busy else _POLL_SECONDS)
                notified = drain(descriptor)
                if not stopping.is_set():
                    self._surviving(self._step, notified)
        for process in self._processes:
            self._stop(process, "released")
        for process in self._processes:
            self._surviving(self._settle, process)
        self._surviving(self._leases.report, 0)

    def _surviving(self, action: Callable[..., object], *arguments: object) -> None:
        """An outage must not end the loop: each step is tried again until it works."""
        try:
            action(*arguments)
            self._trouble = None
        except Exception as error:
            if self._trouble != (trouble := repr(error)):
                if isinstance(error, ServiceError):
                    logs.warning("worker waiting", reason=error.detail)
                else:
                    logs.failure("worker fault", error)
            self._trouble = trouble
            time.sleep(_POLL_SECONDS)

    def _step(self, notified: bool) -> None:
        free_before = [process.free for process in self._processes]
        for process in self._processes:
            process.listen()
            self._enforce_limits(process)
        for position, process in enumerate(self._processes):
            self._renew(process, at_once=notified)
            self._settle(process)
            if not process.alive and time.monotonic() > process.born + _RESPAWN_SECONDS:
                self._processes[position] = self._spawn()
        self._report()
        freed = free_before != [process.free for process in self._processes]
        if notified or freed or time.monotonic() >= self._next_poll:
            self._next_poll = time.monotonic() + _POLL_SECONDS
            self._claim()

    def _spawn(self) -> WorkerProcess:
        return WorkerProcess(self._settings, self._kinds, self._budget)

    def _claim(self) -> None:
        for process in self._processes:
            if process.free:
                if not (lease := self._leases.claim()):
                    return
                # A lone job has every core; one that finds others running takes its share.
                sharers = 1 + sum(other.run is not None for other in self._processes)
                process.start(lease, self._store.new_scratch(), sharers)
                logs.info("job started", job=lease.job, kind=lease.kind, attempt=lease.attempt)

    def _enforce_limits(self, process: WorkerProcess) -> None:
        if not (run := process.run) or run.ending or run.publishing:
            return
        if process.resident() - run.resident_before > self._budget:
            error = (
                f"The job passed its memory limit of {self._budget / MEGABYTE:,.0f} MB: use fewer "
                "rows or a smaller model, or raise FITSERVE_JOB_MEMORY_MB."
            )
            self._stop(process, "failed", error)
        elif time.monotonic() - run.started > self._settings.job_seconds:
            error = (
                f"The job passed its time limit of {self._settings.job_seconds:,g} seconds: ask "
                "for less work, or raise FITSERVE_JOB_SECONDS."
            )
            self._stop(process, "failed", error)

    def _renew(self, process: WorkerProcess, at_once: bool) -> None:
        if not (run := process.run) or run.ending:
            return
        age = time.monotonic() - run.renewed
        if age >= _POLL_SECONDS or (at_once and age >= _WATCH_SECONDS):
            run.renewed = time.monotonic()
            if not self._leases.renew(run.lease, run.progress, run.cost):
                # It may have ended the job itself a moment ago: then keep the warm process.
                process.listen()
                if not run.publishing:
                    self._stop(process, "stopped")

    def _stop(self, process: WorkerProcess, *ending: str) -> None:
        if process.alive:
            process.kill()
        if process.run and not process.run.ending:
            process.run.ending = ending

    def _settle(self, process: WorkerProcess) -> None:
        """Tell the database how a run ended, and free its process."""
        if not (run := process.run) or not run.ending:
            return
        self._record(run, *run.ending)
        self._store.changes.notifier.notify()
        process.clear()
        # Allocators keep what a large job freed; a new process gives it back.
        if process.alive and process.resident() - process.resident_when_ready > _LEFTOVER_BYTES:
            process.kill()

    def _record(self, run: Attempt, word: str, sentence: str = "") -> None:
        if word == "failed":
            self._leases.fail(run.lease, sentence)
        elif word == "crashed":
            self._leases.retry(run.lease, sentence)
        elif word == "released":
            self._leases.release(run.lease)
        seconds = round(time.monotonic() - run.started, 3)
        logs.info(f"job {word}", job=run.lease.job, kind=run.lease.kind, seconds=seconds)

    def _report(self) -> None:
        ready = sum(process.alive and process.ready for process in self._processes)
        if ready != self._reported or time.monotonic() >= self._next_report:
            self._leases.report(ready)
            self._reported = ready
            self._next_report = time.monotonic() + self._settings.lease_seconds / 6
            if self._leases.retry_expired():
                self._store.changes.notifier.notify()
