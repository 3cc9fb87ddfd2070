"""The parts of the calendar that serve as a date's features."""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel

PARTS = ("days", "month", "weekday", "hour")
_MICROSECONDS_PER_HOUR = 3_600e6
_MAX_DAYS = 1e18


@kernel
def calendar_parts(microseconds: Floats, wanted: Ints) -> Floats:
    """Return moments by the `wanted` positions in `PARTS`. A missing moment gives NaN.

    Moments and days count from 1970, months from 1 for January and weekdays from 1 for Monday.
    """
    features = np.empty((len(microseconds), len(wanted)))
    for row, moment in enumerate(microseconds):
        days = moment / (24 * _MICROSECONDS_PER_HOUR)
        whole_days = np.floor(days)
        parts = (
            days,
            _month(int(whole_days)) if abs(days) < _MAX_DAYS else np.nan,
            (whole_days + 3) % 7 + 1,
            moment % (24 * _MICROSECONDS_PER_HOUR) // _MICROSECONDS_PER_HOUR,
        )
        for at, part in enumerate(wanted):
            features[row, at] = parts[part]
    return features


@kernel(inline=True)
def _month(days: int) -> float:
    """Find a day's month, counting years from March so that a leap day comes last.

    The calendar repeats every 146,097 days, and one cycle began 719,468 days before 1970.
    """
    day = (days + 719_468) % 146_097
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    day_of_year = day - (365 * year + year // 4 - year // 100)
    return ((5 * day_of_year + 2) // 153 + 2) % 12 + 1.0
