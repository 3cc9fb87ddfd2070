"""Reads a whole column by its rule.

Polars reads the common spellings at once. The rule itself reads what is left, once for each
distinct cell, so a column and a request cannot differ on anything unusual.
"""

import re
from datetime import timedelta
from math import isfinite
from typing import Any

import polars as pl

from service.tables.numerals import EXACT_FLOATS
from service.tables.rules import NUMERIC, WORDS, Rule

MOMENT = pl.Datetime("us")

_TRUTHS = {
    spell(str(truth)): truth for truth in (True, False) for spell in (str, str.lower, str.upper)
}
_YEAR, _PAIR = "[1-9][0-9]{3}", "[0-9]{2}"
_MINUTE, _SECOND = f"{_PAIR}:{_PAIR}", f"{_PAIR}:{_PAIR}:[0-5][0-9]"
_FRACTION = r"(?:\.[0-9]{1,6})?"
_CLOCKS = {
    "": "",
    " %H:%M": f" {_MINUTE}",
    "T%H:%M": f"T{_MINUTE}",
    **{f"{gap}%H:%M:%S%.f": f"{gap}{_SECOND}{_FRACTION}" for gap in " T"},
}
_UTC = r"(?:Z|\+00:00)"
_OFFSET = "[+-](?:0[1-9]|1[0-9]):[0-5][0-9]"
_DAYS = {
    None: {"%Y-%m-%d": f"{_YEAR}-{_PAIR}-{_PAIR}"},
    True: {f"%d{gap}%m{gap}%Y": f"{_PAIR}[{gap}]{_PAIR}[{gap}]{_YEAR}" for gap in "/.-"},
    False: {"%m/%d/%Y": f"[0-9]{{1,2}}/[0-9]{{1,2}}/{_YEAR}"},
}


def stored_dtype(rule: Rule) -> pl.DataType:
    """Return the type that a column with this rule has in Parquet."""
    if rule.type == "datetime":
        return pl.Datetime("us", "UTC" if rule.zoned else None) if rule.timed else pl.Date()
    dtypes = {"integer": pl.Int64, "number": pl.Float64, "boolean": pl.Boolean, "image": pl.Binary}
    return pl.Time() if rule.type == "time" else dtypes.get(rule.type, pl.String)()


def read_series(rule: Rule, cells: pl.Series) -> tuple[pl.Series, list[Any]]:
    """Return what `rule.read` gives for each cell, and the distinct cells that it refuses.

    Refused cells are left null. Integers come as floats if one of them is not a 64-bit integer.
    """
    values, _, refused = read_with_positions(rule, cells)
    return values, refused


def read_with_positions(rule: Rule, cells: pl.Series) -> tuple[pl.Series, pl.Series, list[Any]]:
    """Return the values, the positions of the unusually spelled cells, and the refused cells."""
    none = pl.Series(dtype=pl.UInt32)
    if rule.type == "image" and cells.dtype in (pl.Binary, pl.String):
        return cells, none, []
    if rule.type in WORDS and (cells.dtype == pl.String or cells.dtype.is_integer()):
        words = cells.cast(pl.String).str.strip_chars()
        if words.str.len_bytes().sum() != words.str.len_chars().sum():
            words = words.str.normalize("NFC")
        words = _with_nulls(words, ["", *rule.missing])
        if rule.digits:
            is_code = words.str.contains("^[0-9]+$").fill_null(False)
            words = words.str.zfill(rule.digits).zip_with(is_code, words)
        return words, none, []
    values = _common_values(rule, cells)
    if values.null_count() == cells.null_count():
        return _with_nulls(values, rule.missing_numbers), none, []
    positions = (values.is_null() & cells.is_not_null()).arg_true()
    values, refused = _read_unusual(rule, values, positions, cells.gather(positions))
    return _with_nulls(values, rule.missing_numbers), positions, refused


def _read_unusual(
    rule: Rule, values: pl.Series, positions: pl.Series, cells: pl.Series
) -> tuple[pl.Series, list[Any]]:
    """Fill in the `cells` that Polars could not read, and return the refused ones as well."""
    distinct = cells.unique(maintain_order=True)
    read, refused = [], []
    for cell in distinct:
        try:
            read.append(rule.read(cell))
        except ValueError:
            read.append(None)
            refused.append(cell)
    found = [value for value in read if value is not None]
    if not found:
        return values, refused
    if rule.type == "integer" and not all(map(is_int64, found)):
        values = values.cast(pl.Float64)
        read = [value if value is None else float(value) for value in read]
    answers = pl.Series(read, dtype=values.dtype)
    answers = cells.replace_strict(distinct, answers, return_dtype=values.dtype)
    return values.clone().scatter(positions, answers), refused


