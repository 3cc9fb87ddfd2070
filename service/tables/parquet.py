"""Parquet, the form in which every table rests."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

_GROUP_ROWS = 100_000
_GROUP_CELLS = 8_000_000
_SLICE_CELLS = 2_000_000


def row_count(table: pl.LazyFrame) -> int:
    return int(table.select(pl.len()).collect(engine="streaming").item())


def flat(table: pl.LazyFrame) -> pl.LazyFrame:
    """Every column as numbers, booleans, dates, bytes or text. A list becomes its JSON."""
    columns = []
    for at, (name, dtype) in enumerate(table.collect_schema().items()):
        cells = pl.nth(at)
        if dtype.is_nested():
            text = pl.struct(v=cells).struct.json_encode().str.slice(5).str.strip_suffix("}")
            cells = pl.when(cells.is_not_null()).then(text)
        elif dtype == pl.Duration:
            cells = cells.dt.total_microseconds() / 1e6
        elif isinstance(dtype, pl.Decimal):
            cells = cells.cast(pl.Float64 if dtype.scale else pl.Int128)
        elif not dtype.is_numeric() and dtype not in (pl.Boolean, pl.Date, pl.Datetime, pl.Binary):
            cells = cells.cast(pl.String)
        columns.append(cells.alias(name))
    return table.select(columns)


def slices(table: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """A scanned file, piece by piece. A reader who stops halfway leaves nothing running."""
    rows = row_count(table)
    step = group_rows(len(table.collect_schema()), _SLICE_CELLS)
    return (table.slice(start, step).collect() for start in range(0, rows, step))


def write(table: pl.LazyFrame, target: Path) -> None:
    """Store a table in row groups that jobs can stream."""
    rows = group_rows(len(table.collect_schema()))
    table.sink_parquet(target, compression="zstd", compression_level=1, row_group_size=rows)


def write_batches(batches: Iterator[pl.DataFrame], target: Path) -> bool:
    """Store batches as they come, and tell whether there were any."""
    first, second = next(batches, None), next(batches, None)
    if first is None:
        return False
    if second is None:
        write(first.lazy(), target)
        return True
    errors: list[BaseException] = []

    def feed(*_: object) -> Iterator[pl.DataFrame]:
        # Polars would wrap an error in one of its own.
        try:
            yield from chain([first, second], batches)
        except BaseException as error:
            errors.append(error)

    write(register_io_source(feed, schema=first.schema), target)
    if errors:
        raise errors[0]
    return True


def group_rows(width: int, cells: int = _GROUP_CELLS) -> int:
    return min(_GROUP_ROWS, max(1_000, cells // max(width, 1)))
