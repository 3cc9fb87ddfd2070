"""Real `fitserve` processes, and a client with shortcuts for them."""

import os
import re
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[1]
# Generous, because a first run compiles kernels and machines are shared. No passing test waits it.
PATIENCE = 300
SOURCES = os.pathsep.join([str(ROOT), str(ROOT / "client")])
FITSERVE = [sys.executable, "-m", "service.cli"]


def unique(stem="t"):
    """A name that no other test uses."""
    return f"{stem}-{uuid.uuid4().hex[:8]}"


def eventually(probe, seconds=PATIENCE):
    """The first true value that `probe` gives."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def unavailable(reason):
    """Skip for want of a program, unless every test is required to run."""
    (pytest.fail if os.environ.get("FITSERVE_TEST_REQUIRE_ALL") else pytest.skip)(reason)


def environment(settings):
    """This process's environment, with these settings in place of any of its own."""
    inherited = {key: value for key, value in os.environ.items() if "FITSERVE_" not in key}
    settings = {"log_level": "debug", "job_niceness": 0, "background_compile": False} | settings
    chosen = {
        f"FITSERVE_{key.upper()}": str(value)
        for key, value in settings.items()
        if value is not None
    }
    return inherited | chosen | {"PYTHONPATH": SOURCES}


def fitserve(*arguments, **settings):
    """Run a command to its end."""
    return subprocess.run(
        [*FITSERVE, *map(str, arguments)],
        env=environment(settings),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


class Process:
    """A command that keeps running, with its output in a file."""

    def __init__(self, command, settings):
        self.settings = settings
        self.home = Path(settings["home"])
        self._log = self.home.parent / f"{unique('process')}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                command, env=environment(settings), stdout=log, stderr=log
            )

    @property
    def log(self):
        return self._log.read_text()

    def job_processes(self):
        found = []
        for child in psutil.Process(self.process.pid).children():
            try:
                if "service.jobs.child" in child.cmdline():
                    found.append(child)
            except psutil.NoSuchProcess:
                continue
        return found

    def stop(self):
        """Send SIGTERM, and give the exit status."""
        self.process.terminate()
        try:
            return self.process.wait(60)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()


class Server(Process, httpx.Client):
    """`fitserve serve` on a free port, and an httpx client of it."""

    def __init__(self, settings, workers=1, processes=1, port=0, command=None, launcher=FITSERVE):
        options = ["--port", port, "--workers", workers, "--processes", processes]
        Process.__init__(self, [*launcher, *map(str, command or ["serve", *options])], settings)
        try:
            self.url = eventually(self._announced_url)
            key = settings.get("api_key")
            headers = {"authorization": f"Bearer {key}"} if key else {}
            httpx.Client.__init__(
                self, base_url=self.url, headers=headers, timeout=PATIENCE + 30, trust_env=False
            )
            self.get("/health/live")  # It waits in the socket's queue until the server is up.
        except BaseException as error:
            Process.kill(self)
            error.add_note(self.log)
            raise

    def _announced_url(self):
        assert self.process.poll() is None, "the server has stopped"
        match = re.search(r"is at (\S+) ", self.log)
        return match and match[1]

    def stop(self):
        self.close()
        return super().stop()

    def checked(self, response, *statuses):
        """The answer's JSON, if it has one of these statuses."""
        log = self.log[-3000:] if response.status_code == 500 else ""
        assert response.status_code in statuses, f"{response.status_code} {response.text}\n{log}"
        return response.json()

    def metric(self, name, **labels):
        """The sum of the samples in /metrics that have this name and these labels."""
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def upload(self, table, name=None, **query):
        """Upload text, bytes, a file, a dict of columns, or a Polars or pandas frame."""
        response = self.post(
            "/datasets", params={"name": name or unique(), **query}, content=_file_content(table)
        )
        return self.checked(response, 201)

    def job(self, path, /, **body):
        """Start a job and give it once it has ended, whichever way."""
        return self.checked(self.post(path, params={"wait": PATIENCE}, json=body), 200)

    def train(self, dataset=None, **body):
        """Train on a dataset or its reference, and give the new model."""
        if dataset is not None:
            body["dataset"] = dataset if isinstance(dataset, str) else dataset["ref"]
        job = self.job("/train", **body)
        assert job["status"] == "succeeded", f"{job['error']}\n{self.log[-3000:]}"
        return self.checked(self.get(f"/models/{job['model']}"), 200)

    def train_on(self, table, **body):
        """Upload a table, and train on it."""
        return self.train(self.upload(table)["name"], **body)

    def predict(self, model, rows, **options):
        """Ask a model, given as its JSON or a reference."""
        body = {"model": model if isinstance(model, str) else model["ref"], "rows": rows, **options}
        return self.checked(self.post("/predict", json=body), 200)


def _file_content(table):
    if isinstance(table, str | bytes):
        return table
    if isinstance(table, Path):
        return table.read_bytes()
    if isinstance(table, dict):
        import polars as pl

        table = pl.DataFrame(table)
    if hasattr(table, "write_csv"):
        return table.write_csv()
    return table.to_csv(index=False)
