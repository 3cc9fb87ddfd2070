"""Claims jobs, renews their leases, enforces their limits and replaces dead processes."""

import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import wait

from algorithms.resources import available_memory
from service import logs
from service.errors import ServiceError
from service.jobs.worker_process import Attempt, Ending, WorkerProcess
from service.settings import MEGABYTE
from service.store.notifier import drain
from service.store.store import Store

KINDS = "service.jobs.kinds:KINDS"
# How often a running job's time and memory are checked.
_WATCH_SECONDS = 0.05
# How soon a job, or a cancellation, from another machine is noticed.
_POLL_SECONDS = 0.25
_RESPAWN_SECONDS = 1.0
# A process that is this much larger after a job than it was when idle is replaced.
_MAX_LEFTOVER_BYTES = 1024 * MEGABYTE


@contextmanager
def supervising(store: Store, workers: int, kinds: str = KINDS) -> Iterator[None]:
    """Run jobs in the background. When the block ends, unfinished ones go back in the queue."""
    if not workers:
        yield
        return
    stopping = threading.Event()
    threads = [
        threading.Thread(target=_Supervisor(store, workers, kinds).run, args=[stopping]),
        threading.Thread(target=_sweep_periodically, args=[store, stopping], daemon=True),
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        store.jobs.notifier.notify()
        threads[0].join()


def _sweep_periodically(store: Store, stopping: threading.Event) -> None:
    interval = min(store.settings.orphan_seconds, 3600)
    pause = min(interval, 60)
    while not stopping.wait(pause):
        pause = interval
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
        self._memory_limit = store.settings.job_memory(workers)
        # Under a small quota, leftovers and the next job must fit in it together.
        self._max_leftover = min(_MAX_LEFTOVER_BYTES, available_memory() / 8 / workers)
        self._processes = [self._spawn() for _ in range(workers)]
        self._next_poll = self._next_heartbeat = 0.0
        self._reported_capacity = 0
        self._logged_error: str | None = None

    def run(self, stopping: threading.Event) -> None:
        with self._store.jobs.notifier.listening() as notifications:
            while not stopping.is_set():
                busy = any(process.attempt for process in self._processes)
                pipes = [process.pipe for process in self._processes if process.alive]
                wait([notifications, *pipes], _WATCH_SECONDS if busy else _POLL_SECONDS)
                notified = drain(notifications)
                if not stopping.is_set():
                    with self._logging_errors():
                        self._step(notified)
        for process in self._processes:
            process.stop(Ending("released"))
        for process in self._processes:
            with self._logging_errors():
                self._finish(process)
        with self._logging_errors():
            self._leases.heartbeat(0)

    @contextmanager
    def _logging_errors(self) -> Iterator[None]:
        """Log an error once and pause, so that an outage does not end the loop."""
        try:
            yield
            self._logged_error = None
        except Exception as error:
            if self._logged_error != repr(error):
                if isinstance(error, ServiceError):
                    logs.warning("worker waiting", reason=error.detail)
                else:
                    logs.failure("worker fault", error)
            self._logged_error = repr(error)
            time.sleep(_POLL_SECONDS)

    def _step(self, notified: bool) -> None:
        free_before = [process.free for process in self._processes]
        for process in self._processes:
            process.receive()
            self._enforce_limits(process)
        for position, process in enumerate(self._processes):
            self._renew(process, at_once=notified)
            self._finish(process)
            if not process.alive and time.monotonic() > process.spawned_at + _RESPAWN_SECONDS:
                self._processes[position] = self._spawn()
        self._heartbeat()
        freed = free_before != [process.free for process in self._processes]
        if notified or freed or time.monotonic() >= self._next_poll:
            self._next_poll = time.monotonic() + _POLL_SECONDS
            self._claim()

    def _spawn(self) -> WorkerProcess:
        return WorkerProcess(self._settings, self._kinds, self._memory_limit)

    def _claim(self) -> None:
        if self._store.disk.is_full():  # Jobs wait in the queue until there is room for them.
            return
        for process in self._processes:
            if process.free:
                if not (lease := self._leases.claim()):
                    return
                # A lone job has every core, and one that finds others running takes its share.
                running = 1 + sum(other.attempt is not None for other in self._processes)
                process.start(lease, self._store.new_scratch(), running)
                logs.info("job started", job=lease.job, kind=lease.kind, attempt=lease.attempt)

    def _enforce_limits(self, process: WorkerProcess) -> None:
        if not (attempt := process.attempt) or attempt.ending:
            return
        if process.memory() - attempt.memory_before > self._memory_limit:
            error = (
                f"The job passed its memory limit of {self._memory_limit / MEGABYTE:,.0f} MB: use "
                "fewer rows or a smaller model, or raise FITSERVE_JOB_MEMORY_MB."
            )
            process.stop(Ending("failed", error))
        elif time.monotonic() - attempt.started > self._settings.job_seconds:
            error = (
                f"The job passed its time limit of {self._settings.job_seconds:,g} seconds: ask "
                "for less work, or raise FITSERVE_JOB_SECONDS."
            )
            process.stop(Ending("failed", error))

    def _renew(self, process: WorkerProcess, at_once: bool) -> None:
        if not (attempt := process.attempt) or attempt.ending:
            return
        age = time.monotonic() - attempt.renewed
        if age >= _POLL_SECONDS or (at_once and age >= _WATCH_SECONDS):
            attempt.renewed = time.monotonic()
            if not self._leases.renew(attempt.lease, attempt.progress, attempt.cost):
                # The process may have ended the job itself a moment ago. If so, it is kept.
                process.receive()
                if not attempt.publishing or self._leases.is_cancelled(attempt.lease):
                    process.stop(Ending("stopped"))

    def _finish(self, process: WorkerProcess) -> None:
        """If the process's attempt has ended, tell the database and free the process."""
        if not (attempt := process.attempt) or not attempt.ending:
            return
        # On a full disk, this is what makes room for the database's write.
        shutil.rmtree(attempt.scratch, ignore_errors=True)
        self._record(attempt, attempt.ending)
        self._store.changes.notifier.notify()
        process.attempt = None
        # Allocators keep the memory that a large job has freed, and a new process gives it back.
        if process.alive and process.memory() - process.idle_memory > self._max_leftover:
            process.kill()

    def _record(self, attempt: Attempt, ending: Ending) -> None:
        lease, state = attempt.lease, ending.state
        if state == "failed":
            self._leases.fail(lease, ending.reason)
        elif state == "crashed":
            self._leases.retry(lease, ending.reason)
        elif state == "released":
            self._leases.release(lease)
        seconds = round(time.monotonic() - attempt.started, 3)
        logs.info(f"job {state}", job=lease.job, kind=lease.kind, seconds=seconds)

    def _heartbeat(self) -> None:
        capacity = sum(process.alive and process.ready for process in self._processes)
        if capacity != self._reported_capacity or time.monotonic() >= self._next_heartbeat:
            self._leases.heartbeat(capacity)
            self._reported_capacity = capacity
            self._next_heartbeat = time.monotonic() + self._settings.lease_seconds / 6
            if self._leases.retry_expired():
                self._store.changes.notifier.notify()
