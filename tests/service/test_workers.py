"""The queue's promise, held against real processes and real signals."""

import os
import signal
import sys
from contextlib import ExitStack

import psutil
import pytest

from algorithms.parallel import CORES
from service.serving.resolution import Registry
from service.store.jobs import Submission
from tests.servers import Process, eventually


class Gate:
    """Holds jobs in the middle of their work until it is opened."""

    def __init__(self, folder):
        self.path = folder / "gate"

    def pids(self):
        return {int(path.suffix[1:]) for path in self.path.parent.glob("gate.*")}

    def next_pid(self, *known):
        return eventually(lambda: self.pids() - set(known)).pop()

    def open(self):
        self.path.touch()


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)


@pytest.fixture
def start_worker(installation, store):
    with ExitStack() as stack:

        def start(workers=1, **settings):
            command = [sys.executable, "-m", "tests.service.chores", str(workers)]
            worker = Process(command, installation | settings)
            stack.callback(worker.kill)
            return worker

        yield start


def submit(store, gate=None, **request):
    return store.jobs.submit(Submission("chore", {"gate": gate and str(gate.path), **request}))


def ended(store, job):
    eventually(lambda: store.jobs.get(job.id).ended)
    return store.jobs.get(job.id)


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def versions(store):
    return list(Registry.read(store).versions)


def test_one_warm_process_runs_jobs_in_order_whether_they_succeed_or_fail(store, start_worker):
    requests = [{}, {"error": "fit"}, {"error": "memory"}, {"error": "bug"}, {}]
    jobs = [submit(store, **request) for request in requests]
    worker = start_worker(job_memory_mb=300, log_level="info")
    first, unfit, too_large, buggy, last = (ended(store, job) for job in jobs)

    assert (first.model, last.model) == ("made:1", "made:2")
    assert first.result["pid"] == last.result["pid"]
    assert (first.result["threads"], first.result["budget"]) == (CORES, 300 * 2**20)
    assert store.blobs.verified(store.models.get("made:1").blob).read_text() == first.id
    assert [(job.status, job.attempt) for job in (unfit, too_large, buggy)] == [("failed", 1)] * 3
    assert unfit.error == "a secret cell"
    assert "out of memory" in too_large.error
    assert "KeyError" in worker.log
    assert "secret" not in worker.log
    eventually(lambda: not list((worker.home / "scratch").iterdir()))


def test_a_job_that_asks_to_restart_runs_again_and_publishes_once(store, start_worker, tmp_path):
    start_worker()
    job = ended(store, submit(store, restart_once=str(tmp_path / "marker")))
    assert (job.status, job.attempt, job.model) == ("succeeded", 2, "made:1")


def test_a_killed_job_runs_again_and_a_cancelled_one_is_stopped(store, start_worker, gate):
    start_worker()
    cancelled = submit(store, gate)
    first = gate.next_pid()
    eventually(lambda: store.jobs.get(cancelled.id).progress == 0.5)
    assert store.jobs.get(cancelled.id).cost == 7
    assert store.jobs.cancel(cancelled.id).status == "cancelled"
    eventually(lambda: gone(first))

    job = submit(store, gate)
    second = gate.next_pid(first)
    os.kill(second, signal.SIGKILL)
    gate.next_pid(first, second)
    gate.open()
    job = ended(store, job)
    assert (job.status, job.attempt, job.model) == ("succeeded", 2, "made:1")
    assert store.jobs.get(cancelled.id).status == "cancelled"


def test_a_job_that_is_cancelled_while_it_is_compared_is_stopped(store, start_worker, gate):
    start_worker()
    job = submit(store, gate_while_publishing=str(gate.path))
    pid = gate.next_pid()
    store.jobs.cancel(job.id)
    eventually(lambda: gone(pid))
    assert versions(store) == []


def test_a_job_past_its_memory_limit_fails_at_once(store, start_worker):
    start_worker(job_memory_mb=50)
    job = ended(store, submit(store, megabytes=120))
    assert (job.status, job.attempt) == ("failed", 1)
    assert "memory limit of 50 MB" in job.error


def test_a_job_past_its_time_limit_fails_at_once(store, start_worker, gate):
    start_worker(job_seconds=0.3)
    job = ended(store, submit(store, gate))
    assert (job.status, job.attempt) == ("failed", 1)
    assert "time limit of 0.3 seconds" in job.error


def test_sigterm_puts_a_running_job_back(store, start_worker, gate):
    worker, job = start_worker(), submit(store, gate)
    pid = gate.next_pid()
    assert worker.stop() == 0
    assert gone(pid)
    assert store.jobs.get(job.id).status == "queued"
    assert store.leases.worker_count() == 0


@pytest.mark.slow
def test_a_job_that_always_crashes_is_tried_four_times(store, start_worker):
    start_worker()
    job = ended(store, submit(store, crash=True))
    assert (job.status, job.attempt) == ("failed", 4)
    assert "killed by signal 9" in job.error


@pytest.mark.slow
def test_a_killed_worker_takes_its_process_along_and_another_gets_the_job(
    store, start_worker, gate
):
    worker, job = start_worker(lease_seconds=1), submit(store, gate)
    pid = gate.next_pid()
    worker.kill()
    assert store.leases.worker_count() == 0
    eventually(lambda: gone(pid))
    gate.open()
    start_worker()
    assert ended(store, job).model == "made:1"


@pytest.mark.slow
def test_a_worker_paused_past_its_lease_publishes_nothing(store, start_worker, gate):
    paused, job = start_worker(lease_seconds=1), submit(store, gate)
    stale = gate.next_pid()
    # Paused inside a transaction, it would hold SQLite's one write lock.
    with store.database.write():
        paused.process.send_signal(signal.SIGSTOP)
        os.kill(stale, signal.SIGSTOP)
    start_worker()
    heir = gate.next_pid(stale)
    os.kill(heir, signal.SIGSTOP)

    # The stale process finishes first, while the job is running in other hands.
    gate.open()
    os.kill(stale, signal.SIGCONT)
    eventually(lambda: list(paused.home.glob("blobs/*/models")))
    paused.process.send_signal(signal.SIGCONT)
    eventually(lambda: "job done" in paused.log)
    assert versions(store) == []

    os.kill(heir, signal.SIGCONT)
    assert ended(store, job).result["pid"] == heir
    assert versions(store) == [("made", 1)]


@pytest.mark.slow
def test_jobs_side_by_side_share_the_cores(store, start_worker, gate):
    start_worker(workers=2)
    jobs = [submit(store, gate), submit(store, gate)]
    eventually(lambda: len(gate.pids()) == 2)
    gate.open()
    assert [ended(store, job).result["threads"] for job in jobs] == [CORES, max(1, CORES // 2)]
