"""Finds the column that says when each row happened, and other dates that advance with it."""

from datetime import datetime
from typing import NamedTuple

import numpy as np
import polars as pl

from algorithms.arrays import Ints
from service.tables.matrix.column_encoders import DateUse
from service.tables.names import name_matches, named_as_birth, named_as_date
from service.tables.rows.table import Table
from service.tables.rules import NUMERIC
from service.tables.schema import Column
from service.tasks.request import SplitRule
from service.tasks.splits import TEST, TRAIN, VALIDATION, split_table
from service.wording import about

_YEAR_DAYS = 365
# Dates that are spread over more years than this are more likely a person's or a building's.
_MAX_EVENT_YEARS = 25
_MAX_MISSING_SHARE = 0.2
_MIN_SIDE_SHARE = 0.05
_SAMPLED_ROWS = 5000
# Unix times from 1990 to 2100, in seconds.
_UNIX_SECONDS = (6.3e8, 4.1e9)
_UNIX_NAME = r"\b(ts|epoch|unix|unixtime)\b"
_EVENT_NAME = (
    r"^(date|day|month|week|period|time|date ?time|ts|ds)$"
    r"|time ?stamp|\b(creat|event|order|occur|transaction|purchase|sale|sold|logged|record)"
)
# These dates describe a thing, or follow from its outcome, so later rows need not have later ones.
_ATTRIBUTE_NAME = (
    r"\b(last|end|ended|until|since|due|built|founded|joined|join|sign(ed)? ?up|hired?)\b"
    r"|\b(clos|updat|modif|expir|cancel|churn|deadline|regist|releas|manufactur|renew)"
)


class _Span(NamedTuple):
    days: float
    microseconds_per_unit: int


def date_uses(columns: list[Column], trend: bool) -> dict[str, DateUse]:
    """The features of each column whose values will be later in every row to come.

    Within one year a month is only the trend in disguise, so then it goes with the trend.
    """
    return {
        column.name: DateUse(trend, trend or span.days >= _YEAR_DAYS, span.microseconds_per_unit)
        for column in columns
        if (span := _span(column)) and not _is_like_a_birth_date(column, span)
    }


def split_by_event_time(
    table: Table, strata: Ints | None, target: str | list[str] | None
) -> tuple[SplitRule, str]:
    """The split of a request that gives none, and the sentence that explains it."""
    columns = [column for column in table.columns if column.name != target]
    if not (column := _event_time(table, columns)):
        return SplitRule(), (
            "Rows were held out at random, since no column says when each one happened. If one "
            "does, name it in `split.time`."
        )
    rule = SplitRule(time=column.name)
    if obstacle := _obstacle(split_table(table, rule, seed=0).sides, strata):
        return SplitRule(), about(
            [column.name], f"Rows were held out at random, since {column.name!r} {obstacle}."
        )
    return rule, (
        about(
            [column.name],
            f"The latest rows by {column.name!r} were held out, since the model will be asked"
            ' about later ones. For a random split, give "split": {}.',
        )
    )


def _event_time(table: Table, columns: list[Column]) -> Column | None:
    """The likeliest column: one that the rows are in order of, or else one named for an event."""
    ranked = []
    for column in columns:
        span = _span(column)
        if not span or named_as_birth(column.name):
            continue
        if column.missing > _MAX_MISSING_SHARE * len(table):
            continue
        is_ordered = _is_in_order(table, column)
        is_attribute = name_matches(_ATTRIBUTE_NAME, column.name)
        if is_ordered or not (is_attribute or _is_like_a_birth_date(column, span)):
            rank = (not is_attribute, is_ordered, name_matches(_EVENT_NAME, column.name))
            ranked.append((rank, column))
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _obstacle(sides: Ints, strata: Ints | None) -> str | None:
    """Why a split by time with these sides could not measure a model, if it could not."""
    counts = [np.count_nonzero(sides == side) for side in (TRAIN, VALIDATION, TEST)]
    if min(counts) < _MIN_SIDE_SHARE * len(sides):
        return "has too few different times to hold out the latest"
    if strata is not None and _class_count(strata) > 1:
        sides_of_one_class = [_class_count(strata[sides == side]) < 2 for side in (TRAIN, TEST)]
        if any(sides_of_one_class):
            return "would leave the earliest or the latest rows with a single class"
    return None


def _class_count(codes: Ints) -> int:
    return int(np.count_nonzero(np.unique(codes) >= 0))


def _span(column: Column) -> _Span | None:
    """How many days a column of dates or of Unix times covers. Any other column gives None."""
    if column.min is None or column.max is None:
        return None
    if column.type == "datetime":
        first, last = (datetime.fromisoformat(str(end)) for end in (column.min, column.max))
        return _Span((last - first).total_seconds() / 86_400, 1)
    if column.type in NUMERIC and (
        named_as_date(column.name) or name_matches(_UNIX_NAME, column.name)
    ):
        for per_second in (1, 1000):
            low, high = float(column.min) / per_second, float(column.max) / per_second
            if _UNIX_SECONDS[0] < low <= high < _UNIX_SECONDS[1]:
                return _Span((high - low) / 86_400, 1_000_000 // per_second)
    return None


def _is_like_a_birth_date(column: Column, span: _Span) -> bool:
    is_long = span.days > _MAX_EVENT_YEARS * _YEAR_DAYS and not column.rule.timed
    return named_as_birth(column.name) or (is_long and not name_matches(_EVENT_NAME, column.name))


def _is_in_order(table: Table, column: Column) -> bool:
    """Say whether the rows are nearly sorted by this column, in either direction."""
    times = table.reading([column]).sample(_SAMPLED_ROWS).frame[column.name].drop_nulls()
    ranks = times.to_physical().cast(pl.Float64).rank().to_numpy()
    if len(ranks) < 10 or not np.ptp(ranks):
        return False
    return bool(abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) > 0.9)
