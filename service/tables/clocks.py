"""Reads times of day and durations as people write them."""

import re
from datetime import time

TIME_OF_DAY = (
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r"|(?= ?[AP]\.?M))(?: ?(?P<half>[AP])\.?M\.?)?"
)
"""The pattern of 08:15, 8:15:30.5 and 8 p.m., alone or after a date."""

_FLAGS = re.ASCII | re.IGNORECASE
_TIME = re.compile(rf"{TIME_OF_DAY}(?: ?(?:Z|UTC|GMT)|(?<=:\d\d:\d\d)[+-]\d\d(?::\d\d)?)?", _FLAGS)
_OTHER_SEPARATORS = re.compile(r"\d\d?\.\d\d\.\d\d|\d\d?h\d\d", re.ASCII)
_AMOUNT = r"(\d{1,9}(?:[.,]\d{1,9})?)"
_COLONS = re.compile(
    r"(?:(\d{1,6}) ?d(?:ays?)?,? )?(\d{1,9}):(?:([0-5]\d):)?([0-5]\d(?:[.,]\d{1,9})?)", _FLAGS
)
_UNITS = re.compile(
    r"(?!P[^T]*M)"  # In ISO 8601, an M before the T is months, which have no fixed length.
    rf"P?(?:{_AMOUNT} ?d(?:ays?)?,? ?)?T?(?:{_AMOUNT} ?h(?:ours?|rs?)?,? ?)?"
    rf"(?:{_AMOUNT} ?m(?:in(?:ute)?s?)?,? ?)?(?:{_AMOUNT} ?s(?:ec(?:ond)?s?)?)?",
    _FLAGS,
)
_SECONDS = (86_400, 3_600, 60, 1)


def read_time(text: str) -> time | None:
    """Return the time of day in `text`, or None if it holds none."""
    if _OTHER_SEPARATORS.fullmatch(text):
        text = re.sub("[.h]", ":", text)
    found = _TIME.fullmatch(text)
    return time_of(found) if found else None


def time_of(found: re.Match[str]) -> time | None:
    """Return the time in a match of `TIME_OF_DAY`, or None if no clock can show it."""
    hour, minute, second = (int(found[part] or 0) for part in ("hour", "minute", "second"))
    if hour > (12 if found["half"] else 23) or minute > 59 or second > 59:
        return None
    if half := found["half"]:
        hour = hour % 12 + 12 * (half in "Pp")
    return time(hour, minute, second, int((found["fraction"] or "")[:6].ljust(6, "0")))


def read_duration(text: str, minutes_first: bool) -> float | None:
    """Return the seconds in `1:02:05`, `2 days, 3:00:00`, `1h 30m` or `PT90M`, or None.

    `minutes_first` says that 42:05 is minutes and seconds, and not hours and minutes.
    """
    unsigned = text.removeprefix("-")
    if found := _COLONS.fullmatch(unsigned):
        days, first, middle, last = found.groups()
        if middle:
            parts = days, first, middle, last
        elif minutes_first or not last.isdigit():
            parts = days, None, first, last
        else:
            parts = days, first, last, None
        if days and unsigned != text:
            return None  # Programs disagree on whether this sign covers the hours too.
    elif (found := _UNITS.fullmatch(unsigned)) and any(found.groups()):
        parts = found[1], found[2], found[3], found[4]
    else:
        return None
    amounts = (float((part or "0").replace(",", ".")) for part in parts)
    seconds = sum(amount * unit for amount, unit in zip(amounts, _SECONDS, strict=True))
    return seconds if unsigned == text else -seconds
