"""Chooses the columns of a forecast, and recognises a table that is plainly made of series."""

from contextlib import suppress

import numpy as np

from service.errors import InvalidError
from service.tables.rows.table import Table
from service.tables.schema import Column
from service.tasks.forecast.index import SeriesIndex
from service.tasks.roles import plain_name
from service.wording import about

_TIME_NAMES = (
    "time",
    "date",
    "ds",
    "timestamp",
    "day",
    "week",
    "month",
    "year",
    "period",
    "step",
    "t",
)
# Any of these may be followed by `id`.
_SERIES_NAMES = ("series", "unique", "sku", "item", "product", "shop", "store", "sensor", "")
# A table is plainly made of series if they have this many steps, with values at this share.
_MIN_STEPS, _MIN_FILLED_SHARE = 24, 0.8
_MAX_INSPECTED_ROWS = 1_000_000


def guess_time(columns: list[Column]) -> Column:
    """Return the only column of dates or, with none, the only numbers that are named for time."""
    dates = [column for column in columns if column.type == "datetime"]
    found = dates or [column for column in columns if column.type == "integer"]
    if len(dates) != 1:
        found = [column for column in found if plain_name(column.name) in _TIME_NAMES]
    if len(found) != 1:
        raise InvalidError('Say which column holds the times, with "columns": {"time": "…"}.')
    return found[0]


def guess_series(columns: list[Column], time: Column, rows: int) -> Column | None:
    """Return the one column that could tell rows of the same time apart, if there is one.

    It must be named like a series or, if times repeat, be the only such column of categories.
    """
    enough = [
        column
        for column in columns
        if 1 < column.distinct <= rows / 2 and rows <= column.distinct * time.distinct * 1.1
    ]
    found = [one for one in enough if plain_name(one.name).removesuffix("id") in _SERIES_NAMES]
    if not found and rows > 1.1 * time.distinct:
        found = [column for column in enough if column.type == "category"]
    return found[0] if len(found) == 1 else None


def check_time(column: Column) -> None:
    """Refuse a column that cannot hold times, or whose numbers are dates such as 202401."""
    name = column.name
    if column.type not in ("datetime", "integer"):
        raise InvalidError(
            f"The {column.type} column {name!r} cannot give the times, which must be whole dates, "
            "such as 2024-01-31 or Jan 2024, or whole numbers, such as years. If a date is spread "
            "over several columns, join them in one."
        )
    if column.type == "integer" and column.distinct:
        low, high = int(column.min or 0), int(column.max or 0)
        if any(1900 * shift < low <= high < 2100 * shift for shift in (100, 10_000)):
            raise InvalidError(
                f"The numbers of {name!r}, such as {low}, look like dates: upload the table with "
                f"`types={name}:datetime`. Write a week as 2024-W05."
            )


def forecast_hint(table: Table, target: Column) -> list[str]:
    """Return a warning if a regression's table has one row for each regular step of some series."""
    others = [column for column in table.columns if column.name != target.name]
    with suppress(InvalidError):
        time = guess_time([column for column in others if column.type == "datetime"])
        series = guess_series([column for column in others if column is not time], time, len(table))
        count = series.distinct if series else 1
        is_full = (
            _MIN_STEPS * count <= len(table) <= min(count * time.distinct + 2, _MAX_INSPECTED_ROWS)
        )
        if not is_full or time.missing or (series and series.missing):
            return []
        roles = {"time": time} | ({"series": series} if series else {})
        cells = table.reading(roles.values()).whole().cells()
        index = SeriesIndex.of(cells, roles)
        _, keys, steps, _ = index.place(cells)
        index.refuse_repeats(keys, steps)
        if len(table) >= _MIN_FILLED_SHARE * count * (np.ptp(steps) + 1):
            names = ", ".join(f'"{role}": "{column.name}"' for role, column in roles.items())
            return [
                about(
                    [column.name for column in roles.values()],
                    f"The rows are regular steps of {time.name!r}. To predict later ones, the task "
                    "`forecast` would suit it better, since that also uses the earlier values: "
                    f'train another name with "task": "forecast", "columns": {{{names}}}.',
                )
            ]
    return []
