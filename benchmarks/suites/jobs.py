"""What a user waits for: starting, jobs, uploads and the command line."""

import io
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from unittest import mock

import numpy as np
import polars as pl
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from algorithms.catalogue import lookup
from benchmarks import data, servers
from benchmarks.comparison import Comparison, against, within
from benchmarks.run import timed
from benchmarks.sides import merged, take_turns
from benchmarks.suites import training
from service.settings import Settings
from service.store.store import Store
from tests.servers import fitserve, unique
from tests.service.finished_jobs import add_finished_jobs

ALGORITHMS = ("logistic_regression", "random_forest")
_SVM = {"algorithm": "svm", "target": "y", "params": {"kernel": "gaussian", "gamma": 0.05}}
_ALS = {"algorithm": "implicit_als", "columns": {"user": "x0", "item": "x1"}, "params": {"l2": 100}}
_POLARS = """
import sys, time, polars
start = time.perf_counter()
polars.read_csv(sys.argv[1]).write_parquet(sys.argv[2])
print(time.perf_counter() - start)
"""


def uploaded(run, server, rows, columns=20):
    problem = data.classes(rows, columns)
    return problem, servers.upload(run, server, data.frame(problem.X, problem.y))


def start_up(run):
    def until_ready():
        start = time.perf_counter()
        with servers.installed(run) as server:
            server.checked(server.get("/health/ready"), 200)
            return time.perf_counter() - start

    seconds = min(until_ready() for _ in range(run.turns(3)))
    yield within("a new installation, until ready", "s", {"s": seconds}, 3)


def first_model(algorithm, idle_seconds, goal, run):
    """Time a new installation's first model, after the server has been idle for a while."""
    with (
        mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(run.folder())),
        servers.installed(run, background_compile=True) as server,
    ):
        time.sleep(0 if run.smoke else idle_seconds)
        start = time.perf_counter()
        _, dataset = uploaded(run, server, 1000)
        model = server.train(dataset, algorithm=algorithm, target="y")
        server.predict(model, model["example"]["rows"])
        seconds = time.perf_counter() - start
    work = f"upload, train and predict, {idle_seconds} s after the first start"
    yield within(work, "s", {"s": seconds}, goal)


def training_seconds(run, server, dataset, **body):
    """Time the fastest of several trainings, enough that both workers have warmed up."""
    body |= {"dataset": dataset["ref"], "target": "y"}
    return run.fastest(partial(servers.succeeded, server, "/train", **body), turns=4)


def small_job(algorithm, run):
    server = run.shared(servers.installed)
    seconds = training_seconds(run, server, uploaded(run, server, 1000)[1], algorithm=algorithm)
    yield within("/train 1,000 × 20, on a warm worker", "s", {"s": seconds}, 0.3)


def overhead(algorithm, run):
    server, rows = run.shared(servers.installed), run.rows(100_000)
    problem, dataset = uploaded(run, server, rows, 30)
    job = training_seconds(run, server, dataset, algorithm=algorithm, split=None)
    fit = run.fastest(partial(lookup(algorithm, "classification")().fit, problem.X, problem.y))
    allowed = fit / (fit + max(0.2, fit / 5))
    work = f"/train {rows:,} × 30 with no split: at most 0.2 s or 20% over"
    yield Comparison(work, "s", {"s": job}, "our fit alone", {"s": fit}, allowed)


def whole_job(name, body, run):
    """Time `/train` on the problem of a `train` case, beside the fit of that case's last peer."""
    work, server = training.WORKS[name], run.shared(servers.installed)
    problem, peer = work.problem(run.rows(work.rows), work.columns), work.peers[-1]
    table = data.frame(problem.X, problem.y if "target" in body else None)
    body = body | {"dataset": servers.upload(run, server, table)["ref"], "split": None}
    seconds = run.fastest(partial(servers.succeeded, server, "/train", **body), turns=4)
    rivals = []
    if run.wants(peer.name):
        [turns] = take_turns(run, [peer], problem, lambda *_: {}, turns=2)
        fit = merged(turns)
        rivals.append((peer.name, fit if "error" in fit else {"s": fit["fit"]}, 2))
    return against(f"/train {len(table):,} rows with no split", "s", {"s": seconds}, rivals)


def batch(algorithm, peer, run):
    server, rows = run.shared(servers.installed), run.rows(500_000)
    problem, dataset = uploaded(run, server, run.rows(20_000))
    model = server.train(dataset, algorithm=algorithm, target="y", split=None)
    data.frame(data.classes(rows, 20).X).write_parquet(path := run.folder() / "rows.parquet")
    body = {"model": model["ref"], "dataset": server.upload(path)["ref"]}
    seconds = run.fastest(partial(servers.succeeded, server, "/predict/batch", **body))

    def script():
        chances = peer.predict_proba(pl.read_parquet(path).to_numpy())
        data.frame(chances, chances.argmax(axis=1)).write_parquet(path.with_stem("answers"))

    rivals = []
    if run.wants(name := "Polars + scikit-learn"):
        peer.fit(problem.X, problem.y)
        rivals.append((name, {"s": run.fastest(script)}, 1))
    return against(f"/predict/batch {rows:,} × 20", "s", {"s": seconds}, rivals)


