"""The lines of a grid of text, and what their cells look like before any rule is known."""

import re
from typing import NamedTuple

import polars as pl

from service.tables.dates import read_date
from service.tables.files.source import NAMED_LINES, SetAside
from service.tables.numerals import ACCOUNTING_ZERO
from service.tables.rules import is_mark

_DIGIT = re.compile("[0-9]")
_NUMBER = re.compile(
    r"[-+−(]?[$€£¥₹]? ?[-(]?[.,]?\d[\d.,:'’\s]*([eE][-+]?\d+)?(\s?[%€$£]| \w{1,6}|CR|DR)?[-)]?"
)
TOTAL_WORDS = (
    r"(?:grand |sub[- ]?|sous-)?totals?|totale|totaal|sum|(?:zwischen|gesamt)?summe|gesamt|somme"
    r"|合计|总计|合計|小计|小計|итого"
)
TOTAL = re.compile(rf"(?i)\W{{0,20}}({TOTAL_WORDS})\W{{0,20}}(\(.*\))?")


class Line(NamedTuple):
    """The cells of one line, and its number in the file, from 1."""

    number: int
    cells: list[str]


class Lines(NamedTuple):
    """A batch of rows, and the line on which each starts."""

    rows: pl.DataFrame
    numbers: pl.Series

    def without(self, mask: pl.Series, reason: str, aside: SetAside) -> "Lines":
        """Drop the rows where `mask` is true, and record their lines in `aside`."""
        if not mask.any():
            return self
        aside.add(reason, self.numbers.filter(mask).head(NAMED_LINES).to_list(), int(mask.sum()))
        return Lines(self.rows.filter(~mask), self.numbers.filter(~mask))


def is_value(cell: str) -> bool:
    """Whether a cell is a number, a date or a boolean, in any notation."""
    start = cell[:100]
    if _NUMBER.fullmatch(start) or ACCOUNTING_ZERO.fullmatch(start):
        return True
    if start.lower() in ("true", "false"):
        return True
    return bool(_DIGIT.search(cell[:64])) and is_date(cell)


def is_date(cell: str) -> bool:
    """Whether a cell is a date, with either the day or the month first."""
    return bool(read_date(cell, True) or read_date(cell, False))


def is_word(cell: str) -> bool:
    """Whether a cell is filled, with neither a value nor a mark for a missing one."""
    return bool(cell) and not is_mark(cell) and not is_value(cell)


def row_text(rows: pl.DataFrame, row: int) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in rows.row(row)]


def rough_numbers(cells: pl.Series) -> list[pl.Series]:
    """Read a column roughly, once with each of the decimal marks."""
    text = cells.cast(pl.String).str.replace(r"^\D*\(", "-")
    return [
        text.str.replace_all(rf"([0-9][eE][-+]?[0-9])|[^-0-9{mark}]", "${1}")
        .str.replace(",", ".", literal=True)
        .cast(pl.Float64, strict=False)
        for mark in ".,"
    ]
