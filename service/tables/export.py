"""A stored table on its way out: as JSON values, as CSV, as covariances."""

from collections.abc import Iterator
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from polars import selectors

from algorithms.arrays import Floats
from service.errors import InvalidError
from service.tables.parquet import slices
from service.tables.rules import NUMERIC
from service.tables.schema import Column

MAX_CORRELATED = 1_000

# A spreadsheet runs what starts with one of these, but shows a signed number as it is.
_FORMULA = r"^\s*[=+\-@＝＋－＠]|^[\t\r]"
_SIGNED_NUMBER = r"^[+-][0-9]*\.?[0-9]+$"


def as_json(frame: pl.DataFrame) -> list[dict[str, Any]]:
    """Row objects of plain values: dates in ISO 8601, images in base64."""
    return _spelled(frame).to_dicts()


def read_rows(path: Path, start: int, count: int) -> list[dict[str, Any]]:
    """Up to `count` row objects, from row `start`."""
    return as_json(pl.scan_parquet(path, glob=False).slice(start, count).collect())


def csv_chunks(path: Path) -> Iterator[bytes]:
    """The table as CSV, piece by piece. An apostrophe goes before any text that could run."""
    table = pl.scan_parquet(path, glob=False)
    names = table.collect_schema().names()
    yield _csv(pl.DataFrame([[name] for name in names], orient="col"))
    for batch in slices(table):
        yield _csv(_spelled(batch))


def correlation(path: Path, columns: list[Column]) -> dict[str, Any]:
    """Sample covariances and Pearson correlations, each over the rows that have both values."""
    chosen = [column for column in columns if column.type in NUMERIC]
    if len(chosen) > MAX_CORRELATED:
        raise InvalidError(
            f"The dataset has {len(chosen):,} numeric columns, and correlations are limited to"
            f" {MAX_CORRELATED:,}."
        )
    names = [column.name for column in chosen]
    means = np.array([column.mean or 0.0 for column in chosen])
    pairs, sums, squares, products = np.zeros((4, len(names), len(names)))
    table = pl.scan_parquet(path, glob=False).select(selectors.by_name(names).cast(pl.Float64))
    with np.errstate(all="ignore"):
        for batch in slices(table) if names else ():
            values = batch.to_numpy() - means
            present = np.isfinite(values).astype(np.float64)
            values[present == 0] = 0
            pairs += present.T @ present
            sums += values.T @ present
            squares += (values * values).T @ present
            products += values.T @ values
        scatter = products - sums * sums.T / pairs
        spread = squares - sums * sums / pairs
        spread = np.sqrt(np.where(spread > 1e-12 * squares, spread, np.nan))
        covariance, pearson = scatter / (pairs - 1), (scatter / spread / spread.T).clip(-1, 1)
    covariance[pairs < 2] = np.nan
    return {"columns": names, "covariance": _lists(covariance), "correlation": _lists(pearson)}


def _lists(matrix: Floats) -> list[list[float | None]]:
    return [[value if isfinite(value) else None for value in row] for row in matrix.tolist()]


def _spelled(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(
        selectors.date().dt.to_string("%Y-%m-%d"),
        selectors.datetime(time_zone=None).dt.to_string("%Y-%m-%dT%H:%M:%S%.f"),
        selectors.datetime(time_zone="*").dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ"),
        selectors.binary().bin.encode("base64"),
    )


def _csv(frame: pl.DataFrame) -> bytes:
    text = selectors.string().as_expr()
    runs = text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER)
    safe = frame.with_columns(pl.when(runs).then("'" + text).otherwise(text).name.keep())
    return safe.write_csv(include_header=False).encode()
