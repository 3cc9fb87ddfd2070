"""Turns the Python values of a query's rows into typed columns, a bounded batch at a time."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from types import NoneType
from typing import Any

import polars as pl
from sqlalchemy import Result

from service.errors import InvalidError
from service.limits import Limits
from service.tables.files.source import check_size, column_names
from service.tables.ingest import rule_for
from service.tables.parquet import write_batches
from service.tables.rules import ColumnType
from service.tables.series import is_int64

_FIRST_ROWS = 16
_BATCH_CELLS = 200_000
_BATCH_BYTES = 8 * 2**20


def write_rows(
    result: Result[*tuple[Any, ...]], target: Path, limits: Limits
) -> dict[str, ColumnType | None] | None:
    """Write the rows as Parquet. Return the type of each column that has values, or None if empty.

    A later batch may widen a column, or bring its first value, so the batches wait on disk until
    all have been seen.
    """
    names, _ = column_names(list(result.keys()), limits)
    parts, widest, size = list[Path](), pl.DataFrame(schema=dict.fromkeys(names, pl.Null)), 0
    for batch in _batches(result, names):
        check_size(size := size + int(batch.estimated_size()), limits.unpacked_bytes)
        widest = pl.concat([widest, batch.clear()], how="vertical_relaxed")
        parts.append(target.with_name(f"batch-{len(parts)}.arrow"))
        batch.write_ipc(parts[-1], compression="lz4")

    def widened(part: Path) -> pl.DataFrame:
        batch = pl.read_ipc(part.read_bytes())
        part.unlink()
        return batch.cast(widest.schema).cast({pl.Null: pl.String})

    if not write_batches(map(widened, parts), target):
        return None
    return {
        name: None if dtype == pl.Null else rule_for(dtype, None).type
        for name, dtype in widest.schema.items()
    }


def _batches(result: Result[*tuple[Any, ...]], names: list[str]) -> Iterator[pl.DataFrame]:
    """Fetch few rows at first, and then as many as the size of the last ones allows."""
    count = _FIRST_ROWS
    while rows := result.fetchmany(count):
        batch = pl.DataFrame(map(_column, names, zip(*rows, strict=True)))
        fitting = int(_BATCH_BYTES * count / (batch.estimated_size() + 1))
        count = max(1, min(2 * count, _BATCH_CELLS // len(names), fitting))
        yield batch


def _column(name: str, values: Sequence[Any]) -> pl.Series:
    kinds = set(map(type, values)) - {NoneType}

    def converted(convert: Any, dtype: Any = None) -> pl.Series:
        return pl.Series(name, [None if one is None else convert(one) for one in values], dtype)

    if kinds in ({int}, {Decimal}) and all(_is_whole(one) for one in values if one is not None):
        # An id that is too long for an integer would lose digits as a float.
        fits = all(is_int64(int(one)) for one in values if one is not None)
        return converted(int, pl.Int64) if fits else converted(str)
    if kinds in (set(), {bool}, {float}, {str}, {bytes}, {date}):
        return pl.Series(name, values)
    if kinds <= {int, float, Decimal}:
        return converted(float)
    if kinds == {datetime}:
        return converted(lambda moment: moment.astimezone(UTC) if moment.tzinfo else moment)
    if kinds == {time}:
        return converted(lambda clock: clock.replace(tzinfo=None))
    if kinds == {timedelta}:
        return converted(timedelta.total_seconds)
    if bytes in kinds:
        raise InvalidError(f"Column {name!r} mixes bytes with other values: cast it in the query.")
    return converted(_as_text)


def _is_whole(value: int | Decimal) -> bool:
    """Whether the database stores a number without decimal places, which 2.00 is not."""
    return isinstance(value, int) or value.as_tuple().exponent == 0


def _as_text(value: Any) -> str:
    if isinstance(value, list | dict | bool):
        return json.dumps(value, default=str, ensure_ascii=False, separators=(",", ":"))
    return str(value)
