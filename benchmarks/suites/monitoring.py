"""What monitoring and logging cost the one-row rate, and joining outcomes to a large log."""

import sys
import time
from contextlib import closing

import numpy as np
import orjson
import polars as pl

from benchmarks import servers
from benchmarks.comparison import Comparison
from benchmarks.run import timed
from benchmarks.suites import serving
from service.settings import Settings
from service.store.prediction_log import SCHEMA, PredictionLog
from service.store.store import Store

_WITHOUT_MONITOR = """
from service.monitoring.recorder import Recorder
Recorder.observe = lambda *_: None
from service.cli import main
main()
"""
_OUTCOMES, _ROWS_PER_WRITE = 100, 500_000


def cost(run):
    problem = serving.table(run)
    launcher = sys.executable, "-c", _WITHOUT_MONITOR
    with servers.on_one_core(run) as server, servers.on_one_core(run, launcher) as bare:
        loads = {}
        for side, one in (("on", server), ("off", bare)):
            serving.train(run, one, "logistic", problem)
            loads[side] = serving.load_of(one, "objects", "logistic", problem.test, 1)
        bodies = enumerate(map(orjson.loads, loads["on"].bodies))
        with_ids = [orjson.dumps(body | {"ids": [f"row-{at}"]}) for at, body in bodies]
        loads["ids"] = loads["on"]._replace(bodies=with_ids)
        # A turn spans several flushes, so that the background work is paid for within it.
        turns = [
            {
                side: load.measure(run, 1 if run.smoke else 4)["req/s"]
                for side, load in loads.items()
            }
            for _ in range(1 if run.smoke else 3)
        ]
    rates = {side: {"req/s": float(np.median([turn[side] for turn in turns]))} for side in loads}
    yield Comparison("One row, monitored", "req/s", rates["on"], "unmonitored", rates["off"], 0.95)
    yield Comparison("One row with an id", "req/s", rates["ids"], "with none", rates["on"], 0.8)


def join(run):
    problem, random, figures = serving.table(run), np.random.default_rng(0), []
    sizes = [run.rows(10_000_000) // 10, run.rows(10_000_000)]
    with servers.installed(run) as server, closing(Store(Settings(home=server.home))) as store:
        serving.train(run, server, "logistic", problem)
        same = {
            "id_is_number": True,
            "time": time.time(),
            "version": 1,
            "shadow": False,
            "user": None,
            "dataset": None,
            "inputs": orjson.dumps(
                dict(zip(serving.COLUMNS, problem.test[0].tolist(), strict=True))
            ),
            "answer": orjson.dumps({"prediction": 1, "probabilities": [0.25, 0.75]}),
        }
        for logged, size in zip([0, *sizes], sizes, strict=False):
            for start in range(logged, size, _ROWS_PER_WRITE):
                ids = pl.DataFrame({"id": np.arange(start, min(start + _ROWS_PER_WRITE, size))})
                rows = ids.with_columns(**{name: pl.lit(value) for name, value in same.items()})
                PredictionLog(store, "logistic").append(rows.cast(SCHEMA), 1)
            seconds = []
            for _ in range(5):
                chosen = random.integers(size, size=_OUTCOMES).tolist()
                body = {"model": "logistic", "ids": chosen, "rows": [{"y": 1}] * _OUTCOMES}
                taken, response = timed(server.post, "/feedback", json=body)
                assert not server.checked(response, 200)["unknown"]
                seconds.append(taken)
            figures.append({"ms": 1000 * float(np.median(seconds))})
    work = f"{_OUTCOMES} scattered outcomes joined to a log of {sizes[1]:,} rows"
    yield Comparison(work, "ms", figures[1], "a tenth of the log", figures[0], 0.33)


CASES = {"monitoring.cost": cost, "monitoring.join": join}
