"""Exports a stored table as JSON values, as CSV or as a covariance matrix."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from math import isfinite
from pathlib import Path
from threading import Semaphore
from typing import Any

import numpy as np
import polars as pl
from polars import selectors

from algorithms.arrays import Floats
from service.errors import InvalidError
from service.tables.parquet import write_batches
from service.tables.rules import NUMERIC
from service.tables.schema import Column
from service.tables.stored import StoredTable
from service.tables.written import has_offsets, in_utc, written_name

MAX_CORRELATED = 1_000

# A stalled download holds one piece. A wide table gets larger pieces, as each column has a cost.
_DOWNLOAD_PIECE_BYTES = 2 * 2**20
_DOWNLOAD_BYTES_PER_COLUMN = 2**10
# Each piece goes over its whole row group, and one that 0.1.0 wrote may be very large.
_MAX_PIECES_PER_GROUP = 128
# Decoding a piece briefly takes much more memory than the piece, so downloads take turns.
_decoders = Semaphore(2)
_exporters = Semaphore(2)
_EXPORT_PIECE_BYTES = 8 * 2**20

# A spreadsheet runs what starts with one of these, but shows a signed number as it is.
_FORMULA = r"^\s*[=+\-@＝＋－＠]|^[\t\r]"
_SIGNED_NUMBER = r"^[+-][0-9]*\.?[0-9]+$"


def as_json(frame: pl.DataFrame) -> list[dict[str, Any]]:
    """Return row objects of plain values, with dates in ISO 8601 and images in base64."""
    return _formatted(frame).to_dicts()


def read_rows(table: StoredTable, start: int, count: int) -> list[dict[str, Any]]:
    """Return up to `count` row objects, from row `start`."""
    return as_json(_with_offsets(table.read(start, count, _names_to_read(table)), table))


def csv_chunks(table: StoredTable) -> Iterator[bytes]:
    """Yield the table as CSV. An apostrophe goes before text that a spreadsheet would run."""
    yield _csv(pl.DataFrame([[name] for name in table.names], orient="col"))
    max_bytes = max(
        _DOWNLOAD_PIECE_BYTES,
        _DOWNLOAD_BYTES_PER_COLUMN * len(table.names),
        *(part.layout.group_bytes / _MAX_PIECES_PER_GROUP for part in table.parts),
    )
    names = _names_to_read(table)
    for span in table.spans(names, max_bytes):
        with _decoders:
            chunk = _csv(_formatted(_with_offsets(table.scan_span(span, names).collect(), table)))
        yield chunk


def parquet_file(table: StoredTable, folder: Path) -> Path:
    """Put the table in `folder` as one Parquet file, and return that.

    Downloads of the same version, whose folders lie side by side, share that file.
    """
    path = folder / f"{table.parts[-1].path.stem}.export"
    with _exporters:
        for other in folder.parent.glob(f"*/{path.name}"):
            with suppress(OSError):
                path.hardlink_to(other)
                return path
        write_batches(chain(table.pieces(None, _EXPORT_PIECE_BYTES), [table.read(0, 0)]), path)
    return path


def correlation(table: StoredTable) -> dict[str, Any]:
    """Return sample covariances and Pearson correlations, over the rows that have both values."""
    chosen = [column for column in table.info.columns if column.type in NUMERIC]
    if len(chosen) > MAX_CORRELATED:
        raise InvalidError(
            f"The dataset has {len(chosen):,} numeric columns, and correlations are limited to"
            f" {MAX_CORRELATED:,}."
        )
    names = [column.name for column in chosen]
    means = np.array([column.mean or 0.0 for column in chosen])
    pairs, sums, squares, products = np.zeros((4, len(names), len(names)))
    with np.errstate(all="ignore"):
        for batch in table.pieces(names) if names else ():
            values = batch.cast(pl.Float64).to_numpy() - means
            present = np.isfinite(values).astype(np.float64)
            values[present == 0] = 0
            pairs += present.T @ present
            sums += values.T @ present
            squares += (values * values).T @ present
            products += values.T @ values
        scatter = products - sums * sums.T / pairs
        norms = squares - sums * sums / pairs
        norms = np.sqrt(np.where(norms > 1e-12 * squares, norms, np.nan))
        covariance, pearson = scatter / (pairs - 1), (scatter / norms / norms.T).clip(-1, 1)
    covariance[pairs < 2] = np.nan
    return {"columns": names, "covariance": _lists(covariance), "correlation": _lists(pearson)}


def _lists(matrix: Floats) -> list[list[float | None]]:
    return [[value if isfinite(value) else None for value in row] for row in matrix.tolist()]


def _local_times(table: StoredTable) -> list[Column]:
    return [one for one in table.info.columns if has_offsets(one.name, one.rule, table.schema)]


def _names_to_read(table: StoredTable) -> list[str]:
    return table.names + [written_name(column.name) for column in _local_times(table)]


def _with_offsets(frame: pl.DataFrame, table: StoredTable) -> pl.DataFrame:
    """Spell each local time with the offset that it came with, so that its instant is not lost."""
    for column in _local_times(table):
        local = selectors.by_name(column.name).as_expr()
        minutes = (local - in_utc(column.name, column.rule)).dt.total_minutes()
        clock = (minutes.abs() * 60_000_000_000).cast(pl.Time, strict=False).dt.to_string("%H:%M")
        offset = pl.when(minutes < 0).then(pl.lit("-")).otherwise(pl.lit("+")) + clock
        text = local.dt.to_string("%Y-%m-%dT%H:%M:%S%.f") + offset.fill_null("")
        frame = frame.with_columns(text).drop(selectors.by_name(written_name(column.name)))
    return frame


def _formatted(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(
        selectors.date().dt.to_string("%Y-%m-%d"),
        selectors.datetime(time_zone=None).dt.to_string("%Y-%m-%dT%H:%M:%S%.f"),
        selectors.datetime(time_zone="*").dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ"),
        selectors.by_dtype(pl.Time).dt.to_string("%H:%M:%S%.f"),
        selectors.binary().bin.encode("base64"),
    )


def _csv(frame: pl.DataFrame) -> bytes:
    text = selectors.string().as_expr()
    runs = text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER)
    safe = frame.with_columns(pl.when(runs).then("'" + text).otherwise(text).name.keep())
    return safe.write_csv(include_header=False).encode()
