"""The rule by which a column's cells are read, and its interpreter for one cell at a time."""

from dataclasses import astuple, field
from datetime import UTC, date, datetime
from functools import cached_property
from math import isfinite
from typing import Any, Literal, TypeAlias
from unicodedata import normalize

from algorithms.stored import Stored
from service.tables.dates import read_date
from service.tables.numerals import EXACT_FLOATS, Notation, notation

ColumnType: TypeAlias = Literal[
    "integer", "number", "boolean", "category", "text", "datetime", "image"
]
NUMERIC = ("integer", "number")
WORDS = ("category", "text")

SPACES = (
    " \t\n\v\f\r\x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000"
)
"""Unicode's white space, which Polars strips. Python's own idea of it is wider."""

MISSING_MARKS = frozenset(
    {"na", "n/a", "n.a.", "nan", "nat", "null", "none", "nil", "missing", "<na>", "(null)", "\\n"}
    | {"?", "-", "--", "---", "–", "—", ".", "..", "...", "*", "**", "***", "****", "*****"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#null!", "#name?"}
)
"""In lower case. They stand for a missing number, date or boolean, but may be real categories."""

_TRUTHS = {"true": True, "false": False, "1": True, "0": False}
_WANTED = {
    "integer": "a finite number",
    "number": "a finite number",
    "boolean": "true or false",
    "datetime": "a date such as 2024-01-31",
    "category": "a single value",
    "text": "a text",
    "image": "an image in base64",
}


class Rule(Stored, tag="rule"):
    """How the cells of a column are read, in an upload and in every later request."""

    type: ColumnType
    """What the cells are read as."""
    missing: list[str] = field(default_factory=list)
    """Cells that stand for a missing value, beyond the usual marks."""
    decimal: str = "."
    """The decimal mark."""
    grouped: bool = False
    """Whether thousands may be set apart."""
    unit: str = ""
    """A currency or unit that may stand beside a number."""
    day_first: bool | None = None
    """Whether 01/02/2024 is the 1st of February; null if no cell showed it."""
    timed: bool = True
    """Whether dates come with a time of day."""
    zoned: bool = False
    """Whether times came with a zone, and so are in UTC."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rule) and astuple(self) == astuple(other)

    @cached_property
    def notation(self) -> Notation:
        return notation(self.decimal, self.grouped, self.unit)

    @cached_property
    def missing_numbers(self) -> list[int | float]:
        """The numbers among `missing`, so that -200 also covers -200,0."""
        numbers = map(self.notation.read, self.missing if self.type in NUMERIC else ())
        return [number for number in numbers if number is not None and abs(number) < EXACT_FLOATS]

    def read(self, cell: Any) -> Any:
        """The value of `cell`, None if it is missing, or a `ValueError` that says what is wanted.

        An integer column lets 1.5 through: a model can answer for it.
        """
        if isinstance(cell, str):
            cell = tidied(cell)
            if not cell or cell in self.missing:
                return None
        elif cell is None or (isinstance(cell, float) and cell != cell):
            return None
        value: Any
        match self.type:
            case "number" | "integer":
                value = self._number(cell)
                if value in self.missing_numbers:
                    return None
            case "category" | "text":
                value = spelling(cell)
                if value in self.missing:
                    return None
            case "boolean":
                value = _TRUTHS.get((spelling(cell) or "").lower())
            case "datetime":
                value = self._moment(cell)
            case "image":
                value = cell if isinstance(cell, str | bytes) else None
        if value is None and not is_mark(cell) and str(cell) not in self.missing:
            shown = repr(cell)
            shown = shown if len(shown) <= 60 else shown[:60] + "…"
            raise ValueError(f"{shown} is not {_WANTED[self.type]}")
        return value

    def _number(self, cell: Any) -> int | float | None:
        number = self.notation.read(cell) if isinstance(cell, str) else cell
        if not isinstance(number, int | float) or not abs(number) <= 1.7976931348623157e308:
            return None
        if self.type == "number":
            return float(number)
        return int(number) if isinstance(number, int) or is_whole(number) else number

    def _moment(self, cell: Any) -> datetime | None:
        if isinstance(cell, datetime):
            return cell.astimezone(UTC).replace(tzinfo=None) if cell.tzinfo else cell
        return read_date(spelling(cell) or "", self.day_first)


def tidied(text: str) -> str:
    """Without surrounding spaces, and with é as one character however it was typed."""
    text = text.strip(SPACES)
    return text if text.isascii() else normalize("NFC", text)


def is_mark(cell: Any) -> bool:
    """Whether `cell` is one of the usual marks for a missing number."""
    return isinstance(cell, str) and cell.lower() in MISSING_MARKS


def is_whole(number: float) -> bool:
    """Whether a float stands for exactly one integer."""
    return number.is_integer() and abs(number) < EXACT_FLOATS


def spelling(cell: Any) -> str | None:
    """A single value as text, so that 7, 7.0 and "7" are one category. None for anything else."""
    match cell:
        case str():
            return cell
        case bool():
            return "true" if cell else "false"
        case int():
            return str(cell)
        case float() if isfinite(cell):
            return str(int(cell) if is_whole(cell) else cell)
        case date():
            return str(cell)
    return None


def folded(name: str) -> str:
    """What is left of a name when letter case and surrounding spaces do not count."""
    return tidied(name).casefold()
