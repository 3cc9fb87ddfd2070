"""Opens a stored table for a job: in memory if there is room, and otherwise streamed."""

from collections.abc import Iterable

from algorithms import memory, parallel
from service.tables.rows.shards import FileShards
from service.tables.rows.streamed_table import StreamedTable, working_bytes
from service.tables.rows.table import Table
from service.tables.schema import match_name
from service.tables.stored import StoredTable

# The shares of the job's memory that one thread, and all threads together, may take for shards.
_SHARD_SHARE = 1 / 8
_THREADS_SHARE = 1 / 3
_MIN_SHARD_ROWS = 256
_MAX_SHARD_BYTES = 64 * 2**20


def open_table(
    stored: StoredTable, columns: Iterable[str] | None = None, *, as_written: bool = False
) -> Table:
    """Load the table if there is room to train on it in memory, and stream it otherwise.

    Only the cells of `columns` are read, though `Table.columns` still describes them all. With
    `as_written`, the hidden columns of uploaded text are read too.
    """
    names = _names_to_read(stored, columns, as_written)
    working = working_bytes(stored.info.columns, {name: stored.row_bytes([name]) for name in names})
    if stored.info.rows * working <= memory.budget():
        return Table(stored.scan(names).collect().rechunk(), stored.info.columns)
    return stream_table(stored, names, as_written=as_written)


def stream_table(
    stored: StoredTable, columns: Iterable[str] | None = None, *, as_written: bool = False
) -> StreamedTable:
    """Cut the table into shards, and limit the threads so that each has room for one shard."""
    names = _names_to_read(stored, columns, as_written)
    cell_bytes = {name: stored.row_bytes([name]) for name in names}
    overhead = working_bytes(stored.info.columns, cell_bytes) / sum(cell_bytes.values())
    room = min(_SHARD_SHARE * memory.budget() / overhead, _MAX_SHARD_BYTES)
    shard_bytes = max(room, _MIN_SHARD_ROWS * 8 * len(names))
    shards = FileShards.of(stored, names, shard_bytes)
    if len(shards.sizes) > 1:
        working = overhead * min(shard_bytes, max(shards.sizes) * sum(cell_bytes.values()))
        parallel.limit_threads(_THREADS_SHARE * memory.budget() / working)
    return StreamedTable(shards, stored.info.columns, cell_bytes)


def _names_to_read(
    stored: StoredTable, columns: Iterable[str] | None, as_written: bool
) -> list[str]:
    names, known = stored.names, set(stored.names)
    if columns is not None:
        wanted = {name if name in known else match_name(name, names) for name in columns}
        names = [name for name in names if name in wanted] or names[:1]
    return stored.with_written(names) if as_written else names
