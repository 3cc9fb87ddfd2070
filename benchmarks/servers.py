"""Starts our server and the peers' on loopback, and measures them under load from `wrk`."""

import json
import os
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil

from benchmarks import environments
from benchmarks.comparison import failure
from tests.servers import FITSERVE, PATIENCE, Process, Server, eventually, free_port

KEY = "a-key-for-the-benchmark-alone"
JSON = {"content-type": "application/json"}
_CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, CLIENT_CORE = _CORES[0], _CORES[-1]


@contextmanager
def pinned(core):
    """Pin this thread, and any process that it starts, to one core."""
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, _CORES)


def _settings(run, **settings):
    """Return the settings of a new installation, with a key and the product's own defaults."""
    # A smoke run shares its machine, where a job that yields the CPU might never get it back.
    defaults = {"log_level": None, "job_niceness": 0 if run.smoke else None}
    return {"home": run.folder() / "home", "api_key": KEY} | defaults | settings


@contextmanager
def installed(run, workers=2, **settings):
    """Run `fitserve serve` as a user does, on all cores."""
    server = Server(_settings(run, **settings), workers)
    try:
        yield server
    finally:
        server.stop()


@contextmanager
def on_one_core(run, launcher=FITSERVE):
    """Run the API on one core. Its worker runs separately, and so is not in its memory figure."""
    with pinned(SERVER_CORE):
        server = Server(_settings(run), workers=0, launcher=launcher)
    worker = Process([*FITSERVE, "worker", "--workers", "1"], server.settings)
    try:
        yield server
    finally:
        worker.stop()
        server.stop()


def upload(run, server, table):
    """Upload a frame as Parquet, and return the dataset."""
    table.write_parquet(path := run.folder() / "table.parquet")
    dataset = server.upload(path)
    path.unlink()
    return dataset


def succeeded(server, path, **body):
    """Run a job for as long as it takes, and return it. Raise unless it succeeds."""
    job = server.job(path, **body)
    while job["status"] in ("queued", "running"):
        job = server.checked(server.get(f"/jobs/{job['id']}", params={"wait": PATIENCE}), 200)
    if job["status"] != "succeeded":
        raise RuntimeError(job["error"])
    return job


@contextmanager
def peer_server(run, environment, server, model, folder):
    """Start one of the servers of `benchmarks.peers.serve` on one core, and yield a client."""
    python, port = environments.interpreter(environment), free_port()
    module = [python, "-W", "ignore", "-m", "benchmarks.peers.serve"]
    scratch, variables = run.folder(), environments.variables()
    with (scratch / "log").open("w") as log:
        options = {"env": variables, "cwd": scratch, "stdout": log, "stderr": log}
        subprocess.run([*module, "prepare", server, model, folder], **options)
        with pinned(SERVER_CORE):
            command = [*module, str(port), server, model, folder]
            process = subprocess.Popen(command, **options)
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE, trust_env=False)
    client.process = process

    def listens():
        if process.poll() is not None:
            raise RuntimeError(f"it stopped: {(scratch / 'log').read_text()[-150:]}")
        with suppress(httpx.TransportError):
            ready = "/v2/models/model/ready" if environment == "mlserver" else "/readyz"
            status = client.get(ready).status_code
            return status == 200 or (status == 404 and environment != "mlserver")

    try:
        eventually(listens)
        yield client
    finally:
        client.close()
        environments.end(process)


@contextmanager
def peak_memory(process):
    """Sample the memory of a process and its children. Yield a dict whose `MB` is the peak."""
    figures, done, root = {"MB": 0}, threading.Event(), psutil.Process(process.pid)

    def watch():
        family, samples = [], 0
        while not samples or not done.wait(0.05):
            with suppress(psutil.NoSuchProcess):
                if samples % 20 == 0:  # Looking for children takes milliseconds.
                    family = [root, *root.children(recursive=True)]
                resident = sum(member.memory_info().rss for member in family)
                figures["MB"] = max(figures["MB"], resident / 2**20)
            samples += 1

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield figures
    finally:
        done.set()
        watcher.join()


class Load(NamedTuple):
    """Requests to send in rotation."""

    client: httpx.Client
    path: str
    bodies: list[bytes]
    headers: dict = JSON
    connections: int = 32

    def send(self, body):
        response = self.client.post(self.path, content=body, headers=self.headers)
        if response.status_code != 200:
            raise RuntimeError(f"{self.path} answered {response.status_code}: {response.text}")
        return response

    def measure(self, run, seconds):
        """Measure throughput, p99 and memory under `wrk`. Any refused request is a failure."""
        path = run.folder() / "bodies"
        path.write_bytes(b"".join(b"%d\n%s" % (len(body), body) for body in self.bodies))
        headers = self.headers | {"authorization": f"Bearer {KEY}"}
        command = ["wrk", "-t1", f"-c{self.connections}", f"-d{seconds}s", "--timeout=60s"]
        command += [f"--header={name}: {value}" for name, value in headers.items()]
        command += ["--script", Path(__file__).with_name("rotation.lua")]
        self.send(self.bodies[0])
        with pinned(CLIENT_CORE), peak_memory(self.client.process) as memory:
            url = str(self.client.base_url.join(self.path))
            output = subprocess.check_output([*command, url, "--", path], text=True)
        self.send(self.bodies[0])  # It waits behind what wrk left unanswered.
        path.unlink()
        figures = json.loads(output.splitlines()[-1])
        if (errors := figures.pop("errors")) or not figures["req/s"]:
            raise RuntimeError(f"{errors} requests failed" if errors else "nothing was answered")
        return figures | memory


def measure_in_turns(run, setups, seconds=1):
    """Load each side in turn, three times, and return each one's median figures or its failure.

    Each of `setups` is a function that returns a side's `Load` and the quality of its answers.
    """
    entered, results = {}, [[] for _ in setups]
    for _ in range(run.turns(3)):
        for place, (setup, figures) in enumerate(zip(setups, results, strict=True)):
            if not (figures and "error" in figures[0]):
                try:
                    load, quality = entered[place] = entered.get(place) or setup()
                    figures.append(load.measure(run, 1 if run.smoke else seconds) | quality)
                except Exception as error:
                    figures[:] = [failure(error)]
    return [
        sorted(figures, key=lambda turn: turn.get("req/s"))[len(figures) // 2]
        for figures in results
    ]
