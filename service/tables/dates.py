"""Dates and times as people write them. A time with a zone becomes the same instant in UTC."""

import re
from datetime import datetime, timedelta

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
_ZONE_HOURS = {"CET": 1, "CEST": 2, "EST": -5, "EDT": -4, "PST": -8, "PDT": -7, "JST": 9}

_CLOCK = re.compile(
    r"(?:T|,? +(?:at )?)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)? ?([AP]M)?"
    rf" ?(?P<zone>Z|{'|'.join(_ZONE_HOURS)}|(?:UTC|GMT)?([+-])(\d\d):?(\d\d)?|UTC|GMT)?$",
    re.ASCII | re.IGNORECASE,
)
_YEAR_FIRST = re.compile(r"(\d{4})(?:[-/.年] ?(\d\d?)[-/.月] ?(\d\d?)日?|(\d\d)(\d\d))", re.ASCII)
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)", re.ASCII)
_WEEKDAY = "(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY = r"(?P<day>[0-9][0-9]?)(?:st|nd|rd|th|\.)?"
_MONTH = r"(?P<month>[a-zäéû]+)\.?"
_YEAR = "(?P<year>[0-9]{4}|[0-9]{2})"
_NAMED = (
    re.compile(f"{_WEEKDAY}{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}"),
    re.compile(f"{_WEEKDAY}{_MONTH}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}"),
    re.compile(f"(?P<year>[0-9]{{4}})[-/ ]{_MONTH}[-/ ]{_DAY}"),
)


def read_date(text: str, day_first: bool | None) -> datetime | None:
    """The moment in `text`. With `day_first` unknown, only if it has a single reading."""
    if len(text) > 64:
        return None
    clock = _CLOCK.search(text)
    try:
        day = _day(text[: clock.start()] if clock else text, day_first)
        return day + _time_of_day(clock) if day and clock else day
    except (ValueError, OverflowError):
        return None


def has_zone(text: str) -> bool:
    """Whether the moment in `text` names its zone."""
    return bool((clock := _CLOCK.search(text)) and clock["zone"])


def has_time(text: str) -> bool:
    """Whether `text` ends in a time of day."""
    return _CLOCK.search(text) is not None


def _day(text: str, day_first: bool | None) -> datetime | None:
    if found := _YEAR_FIRST.fullmatch(text):
        return datetime(int(found[1]), int(found[2] or found[4]), int(found[3] or found[5]))
    if found := _YEAR_LAST.fullmatch(text):
        first, second = int(found[1]), int(found[3])
        if found[2] == "." and len(found[4]) == 2 and len(text) < 8:
            return None  # 1.2.10 is a version.
        if day_first is None and first != second and max(first, second) <= 12:
            return None
        if day_first or (day_first is None and first > 12):
            first, second = second, first
        return datetime(_year(found[4]), first, second)
    for form in _NAMED:
        if (found := form.fullmatch(text.lower())) and found["month"] in _MONTHS:
            return datetime(_year(found["year"]), _MONTHS[found["month"]], int(found["day"]))
    return None


def _year(digits: str) -> int:
    year = int(digits)
    return year if len(digits) == 4 else year + (2000 if year < 69 else 1900)


def _time_of_day(clock: re.Match[str]) -> timedelta:
    hours, minutes, seconds, fraction, half, zone, sign, zone_hours, zone_minutes = clock.groups("")
    hour = int(hours)
    if hour > (12 if half else 23) or int(minutes) > 59 or int(seconds or 0) > 59:
        raise ValueError("No such time of day.")
    if half:
        hour = hour % 12 + (12 if half.upper() == "PM" else 0)
    ahead = 60 * _ZONE_HOURS.get(zone.upper(), 0)
    if sign:
        ahead = int(sign + "1") * (60 * int(zone_hours) + int(zone_minutes or 0))
    return timedelta(
        hours=hour,
        minutes=int(minutes) - ahead,
        seconds=int(seconds or 0),
        microseconds=int(fraction[:6].ljust(6, "0")),
    )
