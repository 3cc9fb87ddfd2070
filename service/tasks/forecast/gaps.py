"""Decides what a step with no row means, and refuses series that have no regular step."""

from typing import Literal

import numpy as np

from algorithms.arrays import Array, Floats
from algorithms.forecast.panel import Observations
from service.errors import InvalidError
from service.tasks.forecast.index import SeriesIndex
from service.tasks.forecast.steps import describe
from service.wording import about, listed

Gaps = Literal["auto", "zero", "unknown"]

# A series is irregular if under this share of its rows come one step after another, and it has at
# least this many gaps. So is a table with this share of its series like that.
_MIN_ADJACENT_SHARE, _MIN_GAPS, _MAX_IRREGULAR_SHARE = 0.4, 4, 0.1
_MIN_SHARE_OF_ONES = 0.05
# Counts with fewer rows than this in every hundred steps are events, which need a longer step.
_MIN_ROWS_PER_100_STEPS = 1


def judge_gaps(index: SeriesIndex, rows: Observations, asked: Gaps) -> tuple[bool, list[str]]:
    """Say whether gaps are zeros, and give the warnings. `rows` are sorted by series and step."""
    rows = rows.take(~np.isnan(rows.values))
    within = np.diff(rows.keys) == 0
    keys, skipped = rows.keys[1:][within], np.maximum(np.diff(rows.steps)[within] - 1, 0)
    if asked != "auto" or not skipped.any():
        return asked == "zero", []
    missing, step = np.bincount(keys, skipped), describe(index.grid)
    is_dense_enough = 100 * len(rows.keys) >= _MIN_ROWS_PER_100_STEPS * missing.sum()
    are_zero = is_dense_enough and _lack_only_zeros(rows.values)
    gaps, pairs = np.bincount(keys, skipped > 0), np.bincount(keys)
    (irregular,) = np.nonzero((gaps >= _MIN_GAPS) & (gaps > (1 - _MIN_ADJACENT_SHARE) * pairs))
    if not are_zero and len(irregular) > _MAX_IRREGULAR_SHARE * len(index.ids):
        raise InvalidError(
            f"There is no regular step in {index.name(irregular[0])}: at the table's step of "
            f"{step}, {gaps[irregular[0]]:,.0f} of its rows come after a gap. Sum the rows by day, "
            'week or month, or say what a gap means with "params": {"gaps": "zero"} or "unknown".'
        )
    worst = np.argsort(-missing, kind="stable")[: np.count_nonzero(missing)]
    where = f", most of all in {listed([index.ids[key] for key in worst], 3)}" * bool(index.series)
    taken, other = ("zero", "unknown") if are_zero else ("unknown", "zero")
    return are_zero, [
        about(
            [index.time.name],
            f"Steps of {step} that have no value were taken as {taken}: {missing.sum():,.0f}"
            f'{where}. If they are {other}, give "params": {{"gaps": "{other}"}}.',
        )
    ]


def judge_window(index: SeriesIndex, rows: Observations, is_kept: Array, window: int) -> list[str]:
    """Warn of the rows that are too old to use, and refuse series of which next to none is left."""
    if is_kept.all():
        return []
    kept, counts = np.bincount(rows.keys, is_kept), np.bincount(rows.keys)
    (emptied,) = np.nonzero((kept <= _MIN_GAPS) & (counts > 4 * np.maximum(kept, 1)))
    if len(emptied) > _MAX_IRREGULAR_SHARE * len(index.ids):
        last = rows.steps[rows.keys == emptied[0]].max(keepdims=True)
        raise InvalidError(
            f"In {index.name(emptied[0])}, nearly all rows lie over {window:,} steps of "
            f"{describe(index.grid)} before the last, at {index.labels(emptied[:1], last)[0]}. "
            "Correct that time if it is mistyped, or else sum the rows by a longer step."
        )
    return [
        f"Only the last {window:,} steps of each series are used, so older rows were left out: "
        f"{(~is_kept).sum():,}."
    ]


def _lack_only_zeros(values: Floats) -> bool:
    """Counts that are often 1 but never 0 come from a table that leaves out its zeros."""
    are_counts = values.min() == 1 and not (values % 1).any()
    return bool(are_counts and np.mean(values == 1) >= _MIN_SHARE_OF_ONES)
