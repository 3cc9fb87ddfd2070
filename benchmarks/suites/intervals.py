"""The width and coverage of 90% intervals on test rows, beside MAPIE's round LightGBM."""

import subprocess
from functools import partial
from statistics import geometric_mean, mean

import numpy as np

from benchmarks import environments, tables
from benchmarks.comparison import Comparison, against
from benchmarks.suites.quality import answers, trained

LEVEL = 0.9
PEERS = {"MAPIE, split": "split", "MAPIE, CV+": "cross"}
# The method's constants were chosen on the first four tables.
TABLES = [
    "concrete", "tables/salaries", "california_housing", "tables/chemistry_scores",
    "tables/saratoga_houses", "tables/incomes", "tables/flight_delays", "diamonds",
]  # fmt: skip


def figures(parts, lower, upper):
    y = parts.test["y"].to_numpy()
    covered = (lower <= y) & (y <= upper)
    return {"width": float(np.mean(upper - lower)), "coverage": float(covered.mean())}


def peer_figures(run, method, parts):
    folder = run.folder()
    parts.train.write_parquet(folder / "train.parquet")
    parts.test.drop("y").write_parquet(folder / "test.parquet")
    command = [environments.interpreter("conformal"), "-W", "ignore", "-m"]
    command += ["benchmarks.peers.conformal", method, str(LEVEL), folder]
    subprocess.run(command, env=environments.variables(), check=True)
    return figures(parts, *np.load(folder / "bounds.npy").T)


def one_table(algorithm, name, run):
    parts = tables.train_test_split(run, name)
    server, model, _ = trained(run, parts.train, target="y", task="regression", algorithm=algorithm)
    test = parts.test.drop("y")
    bounds = (answers(server, model, test, side, interval=LEVEL) for side in ("lower", "upper"))
    ours = figures(parts, *bounds)
    peers = [
        (peer, peer_figures(run, method, parts), None)
        for peer, method in PEERS.items()
        if run.wants(peer)
    ]
    return against(name.rpartition("/")[2], "width", ours, peers)


def all_tables(algorithm, run):
    """A line for each table and peer, then the geometric mean of widths and the mean coverage."""
    names = TABLES[: run.turns(len(TABLES))]
    lines = [line for name in names for line in one_table(algorithm, name, run)]
    yield from lines
    for peer in filter(run.wants, PEERS):
        sides = zip(*((line.ours, line.theirs) for line in lines if line.peer == peer), strict=True)
        ours, theirs = (
            {
                "width": geometric_mean(one["width"] for one in side),
                "coverage": mean(one["coverage"] for one in side),
            }
            for side in sides
        )
        yield Comparison("mean", "width", ours, peer, theirs, 1)


CASES = {
    "intervals.boosting": partial(all_tables, "gradient_boosting"),
    "long.intervals.auto": partial(all_tables, "auto"),
}
