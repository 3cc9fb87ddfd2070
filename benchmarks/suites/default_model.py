"""`auto` beside LightGBM, CatBoost and AutoGluon: loss on test rows, CPU time and one row's time.

The peers take long, so their figures are kept by `benchmarks.saved`.
"""

import json
import subprocess
from functools import partial
from statistics import geometric_mean, median

import numpy as np
import psutil

from benchmarks import data, environments, scores, servers, tables
from benchmarks.comparison import Comparison, against, within
from benchmarks.run import timed
from benchmarks.saved import saved
from benchmarks.suites.quality import answers, trained

# Each peer's function in `benchmarks.peers.automl`, and the most that our loss may be of its loss.
PEERS = {
    "LightGBM": ("lightgbm", None),
    "CatBoost": ("catboost", 0.98),
    "AutoGluon": ("autogluon", 0.98),
    "AutoGluon, bagged": ("bagged_autogluon", 1.0),
}
# On a single table, our loss may be this many times a peer's.
_MAX_LOSS_RATIO = 1.05

# The portfolio was chosen on the first group of tables, and is reported on the second.
GROUPS = {
    "tuning": [
        "titanic", "concrete", "tables/attrition", "tables/bird_strikes", "tables/salaries",
        "tables/telco_churn", "california_housing", "letter", "tables/chemistry_scores",
    ],
    "held_out": [
        "breast_cancer_wdbc", "tables/orange_juice", "tables/saratoga_houses", "tables/caravan",
        "tables/aggression", "tables/taxi_tips", "tables/incomes", "tables/flight_delays", "adult",
        "diamonds",
    ],
}  # fmt: skip


def loss(name, parts, outputs):
    """The log loss of probabilities, or the RMSE of numbers, on the test rows."""
    truth = parts.test["y"].to_numpy()
    if name not in tables.CLASSES:
        return scores.rmse(data.Problem(None, None, None, truth), outputs)["RMSE"]
    codes = np.searchsorted(tables.classes_of(parts), truth)
    return float(-np.log(np.maximum(outputs[np.arange(len(codes)), codes], 1e-15)).mean())


def peer_figures(run, peer, name):
    """A peer's saved figures for these rows, which are measured first if there are none."""
    parts, function = tables.train_test_split(run, name), PEERS[peer][0]

    def measure():
        folder, task = run.folder(), "classification" if name in tables.CLASSES else "regression"
        parts.train.write_parquet(folder / "train.parquet")
        parts.test.drop("y").write_parquet(folder / "test.parquet")
        module = [
            environments.interpreter("automl"),
            "-W",
            "ignore",
            "-m",
            "benchmarks.peers.automl",
        ]
        variables = environments.variables() | {"OMP_NUM_THREADS": "1"}
        subprocess.run([*module, function, task, folder], env=variables, check=True)
        figures = {"loss": loss(name, parts, np.load(folder / "answers.npy"))}
        return figures | json.loads((folder / "figures.json").read_text())

    return saved(f"{name.rpartition('/')[2]}.{function}", parts, measure)


def cpu_seconds(server):
    """The CPU time of a server and its workers so far."""
    root = psutil.Process(server.process.pid)
    return sum(sum(member.cpu_times()[:4]) for member in [root, *root.children(recursive=True)])


def our_figures(run, name):
    """Our time is the upload and the whole job, and our row is a whole request over HTTP."""
    parts, server = tables.train_test_split(run, name), run.shared(servers.installed)
    before = cpu_seconds(server)
    task = "classification" if name in tables.CLASSES else "regression"
    _, model, _ = trained(run, parts.train, target="y", task=task)
    seconds, test = cpu_seconds(server) - before, parts.test.drop("y")
    outputs = answers(
        server, model, test, "predictions" if task == "regression" else "probabilities"
    )
    row = median(timed(server.predict, model, test[:1].to_dicts())[0] for _ in range(21))
    return {"loss": loss(name, parts, outputs), "CPU s": seconds, "ms for 1 row": 1000 * row}


def one_table(name, run):
    peers = [
        (peer, peer_figures(run, peer, name), goal and 1 / _MAX_LOSS_RATIO)
        for peer, (_, goal) in PEERS.items()
        if run.wants(peer)
    ]
    return against(name.rpartition("/")[2], "loss", our_figures(run, name), peers)


def group(names, run):
    """A line for each table and peer, then the geometric means for each peer."""
    lines = [line for name in names[: run.turns(len(names))] for line in one_table(name, run)]
    yield from lines
    for peer, (_, goal) in PEERS.items():
        if pairs := [(line.ours, line.theirs) for line in lines if line.peer == peer]:
            ours, theirs = (
                {unit: geometric_mean(figures[unit] for figures in side) for unit in side[0]}
                for side in zip(*pairs, strict=True)
            )
            yield Comparison("geometric mean", "loss", ours, peer, theirs, goal and 1 / goal)
            if peer == "AutoGluon":
                yield Comparison("geometric mean", "CPU s", ours, peer, theirs, 2)


def million_rows(run):
    X, y, _, _ = data.classes(run.rows(1_000_000), 20)
    seconds = trained(run, data.frame(X, y), target="y")[2]
    yield within(f"/train {len(y):,} × 20", "s", seconds, 600)


CASES = {
    "long.auto.million_rows": million_rows,
    "auto.small": partial(group, GROUPS["held_out"][:3]),
    **{f"long.auto.{title}": partial(group, names) for title, names in GROUPS.items()},
}
