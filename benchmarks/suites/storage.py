"""What stored tables cost: the disk and time of appends, and the memory of reading long texts."""

import socket
from contextlib import ExitStack
from statistics import median

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from benchmarks import servers
from benchmarks.comparison import Comparison, within
from benchmarks.run import timed
from benchmarks.suites.jobs import send_file

_APPENDED_ROWS = 1000
_TEXT_BYTES = 40_000
_JOB_MB = 400
_STALLED = 30


def _orders(start, rows):
    rng = np.random.default_rng(start)
    columns = {"id": np.arange(start, start + rows), "shop": rng.choice(list("abcdefgh"), rows)}
    return pl.DataFrame(columns | {f"x{n}": rng.standard_normal(rows) for n in range(5)})


def _megabytes(paths):
    return sum(path.stat().st_size for path in paths if path.is_file()) / 2**20


def appends(run):
    count, seconds = 10 if run.smoke else run.rows(300), []
    with servers.installed(run, workers=0) as server:
        for number in range(count):
            content = _orders(number * _APPENDED_ROWS, _APPENDED_ROWS).write_csv()
            seconds.append(timed(server.upload, content, "orders", append=True)[0])
        table = {"MB": len(server.get("/datasets/orders/download?format=parquet").content) / 2**20}
    # The server has stopped, so the database's log is merged into its file.
    stored = {"MB": _megabytes([*server.home.glob("blobs/**/*"), *server.home.glob("*.db*")])}
    work, tenth = f"{count:,} appends of {_APPENDED_ROWS:,} rows", count // 10
    yield Comparison(f"{work}: files and database", "MB", stored, "one Parquet file", table, 0.5)
    first, last = ({"ms": 1000 * median(part)} for part in (seconds[:tenth], seconds[-tenth:]))
    yield Comparison(f"{work}: one of the last tenth", "ms", last, "one of the first tenth", first)


def _write_texts(path, rows):
    rng = np.random.default_rng(0)
    words = np.array([rng.bytes(4).hex()[:7] + " " for _ in range(5000)], "S8")

    def group(count):
        x = rng.standard_normal(count)
        texts = [rng.choice(words, _TEXT_BYTES // 8).tobytes().decode() for _ in range(count)]
        return pl.DataFrame({"x": x, "y": 2 * x + rng.standard_normal(count), "text": texts})

    with pq.ParquetWriter(path, group(1).to_arrow().schema) as writer:
        for start in range(0, rows, 200):
            writer.write_table(group(min(200, rows - start)).to_arrow())


def _stall(server, path):
    """Open a download, read until its rows have started, and then read no more."""
    connection = socket.create_connection((server.base_url.host, server.base_url.port))
    headers = f"host: {server.base_url.netloc.decode()}\r\nauthorization: Bearer {servers.KEY}"
    connection.sendall(f"GET {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
    with connection.makefile("rb") as answer:
        assert answer.read(100_000).startswith(b"HTTP/1.1 200")
    return connection


def long_texts(run):
    rows = 200 if run.smoke else run.rows(19_250)
    size = f"{rows * _TEXT_BYTES / 1e6:,.0f} MB of texts"
    _write_texts(path := run.folder() / "texts.parquet", rows)
    with servers.installed(run, workers=0) as server:
        name = send_file(server, path)["name"]
    path.unlink()

    # A new process has none of the upload's memory.
    with servers.installed(run, workers=0, home=server.home) as server:
        with servers.peak_memory(server.process) as memory:
            server.upload("x,y,text\n1.5,2.5,a few more words\n", name, append=True)
        yield within(f"{size}: the API, appending a row", "MB", memory, 1000)
    for format in ("csv", "parquet"):
        route = f"/datasets/{name}/download?format={format}"
        with servers.installed(run, workers=0, home=server.home) as server:
            with servers.peak_memory(server.process) as memory, server.stream("GET", route) as body:
                assert sum(map(len, body.raise_for_status().iter_raw()))
            yield within(f"{size}: the API, sending {format}", "MB", memory, 1000)
    with servers.installed(run, workers=0, home=server.home) as server:
        with servers.peak_memory(server.process) as memory, ExitStack() as stack:
            for _ in range(_STALLED):
                stack.enter_context(_stall(server, f"/datasets/{name}/download"))
        yield within(f"{size}: the API, with {_STALLED} stalled downloads", "MB", memory, 1000)
    with servers.installed(run, workers=1, job_memory_mb=_JOB_MB, home=server.home) as server:
        body = {"dataset": name, "algorithm": "linear_regression", "target": "y", "features": ["x"]}
        with servers.peak_memory(*server.job_processes()) as memory:
            servers.succeeded(server, "/train", **body)
        yield Comparison(f"{size}: a job on one number, limited to {_JOB_MB} MB more", "MB", memory)


CASES = {"storage.appends": appends, "storage.long_texts": long_texts}
