"""The lines of a grid of text, and what their cells look like before any rule is known."""

import re
from typing import NamedTuple

import polars as pl

from service.tables.dates import read_date
from service.tables.files.source import SetAside
from service.tables.rules import is_mark

_NUMBER = re.compile(
    r"[-+−(]?[$€£¥₹]? ?-?[.,]?\d[\d.,:'’\s]*([eE][-+]?\d+)?(\s?[%€$£]| \w{1,6})?\)?"
)
TOTAL = re.compile(
    r"(?i)\W*((grand |sub-?)?totals?|totale|totaal|sum|summe|gesamt(summe)?|somme|合计|总计|合計"
    r"|итого)\W*(\(.*\))?"
)


class Line(NamedTuple):
    number: int
    cells: list[str]


class Lines(NamedTuple):
    """A batch of rows, and the line on which each starts."""

    rows: pl.DataFrame
    numbers: pl.Series

    def without(self, mask: pl.Series, reason: str, aside: SetAside) -> "Lines":
        if not mask.any():
            return self
        aside.add(reason, self.numbers.filter(mask).to_list())
        return Lines(self.rows.filter(~mask), self.numbers.filter(~mask))


def is_value(cell: str) -> bool:
    """Whether a cell is a number, a date or a boolean, in any notation."""
    if _NUMBER.fullmatch(cell[:100]) or cell.lower() in ("true", "false"):
        return True
    return bool(read_date(cell, True) or read_date(cell, False))


def is_word(cell: str) -> bool:
    return bool(cell) and not is_mark(cell) and not is_value(cell)
