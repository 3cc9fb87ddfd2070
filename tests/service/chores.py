"""A real worker whose jobs do what a test tells them: wait, crash, fail or fill memory."""

import os
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from algorithms import memory, parallel
from algorithms.errors import FitError
from service.jobs.context import JobOutcome, NewModel, RestartError
from service.settings import Settings
from service.store.cards import ModelCard
from service.store.models import Promotion
from service.store.store import Store


def bare_model(name, path):
    """A version with an empty card, which always asks to go live."""
    return NewModel(name, path, "regression", "y", ModelCard(), [], lambda _: Promotion(True, ""))


def wait_at(gate):
    Path(f"{gate}.{os.getpid()}").touch()
    while not Path(gate).exists():
        time.sleep(0.01)


def chore(job):
    request = job.request
    if gate := request.get("gate"):
        job.progress(0.5, 7.0)
        wait_at(gate)
    if (marker := request.get("restart_once")) and not Path(marker).exists():
        Path(marker).touch()
        raise RestartError("What it read has changed.")
    if request.get("crash"):
        os.kill(os.getpid(), signal.SIGKILL)
    if megabytes := request.get("megabytes"):
        held = np.ones(megabytes * 2**20, np.uint8)
        time.sleep(600)
        del held
    if name := request.get("error"):
        raise {"fit": FitError, "memory": MemoryError, "bug": KeyError}[name]("a secret cell")
    (path := job.scratch / "model.bin").write_text(job.id)
    result = {"pid": os.getpid(), "threads": parallel.thread_count(), "budget": memory.budget()}
    model = bare_model("made", path)
    if late_gate := request.get("gate_while_publishing"):
        model = replace(model, judge=lambda _: wait_at(late_gate))
    return JobOutcome(result, model)


KINDS = {"chore": chore}

if __name__ == "__main__":
    from service import logs
    from service.jobs.supervisor import supervising

    logs.configure("info")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with supervising(Store(Settings()), int(sys.argv[1]), "tests.service.chores:KINDS"):
        signal.pause()
