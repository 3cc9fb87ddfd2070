"""Updates the statistics of a large table after an append, without reading all of it again."""

from collections import Counter
from math import log, sqrt

import polars as pl

from service.tables.rules import Rule
from service.tables.schema import Column, Frequency, TableInfo, Value
from service.tables.statistics import COMMONEST, EXACT_ROWS, describe
from service.tables.stored import StoredTable

# All columns are described afresh whenever the table has grown by this factor.
_REFRESH_GROWTH = 1.1
_EXACT_BYTES = 256 * 2**20


def can_update(old: StoredTable, rows: int) -> bool:
    """Return whether `old`, on growing to `rows`, is too large to be described afresh."""
    old_rows = old.info.rows
    is_large = old_rows > EXACT_ROWS or old_rows * old.row_bytes(old.names) > _EXACT_BYTES
    return is_large and _refreshes(old_rows) == _refreshes(rows)


def updated_columns(old: TableInfo, added: pl.LazyFrame, whole: pl.LazyFrame) -> list[Column]:
    """Describe `whole`, which is the old table followed by the `added` rows.

    Counts, ranges, means and deviations combine exactly. Only a column that shows some of its
    value counts, and not all, has to be read again.
    """
    rules: dict[str, Rule] = {column.name: column.rule for column in old.columns}
    rows, described = describe(added, rules, set())
    columns = {
        column.name: _combined(column, old.rows - column.missing, new, rows - new.missing)
        for column, new in zip(old.columns, described, strict=True)
    }
    if unknown := {name: rules[name] for name, column in columns.items() if column is None}:
        columns |= {column.name: column for column in describe(whole, unknown, set())[1]}
    return [column for column in columns.values() if column]


def _refreshes(rows: int) -> int:
    return int(log(rows, _REFRESH_GROWTH))


def _combined(old: Column, old_count: int, new: Column, new_count: int) -> Column | None:
    """Combine the statistics of two runs of rows, or return None if they do not say enough."""
    column = old.model_copy(update={"missing": old.missing + new.missing})
    if not new_count:
        return column
    count = old_count + new_count
    if old.commonest or not old_count:
        counts = Counter[Value]()
        for frequency in old.commonest + new.commonest:
            counts[frequency.value] += frequency.count
        if not old_count or counts.total() < count or len(counts) > COMMONEST:
            return None
        ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
        column.commonest = [Frequency(value=value, count=times) for value, times in ranked]
        column.distinct = len(counts)
    else:
        # A value is taken to be new as often as the old values differ from each other.
        column.distinct += new.distinct * old.distinct // old_count
    if old.min is not None:
        values = [value for value in (old.min, old.max, new.min, new.max) if value is not None]
        values.sort(key=lambda value: value.removesuffix("Z") if isinstance(value, str) else value)
        column.min, column.max = values[0], values[-1]
    if old.mean is not None and new.mean is not None:
        shift = new.mean - old.mean
        within = (old_count - 1) * (old.std or 0) ** 2 + (new_count - 1) * (new.std or 0) ** 2
        column.mean = old.mean + shift * new_count / count
        column.std = sqrt((within + shift * shift * old_count * new_count / count) / (count - 1))
    return column
