"""The charts of a version's traffic, drift and performance over time."""

import time
from collections.abc import Callable, Iterator

from service.api.pages.charts import Chart, Series
from service.monitoring.distributions import MIN_DISTANCE
from service.monitoring.report import MonitorReport, report
from service.store.models import ModelVersion
from service.store.monitoring import DAY_SECONDS
from service.store.store import Store

DAYS = 90
_MIN_DAYS = 7


def recent_report(store: Store, name: str, is_open: Callable[[int], bool]) -> MonitorReport:
    """Report by day. `is_open` says whether the reader may use a version's dataset."""
    now = time.time()
    return report(store, name, now - DAYS * DAY_SECONDS, now, DAY_SECONDS, is_open)


def monitor_figures(found: MonitorReport, model: ModelVersion) -> Iterator[Chart]:
    """Yield charts by day, or nothing for a version that has not answered lately."""
    now, version = found.until.timestamp(), str(model.version)
    if not (whole := found.versions.get(version)):
        return
    windows = [window for window in found.windows if version in window.versions]
    days = [window.versions[version] for window in windows]
    x = [window.start.timestamp() // DAY_SECONDS - now // DAY_SECONDS for window in windows]
    axis, period = "Days from today", range(int(min(*x, -_MIN_DAYS)), 1)
    rows = dict(zip(x, (day.rows for day in days), strict=True))
    traffic = Series("Rows", period, [rows.get(day, 0) for day in period])
    yield Chart("Traffic", "Rows answered.", axis, "Rows", [traffic])

    def level(name: str, height: float | None) -> Series:
        return Series(name, period, [height] * len(period), "guide")

    if whole.inputs:
        largest = [max((one.distance for one in day.inputs.values()), default=None) for day in days]
        drifted = ", ".join(dict.fromkeys(column for day in days for column in day.drifted))
        note = f"Drifted: {drifted}." if drifted else "No input has drifted by more than chance."
        limit = level("Enough to matter", MIN_DISTANCE)
        yield Chart("Drift", note, axis, "Distance", [Series("Furthest input", x, largest), limit])
    if whole.performance or whole.estimated:
        metric = {"regression": "rmse", "forecast": "mase"}.get(model.task, "accuracy")
        series = [
            Series("Real", x, [(day.performance or {}).get(metric) for day in days]),
            Series("Estimated", x, [(day.estimated or {}).get(metric) for day in days], "second"),
            level("In training", (whole.expected or {}).get(metric)),
        ]
        drawn = [one for one in series if any(y is not None for y in one.y)]
        yield Chart("Performance", "By the day of the prediction.", axis, metric, drawn)