def write_csv(path, rows):
    """Write a CSV of ids, numbers, categories, dates and flags, at about 100 bytes a row."""
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, rows, 500_000):
            count = min(500_000, rows - start)
            table = data.frame(rng.normal(50, 20, (count, 8)).round(4)).with_columns(
                id=np.arange(start, start + count),
                units=rng.integers(1000, size=count),
                plan=rng.choice(["basic", "plus", "family", "business"], count),
                day=np.datetime64("2020-01-01") + rng.integers(2000, size=count),
                paid=rng.random(count) < 0.5,
            )
            table.write_csv(file, include_header=not start)


def send_file(server, path):
    with path.open("rb") as file:
        chunks = iter(partial(file.read, 2**20), b"")
        return server.checked(
            server.post("/datasets", params={"name": unique()}, content=chunks), 201
        )


def our_upload(server, path, ask):
    with ThreadPoolExecutor(1) as pool, servers.peak_memory(server.process) as memory:
        sending, waits = pool.submit(timed, send_file, server, path), []
        while not (waits and sending.done()):
            waits.append(timed(ask)[0])
            time.sleep(0.05)
    return memory | {"s": sending.result()[0], "ms": 1000 * max(waits)}


def polars_upload(path):
    command = [sys.executable, "-c", _POLARS, path, path.with_suffix(".parquet")]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE) as process,
        servers.peak_memory(process) as figures,
    ):
        figures["s"] = float(process.stdout.read())
    return figures


def upload(run):
    write_csv(path := run.folder() / "large.csv", run.rows(5_000_000))
    work, ours, theirs = f"a CSV of {path.stat().st_size / 1e6:,.0f} MB", [], []
    with servers.installed(run, workers=1) as server:
        model = server.train(uploaded(run, server, 1000)[1], algorithm=ALGORITHMS[0], target="y")
        ask = partial(server.predict, model, model["example"]["rows"])
        ask()
        for _ in range(run.turns(3)):
            os.sync()  # Neither side should wait for the other's files to reach the disk.
            ours.append(our_upload(server, path, ask))
            theirs += [polars_upload(path)] if run.wants("Polars") else []
    path.unlink()
    rivals = [("Polars", merged(theirs), 0.5)] if theirs else []
    worst = merged(ours, max)
    yield from against(work, "s", {"s": merged(ours)["s"], "MB": worst["MB"]}, rivals)
    yield within("memory of the server and its worker", "MB", {"MB": worst["MB"]}, 1536)
    yield Comparison("the slowest /predict meanwhile", "ms", {"ms": worst["ms"]})


def history(run):
    """Time `/metrics` and the job list with a long history of jobs, and with a short one."""
    paths, count = ("/metrics", "/jobs", "/jobs?status=failed"), run.rows(1_000_000)

    def milliseconds(path):
        return {"ms": 1000 * run.fastest(lambda: server.get(path).raise_for_status(), turns=20)}

    with (
        servers.installed(run, workers=0) as server,
        closing(Store(Settings(home=server.home))) as store,
    ):
        add_finished_jobs(store, 1, 200)
        short = [milliseconds(path) for path in paths]
        add_finished_jobs(store, 201, count)
        for path, before in zip(paths, short, strict=True):
            work = f"GET {path} after {count:,} jobs"
            yield Comparison(work, "ms", milliseconds(path), "after 200 jobs", before, 1 / 1.5)


def command(*arguments, **settings):
    if (ended := fitserve(*arguments, **settings)).returncode:
        raise RuntimeError(ended.stderr[-200:])
    return ended.stdout


def help_text(run):
    yield within("fitserve --help", "s", {"s": run.fastest(partial(command, "--help"))}, 0.3)


def clients(run):
    server, rows = run.shared(servers.installed), run.rows(100_000)
    problem, name = data.classes(rows, 20), unique()
    data.frame(problem.X.round(4), problem.y).write_csv(path := run.folder() / f"{name}.csv")
    client = partial(command, url=server.url, api_key=servers.KEY)
    train = partial(client, "train", path, "--target", "y", "--algorithm", ALGORITHMS[0])
    yield Comparison(f"fitserve train, logistic, {rows:,} × 20", "s", {"s": run.fastest(train)})
    seconds, output = timed(client, "predict", name, path)
    answered = len(pl.read_csv(io.StringIO(output)))
    yield Comparison(f"fitserve predict, {answered:,} × 20", "s", {"s": seconds})


CASES = {
    "job.start_up": start_up,
    **{f"job.small.{name}": partial(small_job, name) for name in ALGORITHMS},
    **{f"job.overhead.{name}": partial(overhead, name) for name in ALGORITHMS},
    "job.train.svm": partial(whole_job, "svm.gaussian", _SVM),
    "job.train.implicit_als": partial(whole_job, "implicit_als", _ALS),
    "job.batch.logistic_regression": partial(batch, ALGORITHMS[0], LogisticRegression()),
    "job.batch.random_forest": partial(batch, ALGORITHMS[1], RandomForestClassifier(n_jobs=-1)),
    "job.upload": upload,
    "job.history": history,
    "job.command.help": help_text,
    "job.command.clients": clients,
    "job.first_model.random_forest": partial(first_model, "random_forest", 0, 30),
    "job.first_model.auto": partial(first_model, "auto", 60, 8),
}
