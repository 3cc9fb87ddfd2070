"""Nothing acknowledged is lost when a process, the database, the disk or a file fails."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from safetensors.numpy import save_file

from service.jobs.context import JobOutcome
from service.jobs.publication import publish
from service.store.jobs import Submission
from tests.servers import PATIENCE, eventually, fitserve
from tests.service.chores import bare_model
from tests.service.lines import line, slope_of, train_line

TRAINING = {"dataset": "m", "algorithm": "linear_regression", "target": "y"}


def finished(server, job):
    return server.get(f"/jobs/{job['id']}", params={"wait": PATIENCE}).json()


def held_job(server):
    """A running job, and its process, which has been paused before it could start on it."""
    (process,) = server.job_processes()
    process.send_signal(signal.SIGSTOP)
    job = server.post("/train", json=TRAINING).json()
    eventually(lambda: server.get(f"/jobs/{job['id']}").json()["status"] == "running")
    return job, process


@pytest.mark.slow
def test_after_kill_9_the_server_has_its_data_and_finishes_its_job(start_server):
    server = start_server(processes=2, lease_seconds=1)
    train_line(server, 2, "m")
    server.upload(line(3), "m")
    job, process = held_job(server)
    children = psutil.Process(server.process.pid).children()
    server.kill()
    process.kill()
    for child in children:
        eventually(lambda child=child: not child.is_running() or child.status() == "zombie")

    server = start_server(port=server.base_url.port)
    assert finished(server, job)["model"] == "m:2"
    assert (slope_of(server, "m:1"), slope_of(server, "m")) == (2, 3)


@pytest.mark.slow
def test_models_answer_while_the_database_is_down_and_work_goes_on_after(start_server, postgres):
    server = start_server(database_url=postgres.url, api_key="key")
    train_line(server, 2, "m")
    server.upload(line(3), "m")
    job, process = held_job(server)

    postgres.crash()
    assert slope_of(server, "m") == slope_of(server, "m:1") == 2
    assert server.get("/health/live").status_code == 200
    assert "fitserve_database_up 0" in server.get("/metrics").text
    for refused in (server.get("/health/ready"), server.post("/train", json=TRAINING)):
        assert (refused.status_code, "retry-after" in refused.headers) == (503, True)

    postgres.start()
    process.send_signal(signal.SIGCONT)
    assert finished(server, job)["model"] == "m:2"
    assert slope_of(server, "m") == 3
    eventually(lambda: server.get("/health/ready").json().get("workers") == 1)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux's prlimit")
def test_a_disk_that_takes_no_more_is_named_and_nothing_is_half_stored(start_server):
    server = start_server()
    train_line(server, 2, "m")
    api, (worker,) = psutil.Process(server.process.pid), server.job_processes()
    usual = api.rlimit(psutil.RLIMIT_FSIZE)
    api.rlimit(psutil.RLIMIT_FSIZE, (2**21, usual[1]))
    worker.rlimit(psutil.RLIMIT_FSIZE, (100, usual[1]))

    refused = server.post("/datasets?name=m", content=line(3, rows=200_000))
    assert (refused.status_code, "disk is full" in refused.text) == (507, True)
    job = server.job("/train", **TRAINING)
    assert (job["status"], "disk is full" in job["error"]) == ("failed", True)
    assert slope_of(server, "m") == 2

    for process in (api, worker):
        process.rlimit(psutil.RLIMIT_FSIZE, usual)
    model = train_line(server, 3, "m")
    assert (model["ref"], model["dataset"]) == ("m:2", "m:2")


@pytest.mark.slow
def test_a_damaged_or_newer_model_is_refused_and_the_others_answer(start_server, store, tmp_path):
    server = start_server()
    for slope in (2, 3):
        train_line(server, slope, "m")
    server.stop()
    with store.blobs.path(store.models.get("m:2").blob).open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"?")
    save_file({}, tmp_path / "newer.bin", metadata={"fitserve": '{"format": 999}'})
    store.jobs.submit(Submission("train", {}))
    newer = bare_model("newer", tmp_path / "newer.bin")
    publish(store, store.leases.claim(), JobOutcome(model=newer))

    server = start_server(workers=0)
    for ref, words in [("m", "is damaged"), ("newer", "newer release")]:
        refused = server.post("/predict", json={"model": ref, "rows": [{"x": 1}]})
        assert (refused.status_code, words in refused.json()["detail"]) == (500, True)
    server.put("/models/m/aliases/live", json={"version": 1})
    assert slope_of(server, "m") == 2


@pytest.mark.slow
def test_a_backup_of_a_busy_service_restores_whole(start_server, installation, tmp_path):
    server = start_server()
    for slope in (2, 3):
        train_line(server, slope, "m")
    server.put("/models/m/aliases/live", json={"version": 1})
    archive, elsewhere = tmp_path / "backup.tar", {"home": tmp_path / "home", "database_url": None}
    with ThreadPoolExecutor(1) as pool:
        backup = pool.submit(fitserve, "backup", archive, **installation)
        newest = server.upload(line(1), "busy")
        while not backup.done():
            older, newest = newest, server.upload(line(1), "busy")
            server.delete(f"/datasets/{older['ref']}")
    assert backup.result().returncode == 0, backup.result().stderr

    assert "has been used" in fitserve("restore", archive, **installation).stderr
    assert "not a whole backup" in fitserve("restore", __file__, **elsewhere).stderr
    assert fitserve("restore", archive, **elsewhere).returncode == 0
    restored = start_server(**elsewhere)
    assert (slope_of(restored, "m"), slope_of(restored, "m:2")) == (2, 3)
    assert len(restored.get("/datasets/busy/rows").json()["items"]) == 40
    assert restored.train(**TRAINING)["ref"] == "m:3"
