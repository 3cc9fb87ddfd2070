"""Opens a stored table in the way that the job's memory allows."""

from pathlib import Path

import polars as pl

from algorithms import memory, parallel
from service.tables.parquet import group_rows
from service.tables.rows.shards import FileShards
from service.tables.rows.streamed_table import StreamedTable, working_bytes
from service.tables.rows.table import Table
from service.tables.schema import TableInfo

# Of the job's memory: what one thread may take for its shard, and what all of them may.
_SHARD_SHARE = 1 / 8
_THREADS_SHARE = 1 / 3
_MIN_SHARD_ROWS = 256
_TEXT_COMPRESSION = 3


def open_table(path: Path, info: TableInfo) -> Table:
    """In memory if there is room to train on it there, otherwise streamed."""
    row_bytes = _row_bytes(path, info)
    if info.rows * working_bytes(info.columns, row_bytes) <= memory.budget():
        return Table(pl.read_parquet(path, glob=False), info.columns)
    return stream_table(path, info)


def stream_table(path: Path, info: TableInfo) -> StreamedTable:
    """In row groups, or equal parts of them. The job keeps only the threads that have room."""
    row_bytes, step = _row_bytes(path, info), group_rows(len(info.columns))
    working = working_bytes(info.columns, row_bytes)
    while step > _MIN_SHARD_ROWS and step * working > _SHARD_SHARE * memory.budget():
        step = -(-step // 2)
    if info.rows > step:
        parallel.limit_threads(_THREADS_SHARE * memory.budget() / (step * working))
    scan = pl.scan_parquet(path, glob=False)
    shards = FileShards(scan.collect_schema(), info.rows, step, scan)
    return StreamedTable(shards, info.columns, row_bytes)


def _row_bytes(path: Path, info: TableInfo) -> float:
    """What a row takes in a frame."""
    types = [column.type for column in info.columns]
    cells = sum(16 if kind in ("category", "text", "image") else 8 for kind in types)
    packing = _TEXT_COMPRESSION if "text" in types else "image" in types
    return cells + packing * path.stat().st_size / max(info.rows, 1)
