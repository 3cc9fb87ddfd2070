"""Computes the statistics of a stored table's columns, and what they say about their meaning."""

import re
from collections import Counter
from math import isfinite
from typing import Any

import polars as pl

from service.tables.export import as_json
from service.tables.names import (
    ends_in_id,
    named_as_code,
    named_as_id,
    named_as_postcode,
    named_as_quantity,
)
from service.tables.parquet import row_count
from service.tables.rules import NUMERIC, WORDS, Rule
from service.tables.schema import Column, Frequency
from service.tables.tokens import UNSPACED

EXACT_ROWS = 1_000_000
_COUNTED_LEVELS = 100_000
COMMONEST = 10
_SAMPLED_ROWS = 2_000
_MIN_COLUMNS_PER_PASS = 16
_COLUMNS_PER_QUERY = 250
_LONG_TEXT = 300

_UNSPACED = re.compile(f"[{UNSPACED}]")
_FRACTION = re.compile(r"-?[0-9]+[.,][0-9]+")
_SENTINEL = re.compile(r"-1|-9+|-[1-9]00+|-32768|99+")


def describe(
    table: pl.LazyFrame, rules: dict[str, Rule], guessed: set[str]
) -> tuple[int, list[Column]]:
    """Count the rows and describe the columns. Those `guessed` may turn from category to text."""
    rows = row_count(table)
    columns: list[Column] = []
    names = list(rules)
    # Exact counts of distinct values keep whole columns in memory, so a few are taken at a time.
    width = max(_MIN_COLUMNS_PER_PASS, EXACT_ROWS // max(rows, 1))
    for start in range(0, len(names), width):
        source = _shortened(table, {name: rules[name] for name in names[start : start + width]})
        frame = source.collect(engine="streaming") if rows <= EXACT_ROWS else None
        chosen = names[start : start + width]
        # The time that Polars takes to plan a query grows faster than its number of columns.
        for first in range(0, len(chosen), _COLUMNS_PER_QUERY):
            part = {name: rules[name] for name in chosen[first : first + _COLUMNS_PER_QUERY]}
            if frame is not None:
                source = pl.DataFrame(list(map(frame.get_column, part))).lazy()
            measured = _measured(source, part, rows)
            sample = source.head(50 * _SAMPLED_ROWS).collect()
            for column in measured:
                cells = _Cells(source, sample.get_column(column.name), rows - column.missing)
                _interpret(column, cells, column.name in guessed)
            columns += measured
    if len(columns) < 3:
        for column in columns:
            column.identifier &= column.type in WORDS or named_as_id(column.name)
    return rows, columns


def _shortened(table: pl.LazyFrame, rules: dict[str, Rule]) -> pl.LazyFrame:
    """Select these columns, with images and long texts replaced by stand-ins that differ alike."""
    table = table.select(pl.selectors.by_name(list(rules)))
    images = [name for name, rule in rules.items() if rule.type == "image"]
    long = []
    if words := [name for name, rule in rules.items() if rule.type in WORDS]:
        head = table.select(pl.selectors.by_name(words)).head(100).collect()
        long = [cells.name for cells in head if cells.estimated_size() > _LONG_TEXT * len(cells)]
    if not images and not long:
        return table
    files, text = (pl.selectors.by_name(names).as_expr() for names in (images, long))
    rest = pl.when(text.str.len_chars() > _LONG_TEXT).then("…" + text.hash().cast(pl.String))
    return table.with_columns(
        pl.when(files.is_not_null()).then(files.hash()),
        text.str.head(_LONG_TEXT) + rest.otherwise(pl.lit("")),
    )


class _Cells:
    """A column's cells that have a value. A short column is at hand, and needs no query."""

    def __init__(self, table: pl.LazyFrame, head: pl.Series, count: int) -> None:
        self._table, self._head, self.count = table, head, count

    def query(self) -> pl.LazyFrame:
        return self._table.select(cell=pl.selectors.by_name(self._head.name)).drop_nulls()

    def first(self) -> list[Any]:
        return [cell for cell in self._head[:_SAMPLED_ROWS].to_list() if cell is not None]

    def sample(self) -> list[Any]:
        if len(self._head) <= _SAMPLED_ROWS:
            return self.first()
        cells = self._head.drop_nulls()
        if cells.is_empty():
            cells = self.query().head(_SAMPLED_ROWS).collect().to_series()
        return cells.gather_every(len(cells) // _SAMPLED_ROWS + 1).to_list()

    def commonest(self) -> tuple[int, list[tuple[Any, int]]]:
        """Count the distinct values exactly, and return the commonest with their counts."""
        if len(self._head) <= _SAMPLED_ROWS and not self._head.dtype.is_temporal():
            ranked = sorted(Counter(self.first()).items(), key=lambda item: (-item[1], item[0]))
            return len(ranked), ranked[:COMMONEST]
        counts = self.query().group_by("cell").len().sort("len", "cell", descending=[True, False])
        counted = counts.collect(engine="streaming")
        commonest = as_json(counted.head(COMMONEST))
        return counted.height, [(row["cell"], row["len"]) for row in commonest]

    def range_without(self, value: int) -> tuple[Any, Any, int]:
        """Return the least and the greatest of the other values, and their number."""
        if len(self._head) <= _SAMPLED_ROWS:
            others = [cell for cell in self.first() if cell != value]
            return min(others), max(others), len(others)
        cell = pl.col("cell")
        query = self.query().filter(cell != value).select(a=cell.min(), b=cell.max(), n=pl.len())
        low, high, rest = query.collect(engine="streaming").row(0)
        return low, high, rest


def _measured(source: pl.LazyFrame, rules: dict[str, Rule], rows: int) -> list[Column]:
    def of_types(*types: str) -> pl.Expr:
        names = [name for name, rule in rules.items() if rule.type in types]
        return pl.selectors.by_name(names).as_expr()

    numbers, ordered = of_types(*NUMERIC), of_types(*NUMERIC, "datetime", "time")
    measures = {
        "missing": pl.all().null_count(),
        "distinct": pl.all().n_unique() if rows <= EXACT_ROWS else pl.all().approx_n_unique(),
        "min": ordered.min(),
        "max": ordered.max(),
        "mean": numbers.mean(),
        "std": numbers.std(),
    }
    named = [measure.name.prefix(f"{key} ") for key, measure in measures.items()]
    found: dict[str, dict[str, Any]] = {name: {} for name in rules}
    totals = source.select(named).collect(engine="streaming" if rows > EXACT_ROWS else "in-memory")
    for label, value in as_json(totals)[0].items():
        key, _, name = label.partition(" ")
        found[name][key] = None if isinstance(value, float) and not isfinite(value) else value
    for figures in found.values():
        distinct = figures["distinct"] - (figures["missing"] > 0)
        figures["distinct"] = max(0, min(distinct, rows - figures["missing"]))
    return [
        Column(name=name, type=rule.type, rule=rule, **found[name]) for name, rule in rules.items()
    ]


def _interpret(column: Column, cells: _Cells, guessed: bool) -> None:
    """Look for free text, identifiers or a sentinel in a column, and count its values."""
    count = cells.count
    if not count or column.type in ("image", "text"):
        return
    if column.type == "category":
        words = cells.sample()
        if guessed and _is_free_text(words, column.distinct, count):
            column.type = column.rule.type = "text"
            return
        column.identifier = _is_id_by_name(column, count) or _is_unique_word(column, words, count)
    elif column.type == "integer":
        column.identifier = _is_id_by_name(column, count) or _is_counter(column, cells, count)
    if column.distinct <= (_COUNTED_LEVELS if column.type == "category" else COMMONEST):
        column.distinct, commonest = cells.commonest()
        column.commonest = [Frequency(value=value, count=times) for value, times in commonest]
    if column.type in NUMERIC and not column.identifier:
        column.sentinel = _sentinel(column, cells, count)


def _is_free_text(sample: list[str], distinct: int, count: int) -> bool:
    """Whether cells hold several words. The fewer the words, the more the cells have to differ."""
    text = " ".join(sample)
    unspaced = 0 if text.isascii() else len(_UNSPACED.findall(text))
    words = (len(text.split()) + unspaced / 2) / len(sample)
    if words >= 5:
        return distinct >= 8 or distinct > count / 2
    if words >= 3:
        return distinct > max(count / 20, 50) or distinct > max(count / 3, 7)
    return words >= 1.8 and distinct > max(0.7 * count, 20)


def is_code(column: Column, rows: int) -> bool:
    """Whether an integer column holds codes, such as postcodes or accounts, and not quantities.

    Its name may say so. Otherwise it has a few long values of one length, which repeat and lie far
    apart. `rows` is the number of rows in its table.
    """
    if column.type != "integer" or column.min is None or column.max is None:
        return False
    if named_as_code(column.name) or ends_in_id(column.name):
        return True
    low, high = int(column.min), int(column.max)
    one_length = low >= 1000 and len(str(low)) == len(str(high))
    sparse = column.distinct <= min(100, (high - low) / 10, (rows - column.missing) / 5)
    return one_length and sparse and not named_as_quantity(column.name)


def _is_id_by_name(column: Column, count: int) -> bool:
    """Whether a column named like an id has enough values. One with few is an input."""
    if ends_in_id(column.name):
        return column.distinct >= min(0.45 * count, max(count / 25, 20))
    return named_as_id(column.name) and column.distinct >= 0.45 * count


def _is_unique_word(column: Column, sample: list[str], count: int) -> bool:
    """Whether cells are single words that hardly repeat, or repeat little and look like A-10293."""
    distinct = column.distinct
    if distinct < 10 or sum(" " in word for word in sample) > len(sample) / 10:
        return False
    if sum(bool(_FRACTION.fullmatch(word)) for word in sample) > len(sample) / 2:
        return False
    if named_as_postcode(column.name):
        return distinct >= 0.9 * count
    if sum(bool(re.search("[0-9]", word)) for word in sample) < 0.9 * len(sample):
        return distinct >= max(0.9 * count, 30)
    return distinct >= 0.9 * count or distinct >= max(0.45 * count, 50)


def _is_counter(column: Column, cells: _Cells, count: int) -> bool:
    """Whether the numbers count 1, 2, 3 down the file, or are too long to be anything but ids."""
    assert isinstance(column.min, int)
    assert isinstance(column.max, int)
    if column.max > 2**53 and column.distinct >= 0.45 * count:
        return True
    if count < 10 or column.max - column.min + 1 != count or named_as_quantity(column.name):
        return False
    if 1 < column.min < 100 or 1800 < column.min < 2100:
        return False
    first = cells.first()
    return first == list(range(column.min, column.min + len(first)))


def may_be_sentinel(value: object) -> bool:
    """Whether a value is one of the numbers that people write for a missing one."""
    return _SENTINEL.fullmatch(str(value).removesuffix(".0")) is not None


def _sentinel(column: Column, cells: _Cells, count: int) -> int | None:
    """Find an extreme such as -200 or 9999 that stands apart from all the other values."""
    for extreme in (column.min, column.max):
        if column.distinct < 5 or not may_be_sentinel(extreme):
            continue
        value = int(extreme or 0)
        low, high, rest = cells.range_without(value)
        gap, times = max(low - value, value - high), count - rest
        if value == -1:
            apart = low >= 0 and high > 10 and times >= max(3, count / 50)
        else:
            apart = gap > high - low or (value < 0 <= low and times > 1)
        if apart and (value < 0 or value > high) and (times > 1 or abs(value) >= 999):
            return value
    return None