def is_int64(value: Any) -> bool:
    """Whether an integer column can store `value`."""
    return isinstance(value, int) and -(2**63) <= value < 2**63


def _with_nulls(values: pl.Series, missing: list[Any]) -> pl.Series:
    """Replace the values that are in `missing` by null."""
    if not missing:
        return values
    if values.dtype == pl.String:
        marked = values.is_in(missing)
    else:
        marked = values.cast(pl.Float64).is_in(list(map(float, missing)))
    return values.set(marked.fill_null(False), None) if marked.any() else values


def _common_values(rule: Rule, cells: pl.Series) -> pl.Series:
    """Read the commonly spelled cells with Polars, and leave the others null."""
    dtype = cells.dtype
    if rule.type in NUMERIC and (dtype == pl.String or dtype.is_numeric()):
        return _numbers(rule, cells)
    if rule.type == "datetime" and dtype == pl.String:
        return _moments(rule, _with_nulls(cells, rule.missing))
    if rule.type == "datetime" and dtype in (pl.Date, pl.Datetime):
        if not getattr(dtype, "time_zone", None) or not rule.local:
            return cells.cast(MOMENT)
        if dtype == pl.Datetime("us", "UTC"):
            return cells.cast(MOMENT) + timedelta(minutes=rule.utc_offset)
    if rule.type in ("boolean", "time") and dtype == stored_dtype(rule):
        return cells
    if rule.type == "boolean" and dtype == pl.String:
        return _with_nulls(cells, rule.missing).replace_strict(_TRUTHS, default=None)
    unread = MOMENT if rule.type == "datetime" else stored_dtype(rule)
    return pl.Series(cells.name, dtype=unread).extend_constant(None, len(cells))


def _numbers(rule: Rule, cells: pl.Series) -> pl.Series:
    notation = rule.notation
    if cells.dtype == pl.String and (notation.unit or notation.group or notation.decimal != "."):
        text = pl.first()
        if notation.unit:
            text = text.str.replace(notation.unit.pattern, "${1}")
        plain = text.str.replace_all(notation.group.pattern, "") if notation.group else text
        plain = plain.str.replace(notation.decimal, ".", literal=True)
        fits = text.str.contains(f"^{notation.number.pattern}$")
        cells = cells.to_frame().select(pl.when(fits).then(plain)).to_series()
    if rule.type == "integer" and not cells.dtype.is_float():
        integers = cells.cast(pl.Int64, strict=False)
        if integers.null_count() == cells.null_count() or cells.dtype != pl.String:
            return integers
        return cells.str.strip_suffix(".0").cast(pl.Int64, strict=False)
    numbers = cells.cast(pl.Float64, strict=False)
    if rule.type == "integer":
        whole = (numbers == numbers.floor()) & (numbers.abs() < EXACT_FLOATS)
        return numbers.set(~whole.fill_null(False), None).cast(pl.Int64)
    if isfinite(numbers.sum()):
        return numbers
    return numbers.set(~numbers.is_finite().fill_null(False), None)


def _moments(rule: Rule, cells: pl.Series) -> pl.Series:
    """Read the dates that are spelled like the first. A pattern checks each: Polars is lenient."""
    first = next(iter(cells.drop_nulls().head(1)), "")
    # These zones leave the stated hour as it is, so they can simply be cut off.
    zones = ["", *[_UTC] * (not rule.utc_offset), *[_OFFSET] * rule.local]
    for day, day_pattern in (_DAYS[None] | _DAYS[rule.day_first]).items():
        for clock, clock_pattern in _CLOCKS.items():
            for zone in zones if clock else [""]:
                if re.fullmatch(pattern := day_pattern + clock_pattern + zone, first):
                    text = pl.when(pl.first().str.contains(f"^{pattern}$")).then(pl.first())
                    bare = text.str.replace(f"{zone}$", "") if zone else text
                    moments = bare.str.to_datetime(day + clock, time_unit="us", strict=False)
                    return cells.to_frame().select(moments).to_series()
    return pl.Series(cells.name, dtype=MOMENT).extend_constant(None, len(cells))
