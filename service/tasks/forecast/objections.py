"""Finds what a comparison of errors would miss: a new forecaster that is sound, on wrong rows.

Both versions are measured from the same recent values, so damage to those harms them alike.
"""

import numpy as np
import polars as pl

from algorithms.forecast.panel import Observations
from service.errors import InvalidError
from service.tables.rows.table import Table
from service.tasks.forecast.model import ForecastModel
from service.tasks.forecast.steps import describe
from service.wording import listed

_MAX_LOST_SHARE = 0.1
# A step is implausible if most series miss by this many half-widths of their 80% intervals, which
# is five standard deviations. It takes this many such steps, so that a holiday is not enough.
_MAX_HALF_WIDTHS, _MIN_IMPLAUSIBLE_STEPS = 4, 5


def shorter_horizon(model: ForecastModel, live: ForecastModel) -> str | None:
    """Callers who give no `horizon` count on getting as many steps as before."""
    new, old = model.forecaster.horizon_, live.forecaster.horizon_
    return f"its `horizon` is {old:,}, and the new version's is only {new:,}" if new < old else None


def changed_series(model: ForecastModel, live: ForecastModel) -> str | None:
    """Callers count on the step and the series, and on forecasts that start no earlier."""
    index, old = model.reader.index, live.reader.index
    if (step := describe(index.grid)) != describe(old.grid):
        return f"its step is {describe(old.grid)}, and the new version's is {step}"
    ends = [one.reader.index.grid.times(np.array([one.last_step()])) for one in (model, live)]
    if ends[0] + index.grid.size // 2 < ends[1]:
        return (
            "the new version's values end earlier, so it would forecast times that are past. If "
            "the later values were wrong, promote the new version yourself"
        )
    if len(lost := [id for id in old.ids if index.key(id) < 0]) > _MAX_LOST_SHARE * len(old.ids):
        return f"the new version lacks the series {listed(lost)}"
    return None


def implausible_values(table: Table, rows: Observations, live: ForecastModel) -> str | None:
    """Object if the values that are new to the live version are far from all that it forecast."""
    try:
        positions, actuals, (values, _, upper), _ = live.check(table.cells())
    except InvalidError:
        return None
    is_far = np.abs(actuals - values) > _MAX_HALF_WIDTHS * (upper - values) + 1e-6 * np.abs(values)
    steps = pl.DataFrame({"step": rows.steps[positions], "is_far": is_far}).group_by("step").mean()
    if (count := int((steps["is_far"] > 0.5).sum())) < max(_MIN_IMPLAUSIBLE_STEPS, len(steps) / 10):
        return None
    return (
        f"at {count:,} new steps most values are far from its forecasts, as another unit or a "
        "broken export would be. If the world has changed, promote the new version yourself"
    )
