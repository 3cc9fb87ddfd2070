"""Kill the API, workers and job processes at random under load, then count lost and doubled work.

python -m benchmarks.soak [--kills 200] [--postgres postgresql://user@host/database]
"""

import argparse
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import httpx
import psutil

from tests.postgres import fresh_database
from tests.servers import FITSERVE, PATIENCE, Process, eventually, free_port

TABLE = "x,y\n" + "".join(f"{n / 7},{n % 13 + n / 3}\n" for n in range(5000))
# Long enough that most kills land in the middle of a job.
TRAINING = {
    "dataset": "table",
    "algorithm": "random_forest",
    "target": "y",
    "params": {"trees": 400},
}


class Fleet:
    """An API and two workers, each started again as soon as it is killed."""

    def __init__(self, settings):
        port = str(free_port())
        self.url = f"http://127.0.0.1:{port}"
        self._settings = settings | {"lease_seconds": 3, "log_level": "warning"}
        worker = [*FITSERVE, "worker", "--workers", "1"]
        self._commands = [[*FITSERVE, "serve", "--workers", "0", "--port", port], worker, worker]
        self._processes = [Process(command, self._settings) for command in self._commands]

    def kill_one(self, rng):
        """Kill a random process. Return its kind, or None if it had already gone."""
        position = rng.randrange(len(self._processes))
        process = self._processes[position]
        if position and rng.random() < 0.5:
            for child in process.job_processes():
                with suppress(psutil.NoSuchProcess):
                    child.kill()
                    return "job process"
            return None
        process.kill()
        self._processes[position] = Process(self._commands[position], self._settings)
        return "worker" if position else "API"

    def close(self):
        for process in self._processes:
            process.kill()


def send_until_acknowledged(client, method, path, key=None, **request):
    """Repeat a request until it is acknowledged, as a careful caller would."""

    def attempt():
        with suppress(httpx.TransportError):
            headers = {"idempotency-key": key} if key else {}
            answer = client.request(method, path, headers=headers, **request)
            return answer.status_code not in (429, 503) and answer.raise_for_status().json()

    return eventually(attempt)


def repeat(stop, pause, action):
    """Call `action` with 0, 1, 2 and so on until told to stop, and return its results."""
    results = []
    for number in count():
        results.append(action(number))
        if stop.wait(pause):
            break
    return results


def all_pages(client, path):
    page = {"next": ""}
    while page["next"] is not None:
        page = send_until_acknowledged(client, "GET", path, params={"cursor": page["next"]})
        yield from page["items"]


def soak(fleet, client, kills, rng):
    def train(number):
        return send_until_acknowledged(
            client, "POST", "/train?wait=1", f"job-{number}", json=TRAINING
        )["id"]

    def append(number):
        path, row = "/datasets?name=log&append=true", f"n,m\n{number},0\n"
        return (
            send_until_acknowledged(client, "POST", path, f"row-{number}", content=row) and number
        )

    def predict(_):
        return send_until_acknowledged(
            client, "POST", "/predict", json={"model": "table", "rows": [{"x": 1}]}
        )

    send_until_acknowledged(client, "POST", "/datasets?name=table", content=TABLE)
    send_until_acknowledged(client, "POST", "/datasets?name=log", content="n,m\n-1,0\n")
    jobs = [send_until_acknowledged(client, "POST", f"/train?wait={PATIENCE}", json=TRAINING)["id"]]
    stop, killed = threading.Event(), Counter()
    with ThreadPoolExecutor() as pool:
        loads = [(0.2, train), (0.2, append), (0.02, predict)]
        running = [pool.submit(repeat, stop, *load) for load in loads]
        try:
            while killed.total() < kills:
                time.sleep(rng.uniform(0.2, 5))
                killed.update(filter(None, [fleet.kill_one(rng)]))
        finally:
            stop.set()
    submitted, rows, predictions = (load.result() for load in running)
    print(f"Killed: {dict(killed)}. Predictions answered: {len(predictions):,}.")
    return audit(client, jobs + submitted, [-1, *rows])


def audit(client, jobs, rows):
    """Compare what was acknowledged with what is stored."""
    ended = [send_until_acknowledged(client, "GET", f"/jobs/{job}?wait={PATIENCE}") for job in jobs]
    made = Counter(job["model"] for job in ended if job["status"] == "succeeded")
    gave_up = sum("was tried" in (job["error"] or "") for job in ended)
    versions = Counter(model["ref"] for model in all_pages(client, "/models/table/versions"))
    for ref in versions:
        send_until_acknowledged(client, "POST", "/predict", json={"model": ref, "rows": [{"x": 1}]})
    stored = Counter(row["n"] for row in all_pages(client, "/datasets/log/rows"))
    extra_jobs = len(list(all_pages(client, "/jobs"))) - len(jobs)
    lost = len(jobs) - gave_up - (made & versions).total() + (Counter(rows) - stored).total()
    doubled = extra_jobs + (versions - made).total() + (stored - Counter(rows)).total()
    for job in ended:
        if job["status"] != "succeeded":
            print(f"Job {job['id']} is {job['status']}: {job['error']}")
    if missing := sorted(Counter(rows) - stored):
        print(f"Rows missing: {missing}.")
    again = sum(job["attempt"] > 1 for job in ended)
    print(f"Jobs: {len(jobs):,}; run again: {again}; failed after four crashes: {gave_up}.")
    print(f"Appended rows: {len(rows):,}.\nLost: {lost}. Doubled: {doubled}.")
    return lost + doubled


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--postgres", help="A server on which to make a database. Default: SQLite.")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, fresh_database(options.postgres) as url:
        fleet = Fleet({"home": Path(folder, "home"), "database_url": url})
        try:
            with httpx.Client(base_url=fleet.url, timeout=PATIENCE + 30, trust_env=False) as client:
                faults = soak(fleet, client, options.kills, random.Random(options.seed))
        finally:
            fleet.close()
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
