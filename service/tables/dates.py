"""Reads dates as people write them. A month, a quarter or a week stands for its first day."""

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone

from service.tables.clocks import TIME_OF_DAY, time_of

POSIX_LAST_YEAR = 2068
"""The latest year that two digits stand for in POSIX, and in a rule that names no other."""

_MONTH_NAMES = (
    "january januar janvier janv enero ene",
    "february februar février févr febrero",
    "march märz mrz mars marzo",
    "april avril avr abril abr",
    "may mai mayo",
    "june juni juin junio",
    "july juli juillet juil julio",
    "august août agosto ago",
    "september sept septembre septiembre",
    "october oktober okt octobre octubre",
    "november novembre noviembre",
    "december dezember dez décembre déc diciembre dic",
)
_MONTHS = {
    name: month
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in (names[:3], *names.split())
}
_ZONE_HOURS = (
    {"BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
    | {"JST": 9, "AEST": 10, "AEDT": 11}
    | {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
)

_CLOCK = re.compile(
    rf"(?:T|,? +(?:at )?){TIME_OF_DAY} ?(?P<zone>Z|{'|'.join(_ZONE_HOURS)}"
    r"|(?:UTC|GMT)?(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?|UTC|GMT)?$",
    re.ASCII | re.IGNORECASE,
)
_ISO = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ](?:[01]\d|2[0-3]):\d\d:\d\d(?:\.\d{1,6})?(?:Z|[+-]\d\d:\d\d)?)?",
    re.ASCII,
)
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)", re.ASCII)
_COMPACT_MOMENT = re.compile(r"(\d{8})T?(\d\d)(\d\d)(\d\d)?(Z?)", re.ASCII)
_WEEKDAY = "(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_MONTH = r"(?P<month>[a-zäéû]{3,})\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_MODERN_YEAR = r"(?P<year>(?:1[89]|2[01])\d\d)"
_FORMS = [
    re.compile(form, re.ASCII)
    for form in (
        r"(?P<year>\d{4})[-/.年] ?(?P<month>\d\d?)[-/.月] ?(?P<day>\d\d?)日?",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
        f"{_WEEKDAY}{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}",
        f"{_WEEKDAY}{_MONTH}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}",
        rf"(?P<year>\d{{4}})[-/ ]{_MONTH}(?:[-/ ]{_DAY})?",
        rf"{_MODERN_YEAR}(?:[-/年]|[- ]?m|(?=\d\d))(?P<month>\d\d?)月?",
        rf"(?P<month>\d\d?)[-/]{_MODERN_YEAR}",
        r"(?P<month>\d\d)/(?P<year>\d\d)",
        rf"{_MONTH}(?:,? '?|[-/']|(?=\d{{4}})){_YEAR}",
        rf"{_MODERN_YEAR}[-/ ]?(?:q(?P<quarter>[1-4])|w(?P<week>\d\d))",
        rf"q(?P<quarter>[1-4])[-/ ]{_MODERN_YEAR}",
    )
]


def read_date(
    text: str, day_first: bool | None, last_year: int = POSIX_LAST_YEAR
) -> datetime | None:
    """Return the moment in `text`, with its offset from UTC if it states one, or else None.

    With `day_first` unknown, a date is read only if it has a single reading. A year of two digits
    lies in the hundred years that end with `last_year`.
    """
    if len(text) > 64:
        return None
    if _ISO.fullmatch(text):  # Programs send this form, so it has a path ten times as fast.
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    if compact := _COMPACT_MOMENT.fullmatch(text):
        text = f"{compact[1]}T{compact[2]}:{compact[3]}:{compact[4] or '00'}{compact[5]}"
    clock = _CLOCK.search(text)
    try:
        day = _day(text[: clock.start()] if clock else text, day_first, last_year)
        if not day or not clock:
            return day
        time = time_of(clock)
        return datetime.combine(day, time, _zone(clock)) if time else None
    except (ValueError, OverflowError):
        return None


def has_time(text: str) -> bool:
    """Whether `text` ends in a time of day."""
    return bool(_CLOCK.search(text) or _COMPACT_MOMENT.fullmatch(text))


def _day(text: str, day_first: bool | None, last_year: int) -> datetime | None:
    """Read a date that has no time of day. An impossible one raises `ValueError`."""
    if found := _YEAR_LAST.fullmatch(text):
        first, second = int(found[1]), int(found[3])
        if found[2] == "." and len(found[4]) == 2 and len(text) < 8:
            return None  # 1.2.10 is a version.
        if day_first is None and first != second and max(first, second) <= 12:
            return None
        if day_first or (day_first is None and first > 12):
            first, second = second, first
        return datetime(_year(found[4], last_year), first, second)
    text = text.lower()
    for form in _FORMS:
        if not (found := form.fullmatch(text)):
            continue
        parts, year = found.groupdict(), _year(found["year"], last_year)
        if week := parts.get("week"):
            return datetime.fromisocalendar(year, int(week), 1)
        if quarter := parts.get("quarter"):
            return datetime(year, 3 * int(quarter) - 2, 1)
        month = int(found["month"]) if found["month"].isdigit() else _MONTHS.get(found["month"], 0)
        return datetime(year, month, int(parts.get("day") or 1))
    return None


def _year(digits: str, last_year: int) -> int:
    return int(digits) if len(digits) == 4 else last_year - (last_year - int(digits)) % 100


def _zone(clock: re.Match[str]) -> timezone | None:
    if not clock["zone"]:
        return None
    if not clock["sign"]:
        return timezone(timedelta(hours=_ZONE_HOURS.get(clock["zone"].upper(), 0)))
    offset = timedelta(hours=int(clock["hours"]), minutes=int(clock["minutes"] or 0))
    return timezone(offset if clock["sign"] == "+" else -offset)
