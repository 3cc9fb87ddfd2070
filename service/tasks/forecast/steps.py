"""Finds the regular step between the times of some series, and the days and hours that it skips."""

from dataclasses import replace

import numpy as np

from algorithms.arrays import Ints
from algorithms.forecast.grid import DAY, HOUR, MINUTE, SECOND, WEEK, Grid, Unit

SLACK = 0.2
"""The share of a step by which a time may be early or late, as a sensor's clock or a report is."""

_NAMED_SIZES = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": MINUTE, "second": SECOND}
_ROUND_SIZES = np.array(
    [unit * count for unit in (SECOND, MINUTE) for count in (1, 2, 5, 10, 15, 20, 30)]
    + [HOUR * count for count in (1, 2, 3, 4, 6, 8, 12)]
    + [DAY, WEEK, 2 * WEEK]
)
_MIN_FITTING_SHARE = 0.9
# Days or hours that never occur are taken to be closed only if this share of the others do occur.
_MIN_OPEN_SHARE = 0.7
_DAYS_TO_SHOW_WEEKDAYS, _DAYS_TO_SHOW_HOURS = 11, 2


def in_unit(times: Ints, unit: Unit) -> Ints:
    """Turn times, which for dates are microseconds since 1970, into the unit of a grid."""
    if unit != "month":
        return times
    return times.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)


def days_of_month(times: Ints) -> Ints:
    """Return the day of the month of each time, with 31 for the last day of any month."""
    days = (times // DAY).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    is_last = (days + 1).astype("datetime64[M]") != months
    return np.where(is_last, 31, (days - months).astype(np.int64) + 1)


def commonest(values: Ints) -> int:
    """Return the commonest value, or the least of several."""
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def find_grid(keys: Ints, times: Ints, are_dates: bool) -> Grid:
    """Return the grid that best suits rows of at least two different times. Some may not fit it."""
    order = np.lexsort((times, keys))
    keys, times = keys[order], times[order]
    unit: Unit = "microsecond" if are_dates else "number"
    if are_dates and _are_months(times, _intervals(keys, times)):
        unit, times = "month", in_unit(times, "month")
    intervals, resolution = _intervals(keys, times), 1
    if np.mean(intervals % (size := commonest(intervals)) == 0) < _MIN_FITTING_SHARE or (
        unit == "microsecond" and size % SECOND and size > SECOND
    ):
        size = int(_ROUND_SIZES[np.abs(np.log(_ROUND_SIZES / np.median(intervals))).argmin()])
        counts = np.maximum(np.round(intervals / size), 1)
        fitting = np.mean(np.abs(intervals / size - counts) <= SLACK)
        if unit == "microsecond" and fitting >= _MIN_FITTING_SHARE:
            resolution = int(_ROUND_SIZES[size >= 7 * _ROUND_SIZES].max(initial=SECOND))
        else:
            size = int(np.gcd.reduce(intervals))
    anchor = commonest((times + resolution // 2) // resolution * resolution % size)
    return _without_closed_steps(Grid(unit=unit, size=size, anchor=anchor), times)


def describe(grid: Grid) -> str:
    """Say how long a step is, as in `15 minutes` or `1 day, 5 a week`."""
    if grid.unit == "number":
        return str(grid.size)
    sizes = {"year": 12, "month": 1} if grid.unit == "month" else _NAMED_SIZES | {"microsecond": 1}
    name, count = next(
        (name, grid.size // one) for name, one in sizes.items() if not grid.size % one
    )
    each_week = "" if grid.slots is None else f", {len(grid.slots)} a week"
    return f"{count} {name}{'s' * (count > 1)}{each_week}"


def _intervals(keys: Ints, times: Ints) -> Ints:
    """Return the time from each row to the next of its series or, with none, of any series."""
    intervals = np.diff(times)[np.diff(keys) == 0]
    return intervals[intervals > 0] if intervals.any() else np.diff(np.unique(times))


def _are_months(times: Ints, intervals: Ints) -> bool:
    """Months differ in length and keep to a day of the month, unlike steps of 4 or 13 weeks."""
    if np.quantile(intervals, 0.1) < 25 * DAY or not np.ptp(in_unit(times, "month")):
        return False
    days = days_of_month(times)
    if not np.ptp(days):
        return True
    # The last working day, or the first Monday, of each month moves by less than a week.
    keeps_to_a_day = np.mean(np.abs(days - np.median(days)) < 7) >= 0.5
    return bool(keeps_to_a_day and (intervals % commonest(intervals)).any())


def _without_closed_steps(grid: Grid, times: Ints) -> Grid:
    """Leave out the weekdays and the times of day that never occur, if the rest mostly do."""
    if grid.unit != "microsecond" or DAY % grid.size or grid.size < MINUTE:
        return grid
    steps, per_day = np.unique(grid.steps(times)), DAY // grid.size
    days, places = (steps[-1] - steps[0]) / per_day, np.arange(7 * per_day)
    is_open = np.isin(places // per_day, steps // per_day % 7) | (days < _DAYS_TO_SHOW_WEEKDAYS)
    is_open &= np.isin(places % per_day, steps % per_day) | (days < _DAYS_TO_SHOW_HOURS)
    if is_open.all():
        return grid
    opened = replace(grid, slots=places[is_open])
    first, last = opened.steps(grid.times(steps[[0, -1]]))
    return opened if len(steps) >= _MIN_OPEN_SHARE * (last + 1 - first) else grid
