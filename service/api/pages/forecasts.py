"""Plots the history of a series, its forecast and the band around that."""

from collections.abc import Iterator
from typing import Any

from service.api.pages.charts import Chart, Series
from service.api.pages.rendering import spelled


def forecast_charts(previews: list[dict[str, Any]], summary: dict[str, Any]) -> Iterator[Chart]:
    """Draw each entry of a summary's `preview`. The forecast sets out from the last value."""
    for one in previews:
        history, times = one["history"], one["times"]
        future = list(range(len(history) - 1, len(times)))
        value, lower, upper = ([history[-1], *one[name]] for name in ("values", "lower", "upper"))
        series = [
            Series("history", range(len(history)), history),
            Series("forecast", future, value, "second"),
            Series("80% band", future + future[::-1], upper + lower[::-1], "band", filled=True),
        ]
        ticks = {at: str(times[at])[:16] for at in (len(times) // 8, len(times) * 7 // 8)}
        name = "" if one["series"] is None else f" of “{spelled(one['series'])[:60]}”"
        note = f"From the last value that this version was trained on, at {times[future[0]]}."
        yield Chart(f"Forecast{name}", note, f"steps of {summary['step']}", "", series, ticks)
