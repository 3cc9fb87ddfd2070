"""Updates the statistics of a large table after an append, without reading all of it again."""

from collections import Counter
from math import log, sqrt

import polars as pl

from service.tables.rules import Rule
from service.tables.schema import Column, Frequency, TableInfo, Value
from service.tables.statistics import COMMONEST, EXACT_ROWS, describe, may_be_sentinel
from service.tables.stored import StoredTable

# All columns are described afresh whenever the table has grown by this factor.
_REFRESH_GROWTH = 1.1
# Up to these sizes, describing the whole table adds little to the time of an append.
_SMALL_ROWS, _SMALL_BYTES = 20_000, 32 * 2**20
# Training chooses tasks and counts classes by the number of values, so up to here it stays exact.
_FEW_VALUES = 1000


def can_update(old: StoredTable, rows: int) -> bool:
    """Return whether `old`, on growing to `rows`, is too large to be described afresh."""
    old_rows = old.info.rows
    is_large = old_rows > _SMALL_ROWS or old_rows * old.row_bytes(old.names) > _SMALL_BYTES
    return is_large and _refreshes(old_rows) == _refreshes(rows)


def updated_columns(old: TableInfo, added: pl.LazyFrame, whole: pl.LazyFrame) -> list[Column]:
    """Describe `whole`, which is the old table followed by the `added` rows.

    Counts, ranges, means and deviations combine exactly. A column is read again only if that is
    the one way to count its categories or its few values, or to judge a new sentinel.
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
    elif old.distinct <= _FEW_VALUES and count <= EXACT_ROWS:
        if not _holds_every_value(old, new):
            return None
    else:
        # A value is taken to be new as often as the old values differ from each other.
        column.distinct += new.distinct * old.distinct // old_count
    if old.min is not None:
        values = [value for value in (old.min, old.max, new.min, new.max) if value is not None]
        values.sort(key=lambda value: value.removesuffix("Z") if isinstance(value, str) else value)
        column.min, column.max = values[0], values[-1]
        if any(map(may_be_sentinel, {column.min, column.max} - {old.min, old.max})):
            return None
    if old.mean is not None and new.mean is not None:
        shift = new.mean - old.mean
        within = (old_count - 1) * (old.std or 0) ** 2 + (new_count - 1) * (new.std or 0) ** 2
        column.mean = old.mean + shift * new_count / count
        column.std = sqrt((within + shift * shift * old_count * new_count / count) / (count - 1))
    return column


def _holds_every_value(old: Column, new: Column) -> bool:
    """Whether the old rows have each integer of a range, such as hours, and the new stay in it."""
    if old.type != "integer":
        return False
    low, high, new_low, new_high = (int(end or 0) for end in (old.min, old.max, new.min, new.max))
    return old.distinct == high - low + 1 and low <= new_low and new_high <= high
