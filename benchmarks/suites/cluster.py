"""Jobs on a Ray cluster of one-core nodes, all on this machine."""

import os
from contextlib import suppress
from functools import partial

import numpy as np
import psutil

from benchmarks import servers
from benchmarks.comparison import Comparison
from benchmarks.run import timed
from benchmarks.suites.jobs import uploaded
from benchmarks.suites.scale import tall_dataset
from tests.clusters import ray_cluster

_GRID = {"min_leaf": [1, 3, 10, 30], "column_share": [0.2, 0.35, 0.5, 0.8]}
GRIDS = {16: _GRID, 64: _GRID | {"max_depth": [8, 12, 20, None]}}
_SHARD_ROWS = 100_000


def confine(processes, core):
    """Keep running processes, their threads and their children to one core."""
    for process in processes:
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            for thread in process.threads():
                os.sched_setaffinity(thread.id, {core})
            confine(process.children(), core)


def two_nodes(run):
    """Searches on one Ray node, and again once a second has joined. Each has a core of its own."""
    rows, figures = run.rows(100_000), {count: [] for count in GRIDS}
    with (
        ray_cluster(nodes=1) as cluster,
        servers.installed(run, workers=1, ray_address=cluster.address) as server,
    ):
        dataset = uploaded(run, server, rows, 30)[1]["ref"]
        body = {"dataset": dataset, "algorithm": "random_forest", "target": "y", "refit": False}
        train = partial(servers.succeeded, server, "/train", **body)
        for core in (servers.SERVER_CORE, servers.CLIENT_CORE):
            if core != servers.SERVER_CORE:
                cluster.add_node()
            confine(cluster.nodes[-1], core)
            train(search={"params": _GRID})  # The worker joins, and the nodes load their kernels.
            for count, grid in GRIDS.items():
                figures[count].append({"s": timed(train, search={"params": grid})[0]})
    for count, (one, two) in figures.items():
        work = f"a search of {count} forests, {rows:,} × 30"
        yield Comparison(work, "s", two, "one node", one, 1.6)


def cpu_seconds(server):
    """Return the CPU seconds used so far by the worker process, and by everything else."""
    [job], machine = server.job_processes(), psutil.cpu_times()
    own = sum(job.cpu_times()[:2])
    return np.array([own, machine.user + machine.nice + machine.system - own])


def shard_costs(run):
    """Measure what one more shard costs the job's own process, and the nodes.

    Only the second can be shared out, so their ratio is the most cores that a job can keep busy.
    """
    shards = (2, 3) if run.smoke else (40, 80)
    with (
        ray_cluster() as cluster,
        servers.installed(
            run, workers=1, ray_address=cluster.address, job_memory_mb=1200
        ) as server,
    ):
        few, *datasets = (
            tall_dataset(run, server, rows)["ref"]
            for rows in (20_000, *(_SHARD_ROWS * count for count in shards))
        )
        forest = {"name": "forest", "algorithm": "random_forest", "target": "y"}
        servers.succeeded(server, "/train", dataset=few, **forest)
        logistic = {"name": "logistic", "algorithm": "logistic_regression", "target": "y"}
        jobs = {
            "/train, logistic": ("/train", logistic),
            "/predict/batch, logistic": ("/predict/batch", {"model": "logistic"}),
            "/predict/batch, forest": ("/predict/batch", {"model": "forest"}),
        }
        for work, (route, body) in jobs.items():
            servers.succeeded(server, route, dataset=few, **body)  # It loads its kernels.
            readings = [cpu_seconds(server)]
            for dataset in datasets:
                servers.succeeded(server, route, dataset=dataset, **body)
                readings.append(cpu_seconds(server))
            [(own, others)] = 1000 * np.diff(readings, 2, axis=0) / (shards[1] - shards[0])
            work = f"{work}: CPU for each {_SHARD_ROWS:,} × 10, in the job's process"
            yield Comparison(work, "ms", {"ms": own}, "on the nodes", {"ms": others})


CASES = {"long.two_nodes": two_nodes, "long.shard_costs": shard_costs}
