"""The default forecaster beside statsforecast: error, coverage, time, and growth with the series.

The peers take minutes on whole sets, so their errors are kept by `benchmarks.saved`, beside the
series. Time is measured afresh on both sides, on a part of each set.
"""

import json
import subprocess
from datetime import date
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks import environments, servers
from benchmarks.comparison import Comparison, against
from benchmarks.run import timed
from benchmarks.saved import FOLDER, saved
from benchmarks.suites.default_model import cpu_seconds
from tests.servers import unique

PEERS = ("SeasonalNaive", "AutoETS", "AutoTheta")
_LEVEL, _COVERAGE_MARGIN = 0.8, 0.05


class Set(NamedTuple):
    source: str
    """Its name in `benchmarks.peers.forecasters`."""
    season: int
    timed_share: int = 1
    """One in this many of the first trial's series is timed."""


SETS = {
    "m3_monthly": Set("M3.monthly", 12, timed_share=10),
    "m3_quarterly": Set("M3.quarterly", 4),
    "daily": Set("chicago", 7),
    "half_hourly": Set("victoria", 48),
}


def _peer(*arguments):
    command = [environments.interpreter("statsforecast"), "-W", "ignore", "-m"]
    variables = environments.variables() | {"OMP_NUM_THREADS": "1"}
    command += ["benchmarks.peers.forecasters", *map(str, arguments)]
    return subprocess.check_output(command, env=variables)


def series_file(chosen):
    if not (path := FOLDER / f"series.{chosen.source}.parquet").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        _peer("series", chosen.source, path)
    return path


def quality(rows, season, answers):
    """Score the value and the bounds of each test row: MASE is the mean of each series' own."""
    value, lower, upper = np.transpose(answers)
    series = "trial", "series"
    changes = pl.col("y").diff(season).abs().mean()
    scales = rows.filter(~pl.col("test")).group_by(series).agg(scale=changes)
    test = rows.filter("test").with_columns(value=value)
    errors = test.group_by(series).agg(error=(pl.col("y") - pl.col("value")).abs().mean())
    mase = errors.join(scales, series).select(pl.col("error") / pl.col("scale")).mean().item()
    truth = test["y"].to_numpy()
    return {"MASE": mase, "coverage": float(np.mean((lower <= truth) & (truth <= upper)))}


def peer_quality(chosen, rows, peer):
    def measure():
        answers = json.loads(_peer(peer, chosen.season, series_file(chosen)))["answers"]
        return quality(rows, chosen.season, answers)

    return saved(f"{chosen.source}.{peer}", [rows], measure)


def train(run, server, table, horizon):
    """Upload `series`, `time` and `y`, and return a function that trains the default model."""
    dataset = servers.upload(run, server, table.select("series", "time", "y"))["ref"]
    body = {"target": "y", "columns": {"series": "series", "time": "time"}, "horizon": horizon}
    return partial(servers.succeeded, server, "/train", dataset=dataset, name=unique(), **body)


def our_answers(run, trial):
    """Train on one trial's earlier rows, and forecast its test rows."""
    server, test = run.shared(servers.installed), trial.filter("test")
    ids = test["series"].unique(maintain_order=True).to_list()
    job = train(run, server, trial.filter(~pl.col("test")), len(test) // len(ids))()
    body = {"model": job["model"], "series": ids, "interval": _LEVEL}
    forecasts = server.checked(server.post("/forecast", json=body), 200)["forecasts"]
    return [[one["value"], one["lower"], one["upper"]] for one in forecasts]


def accuracy(chosen, run):
    rows = pl.read_parquet(series_file(chosen))
    trials = rows.partition_by("trial")[: run.turns(rows["trial"].n_unique())]
    answers = [answer for trial in trials for answer in our_answers(run, trial)]
    ours = quality(pl.concat(trials), chosen.season, answers)
    work = f"{rows['series'].n_unique():,} series, {len(trials)} origin{'s' * (len(trials) > 1)}"
    peers = [(peer, peer_quality(chosen, rows, peer), 1) for peer in PEERS if run.wants(peer)]
    yield from against(work, "MASE", ours, peers)
    nearness = {"1 − miss": 1 - abs(ours["coverage"] - _LEVEL), "coverage": ours["coverage"]}
    exact = {"1 − miss": 1, "coverage": _LEVEL}
    yield Comparison("80% intervals", "1 − miss", nearness, "exactly 80%", exact, -_COVERAGE_MARGIN)


def speed(chosen, run):
    """Our time is the upload, the whole job and the request. The peer's is one fit and forecast."""
    rows = pl.read_parquet(series_file(chosen)).filter(trial=0)
    ids = rows["series"].unique(maintain_order=True).gather_every(chosen.timed_share)
    rows, server = rows.filter(pl.col("series").is_in(ids.implode())), run.shared(servers.installed)
    for _ in range(2):  # Each of the two workers loads the kernels.
        our_answers(run, rows.filter(series=ids[0]).tail(200))
    before = cpu_seconds(server)
    our_answers(run, rows)
    ours, peers = {"CPU s": cpu_seconds(server) - before}, []
    if run.wants("AutoETS"):
        rows.write_parquet(path := run.folder() / "rows.parquet")
        seconds = json.loads(_peer("AutoETS", chosen.season, path))["CPU s"]
        peers.append(("AutoETS", {"CPU s": seconds}, 2))
    return against(f"{len(ids):,} series", "CPU s", ours, peers)


def monthly_sales(count, months=60):
    rng, steps = np.random.default_rng(0), np.arange(months)
    levels = rng.lognormal(4, 1, (count, 1)) * np.exp(
        rng.normal(0, 0.03, (count, months)).cumsum(1)
    )
    seasons = 1 + rng.uniform(0, 0.4, (count, 1)) * np.sin(steps * np.pi / 6)
    times = pl.Series([date(2020 + step // 12, 1 + step % 12, 1) for step in steps.tolist()])
    return pl.DataFrame(
        {
            "series": np.repeat(np.arange(count), months),
            "time": times.gather(np.tile(steps, count)),
            "y": rng.poisson(levels * seasons).ravel(),
        }
    )


def growth(run):
    """Time and the job's memory above its idle size, at ten times the series."""
    most, figures = 100 if run.smoke else run.rows(10_000), []
    with servers.installed(run, workers=1) as server:
        for count in (10, most // 10, most):  # The first size loads the kernels.
            start = train(run, server, monthly_sales(count), 12)
            with servers.peak_memory(*server.job_processes()) as memory:
                figures.append({"s": timed(start)[0]} | memory)
    idle, tenth, whole = figures
    whole["MB"] -= idle["MB"]
    in_step = {"s": 10 * tenth["s"], "MB": 10 * (tenth["MB"] - idle["MB"])}
    work, peer = f"/train {most:,} series of 60 months", "ten times a tenth of the series"
    yield Comparison(work, "s", whole, peer, in_step, 0.8, ("MB",))


CASES = {
    **{f"forecast.accuracy.{name}": partial(accuracy, one) for name, one in SETS.items()},
    **{f"forecast.speed.{name}": partial(speed, one) for name, one in SETS.items()},
    "forecast.growth": growth,
}
