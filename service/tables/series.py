"""A rule's interpreter for whole columns.

Polars reads the common spellings at once. The rule itself reads what is left, once for each
distinct cell, so the two interpreters cannot differ on anything unusual.
"""

import re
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
    **{
        f"{gap}%H:%M:%S%.f{zone}": f"{gap}{_SECOND}{_FRACTION}{pattern}"
        for gap in " T"
        for zone, pattern in {"": "", "Z": "Z", "%:z": "[+-][01][0-9]:[0-5][0-9]"}.items()
    },
}
_DAYS = {
    None: {"%Y-%m-%d": f"{_YEAR}-{_PAIR}-{_PAIR}"},
    True: {f"%d{gap}%m{gap}%Y": f"{_PAIR}[{gap}]{_PAIR}[{gap}]{_YEAR}" for gap in "/.-"},
    False: {"%m/%d/%Y": f"[0-9]{{1,2}}/[0-9]{{1,2}}/{_YEAR}"},
}


def stored_dtype(rule: Rule) -> pl.DataType:
    """The type of the column in Parquet."""
    if rule.type == "datetime":
        return pl.Datetime("us", "UTC" if rule.zoned else None) if rule.timed else pl.Date()
    dtypes = {"integer": pl.Int64, "number": pl.Float64, "boolean": pl.Boolean, "image": pl.Binary}
    return dtypes.get(rule.type, pl.String)()


def read_series(rule: Rule, cells: pl.Series) -> tuple[pl.Series, list[Any]]:
    """What `rule.read` gives for each cell, and the distinct cells that it refuses (left null).

    Integers come as floats if one of them is not a 64-bit integer.
    """
    values, _, refused = read_closely(rule, cells)
    return values, refused


def read_closely(rule: Rule, cells: pl.Series) -> tuple[pl.Series, pl.Series, list[Any]]:
    """Like `read_series`, with the cells that were not spelled the common way in between."""
    if rule.type == "image" and cells.dtype in (pl.Binary, pl.String):
        return cells, cells.clear(), []
    if rule.type in WORDS and (cells.dtype == pl.String or cells.dtype.is_integer()):
        words = cells.cast(pl.String).str.strip_chars()
        if words.str.len_bytes().sum() != words.str.len_chars().sum():
            words = words.str.normalize("NFC")
        return _without(words, ["", *rule.missing]), cells.clear(), []
    values = _common_values(rule, cells)
    if values.null_count() == cells.null_count():
        return _without(values, rule.missing_numbers), cells.clear(), []
    positions = (values.is_null() & cells.is_not_null()).arg_true()
    unusual = cells.gather(positions)
    values, refused = _with_the_rest(rule, values, positions, unusual)
    return _without(values, rule.missing_numbers), unusual, refused


def _with_the_rest(
    rule: Rule, values: pl.Series, positions: pl.Series, cells: pl.Series
) -> tuple[pl.Series, list[Any]]:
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


def _without(values: pl.Series, missing: list[Any]) -> pl.Series:
    if not missing:
        return values
    if values.dtype == pl.String:
        marked = values.is_in(missing)
    else:
        marked = values.cast(pl.Float64).is_in(list(map(float, missing)))
    return values.set(marked.fill_null(False), None) if marked.any() else values


def _common_values(rule: Rule, cells: pl.Series) -> pl.Series:
    """Null wherever the cell needs a closer look."""
    dtype = cells.dtype
    if rule.type in NUMERIC and (dtype == pl.String or dtype.is_numeric()):
        return _numbers(rule, cells)
    if rule.type == "datetime" and dtype == pl.String:
        return _moments(rule, _without(cells, rule.missing))
    if rule.type == "datetime" and dtype in (pl.Date, pl.Datetime):
        return cells.cast(MOMENT)
    if rule.type == "boolean" and dtype == pl.Boolean:
        return cells
    if rule.type == "boolean" and dtype == pl.String:
        return _without(cells, rule.missing).replace_strict(_TRUTHS, default=None)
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
    """Those spelled like the first. Polars is lenient, so a pattern vouches for each."""
    first = next(iter(cells.drop_nulls().head(1)), "")
    for day, day_pattern in (_DAYS[None] | _DAYS[rule.day_first]).items():
        for clock, clock_pattern in _CLOCKS.items():
            if re.fullmatch(pattern := day_pattern + clock_pattern, first):
                text = pl.when(pl.first().str.contains(f"^{pattern}$")).then(pl.first())
                moments = text.str.to_datetime(day + clock, time_unit="us", strict=False)
                return cells.to_frame().select(moments.cast(MOMENT)).to_series()
    return pl.Series(cells.name, dtype=MOMENT).extend_constant(None, len(cells))
