"""The rule by which a column's cells are read, and how it reads a single cell."""

import re
import sys
from dataclasses import field
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from math import isfinite
from typing import Any, Literal, TypeAlias
from unicodedata import normalize

from algorithms.stored import Stored
from service.tables.clocks import read_duration, read_time
from service.tables.dates import POSIX_LAST_YEAR, read_date
from service.tables.numerals import EXACT_FLOATS, Notation, notation

ColumnType: TypeAlias = Literal[
    "integer", "number", "boolean", "category", "text", "datetime", "time", "image"
]
NUMERIC = ("integer", "number")
WORDS = ("category", "text")

SPACES = (
    " \t\n\v\f\r\x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000"
)
"""Unicode's white space, which is what Polars strips. Python's `strip` removes more."""

MISSING_MARKS = frozenset(
    {"na", "n/a", "n.a.", "nan", "nat", "null", "none", "nil", "missing", "<na>", "(null)", "\\n"}
    | {"?", "-", "--", "---", "–", "—", ".", "..", "...", "*", "**", "***", "****", "*****"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#null!", "#name?"}
    | {"#spill!", "#calc!", "#field!", "#blocked!", "#connect!", "#busy!", "#unknown!", "#error!"}
)
"""The usual marks for a missing value, in lower case. Among words they may be real categories."""

NO_VALUE = re.compile(
    r"(?i)unknown|unk|error|err|refused|pending|tbd|n\.?d\.?|no data|not .*|-?inf(inity)?"
)
"""Words that people put in the place of a number to say why there is none."""

_TRUTHS = {"true": True, "false": False, "1": True, "0": False}
_WANTED = {
    "integer": "a finite number",
    "number": "a finite number",
    "boolean": "true or false",
    "datetime": "a date such as 2024-01-31",
    "time": "a time of day such as 08:15",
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
    """Whether times are kept in UTC."""
    local: bool = False
    """Whether a time keeps the hour that it states. If not, one with an offset becomes UTC."""
    utc_offset: int = 0
    """The minutes by which a time given in UTC is moved to the column's local time."""
    last_year: int = POSIX_LAST_YEAR
    """The latest year that two digits can stand for."""
    negative: str = ""
    """Which of `CR` and `DR` after an amount makes it negative, if the column has them."""
    duration: str = ""
    """For durations, which are read as seconds: whether 42:05 is `h:mm` or `m:ss`."""
    digits: int = 0
    """The length to which a code of digits is filled with leading zeros."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rule) and self.key() == other.key()

    def key(self) -> tuple[Any, ...]:
        """Return a hashable value that is equal for equal rules."""
        values = (getattr(self, name) for name in self.__dataclass_fields__ if name != "missing")
        return (*values, *self.missing)

    @property
    def shows_decimal(self) -> bool:
        """Whether `decimal` comes from the cells. Plain integers do not show one."""
        return self.type == "number" or self.grouped

    @cached_property
    def notation(self) -> Notation:
        return notation(self.decimal, self.grouped, self.unit, self.negative)

    @cached_property
    def missing_numbers(self) -> list[int | float]:
        """The numbers among `missing`, so that -200 also covers -200,0."""
        numbers = map(self.notation.read, self.missing if self.type in NUMERIC else ())
        return [number for number in numbers if number is not None and abs(number) < EXACT_FLOATS]

    def read(self, cell: Any) -> Any:
        """Return the value of `cell`, or None if it is missing. A `ValueError` says what is wanted.

        An integer column lets 1.5 through, because a model can answer for it.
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
                if self.digits and value and value.isascii() and value.isdigit():
                    value = value.zfill(self.digits)
            case "boolean":
                value = _TRUTHS.get((spelling(cell) or "").lower())
            case "datetime":
                value = self._moment(cell)
            case "time":
                value = read_time(spelling(cell) or "")
            case "image":
                value = cell if isinstance(cell, str | bytes) else None
        if value is None and not is_mark(cell) and str(cell) not in self.missing:
            shown = repr(cell)
            shown = shown if len(shown) <= 60 else shown[:60] + "…"
            wanted = "a duration such as 1:02:05" if self.duration else _WANTED[self.type]
            raise ValueError(f"{shown} is not {wanted}")
        return value

    def _number(self, cell: Any) -> int | float | None:
        number = self.notation.read(cell) if isinstance(cell, str) else cell
        if number is None and self.duration:
            number = read_duration(cell, self.duration == "m:ss")
        if not isinstance(number, int | float) or not abs(number) <= sys.float_info.max:
            return None
        if self.type == "number":
            return float(number)
        return int(number) if isinstance(number, int) or is_whole(number) else number

    def _moment(self, cell: Any) -> datetime | None:
        moment = cell if isinstance(cell, datetime) else self.stated_moment(cell)
        if moment is None or moment.tzinfo is None:
            return moment
        try:
            if not self.local:
                moment = moment.astimezone(UTC)
            elif not moment.utcoffset():
                moment += timedelta(minutes=self.utc_offset)
        except OverflowError:
            return None
        return moment.replace(tzinfo=None)

    def stated_moment(self, cell: Any) -> datetime | None:
        """Return the date in `cell` as it is stated, with its offset from UTC if it has one."""
        return read_date(spelling(cell) or "", self.day_first, self.last_year)


def tidied(text: str) -> str:
    """Strip surrounding spaces, and compose accents so that é is always one character."""
    text = text.strip(SPACES)
    return text if text.isascii() else normalize("NFC", text)


def is_mark(cell: Any) -> bool:
    """Whether `cell` is one of the usual marks for a missing number."""
    return isinstance(cell, str) and cell.lower() in MISSING_MARKS


def is_whole(number: float) -> bool:
    """Whether a float stands for exactly one integer."""
    return number.is_integer() and abs(number) < EXACT_FLOATS


def spelling(cell: Any) -> str | None:
    """Spell a value so that 7, 7.0 and "7" are one category. A list or an object gives None."""
    match cell:
        case str():
            return cell
        case bool():
            return "true" if cell else "false"
        case int():
            return str(cell)
        case float() if isfinite(cell):
            return str(int(cell) if is_whole(cell) else cell)
        case date() | time():
            return str(cell)
    return None


def folded(name: str) -> str:
    """Reduce a name to the form in which letter case and surrounding spaces do not count."""
    return tidied(name).casefold()
