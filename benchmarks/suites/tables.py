"""Uploads of awkward shapes: very many columns, and very many empty lines."""

import numpy as np
import polars as pl

from benchmarks import servers
from benchmarks.comparison import Comparison, within
from benchmarks.run import timed
from benchmarks.suites.jobs import send_file


def _measured_upload(server, path):
    with servers.peak_memory(server.process) as memory:
        seconds = timed(send_file, server, path)[0]
    return memory | {"s": seconds}


def wide(run):
    """Upload 20 rows at two widths. Ten times the columns should take about ten times as long."""
    path, rng, figures = run.folder() / "wide.csv", np.random.default_rng(0), []
    columns = min(run.rows(20_000), 20_000)
    with servers.installed(run, workers=0) as server:
        # The first upload loads the readers.
        for width in (2, columns // 10, columns):
            pl.DataFrame(rng.normal(size=(20, width)).round(4)).write_csv(path)
            figures.append(_measured_upload(server, path))
    work = f"20 rows of {columns:,} columns"
    yield within(work, "s", figures[2], 10)
    yield Comparison(work, "s", figures[2], "a tenth of the columns", figures[1], 1 / 15)


def empty_lines(run):
    path, lines = run.folder() / "empty.csv", run.rows(10_000_000)
    path.write_bytes(b"a,b\n1,2\n" + b"\n" * lines + b"3,4\n")
    with servers.installed(run, workers=0) as server:
        yield within(f"{lines:,} empty lines", "s", _measured_upload(server, path), 3)


CASES = {"tables.wide": wide, "tables.empty_lines": empty_lines}
