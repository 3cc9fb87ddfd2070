"""What a stored table's columns hold: their statistics, and what those say about their meaning."""

import re
from math import isfinite
from typing import Any

import polars as pl

from service.tables.export import as_json
from service.tables.names import ends_in_id, named_as_code, named_as_id, named_as_quantity
from service.tables.parquet import row_count
from service.tables.rules import NUMERIC, WORDS, Rule
from service.tables.schema import Column, Frequency
from service.tables.tokens import UNSPACED

EXACT_ROWS = 1_000_000
_COUNTED_LEVELS = 100_000
_COMMONEST = 10
_SAMPLED_ROWS = 2_000
_COLUMNS_PER_PASS = 16

_SENTINEL = re.compile(r"-1|-9+|-[1-9]00+|-32768|99+")


def describe(
    table: pl.LazyFrame, rules: dict[str, Rule], guessed: set[str]
) -> tuple[int, list[Column]]:
    """The number of rows, and the columns. Those `guessed` may turn from category to text."""
    rows = row_count(table)
    columns: list[Column] = []
    names = list(rules)
    # Exact counts of distinct values keep whole columns in memory, so a few are taken at a time.
    width = max(_COLUMNS_PER_PASS, EXACT_ROWS // max(rows, 1))
    for start in range(0, len(names), width):
        part = {name: rules[name] for name in names[start : start + width]}
        source = table.select(pl.selectors.by_name(list(part)))
        source = source.collect().lazy() if rows <= EXACT_ROWS else source
        columns += _measured(source, part, rows)
        for column in columns[start:]:
            cells = source.select(cell=pl.selectors.by_name(column.name)).drop_nulls()
            _interpret(column, cells, rows - column.missing, column.name in guessed)
    if len(columns) < 3:
        for column in columns:
            column.identifier &= column.type in WORDS or named_as_id(column.name)
    return rows, columns


def _measured(source: pl.LazyFrame, rules: dict[str, Rule], rows: int) -> list[Column]:
    def of_types(*types: str) -> pl.Expr:
        names = [name for name, rule in rules.items() if rule.type in types]
        return pl.selectors.by_name(names).as_expr()

    numbers, ordered = of_types(*NUMERIC), of_types(*NUMERIC, "datetime")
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
    for label, value in as_json(source.select(named).collect(engine="streaming"))[0].items():
        key, _, name = label.partition(" ")
        found[name][key] = None if isinstance(value, float) and not isfinite(value) else value
    for figures in found.values():
        distinct = figures["distinct"] - (figures["missing"] > 0)
        figures["distinct"] = max(0, min(distinct, rows - figures["missing"]))
    return [
        Column(name=name, type=rule.type, rule=rule, **found[name]) for name, rule in rules.items()
    ]


def _interpret(column: Column, cells: pl.LazyFrame, count: int, guessed: bool) -> None:
    if not count or column.type in ("image", "text"):
        return
    if column.type == "category":
        words = cells.head(50 * _SAMPLED_ROWS).collect().to_series()
        words = words.gather_every(len(words) // _SAMPLED_ROWS + 1)
        if guessed and _is_free_text(words, column.distinct, count):
            column.type = column.rule.type = "text"
            return
        column.identifier = _is_id_by_name(column, count) or _is_unique_word(
            words, column.distinct, count
        )
    elif column.type == "integer":
        column.identifier = _is_id_by_name(column, count) or _is_counter(column, cells, count)
    if column.distinct <= (_COUNTED_LEVELS if column.type == "category" else _COMMONEST):
        counts = cells.group_by("cell").len().sort("len", "cell", descending=[True, False])
        counted = counts.collect(engine="streaming")
        column.distinct = counted.height
        commonest = as_json(counted.head(_COMMONEST))
        column.commonest = [Frequency(value=row["cell"], count=row["len"]) for row in commonest]
    if column.type in NUMERIC and not column.identifier:
        column.sentinel = _sentinel(column, cells, count)


def _is_free_text(sample: pl.Series, distinct: int, count: int) -> bool:
    """Several words to a cell; the fewer the words, the more the cells have to differ."""
    spaced, unspaced = sample.str.count_matches(r"\S+"), sample.str.count_matches(f"[{UNSPACED}]")
    words = float((spaced + unspaced / 2).sum()) / len(sample)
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
    """An id may repeat, as a customer's does. One with few values, as a shop's, is a category."""
    if ends_in_id(column.name):
        return column.distinct >= min(0.45 * count, max(count / 25, 20))
    return named_as_id(column.name) and column.distinct >= 0.45 * count


def _is_unique_word(sample: pl.Series, distinct: int, count: int) -> bool:
    """Single words that hardly repeat, or that repeat a few times and look like A-10293."""
    if distinct < 10 or sample.str.contains(" ").sum() > len(sample) / 10:
        return False
    if sample.str.contains("[0-9]").sum() < 0.9 * len(sample):
        return distinct >= max(0.9 * count, 30)
    return distinct >= 0.9 * count or distinct >= max(0.45 * count, 50)


def _is_counter(column: Column, cells: pl.LazyFrame, count: int) -> bool:
    """1, 2, 3 down the file; or numbers too long to be anything but ids."""
    assert isinstance(column.min, int)
    assert isinstance(column.max, int)
    if column.max > 2**53 and column.distinct >= 0.45 * count:
        return True
    if count < 10 or column.max - column.min + 1 != count or named_as_quantity(column.name):
        return False
    if 1 < column.min < 100 or 1800 < column.min < 2100:
        return False
    first = cells.head(_SAMPLED_ROWS).collect().to_series()
    return bool((first.diff().drop_nulls() == 1).all())


def _sentinel(column: Column, cells: pl.LazyFrame, count: int) -> int | None:
    """An extreme such as -200 or 9999 that stands apart from all the other values."""
    for extreme in (column.min, column.max):
        if column.distinct < 5 or not _SENTINEL.fullmatch(str(extreme).removesuffix(".0")):
            continue
        value, cell = int(extreme or 0), pl.col("cell")
        others = cells.filter(cell != value).select(low=cell.min(), high=cell.max(), rest=pl.len())
        low, high, rest = others.collect(engine="streaming").row(0)
        gap, times = max(low - value, value - high), count - rest
        if value == -1:
            apart = low >= 0 and high > 10 and times >= max(3, count / 50)
        else:
            apart = gap > high - low or (value < 0 <= low and times > 1)
        if apart and (value < 0 or value > high) and (times > 1 or abs(value) >= 999):
            return value
    return None
