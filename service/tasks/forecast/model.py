"""Serves a forecaster, with the latest values of each series that it forecasts from."""

import copy
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.errors import DamagedModelError
from algorithms.forecast.backtest import Backtest, sample_series
from algorithms.forecast.base import Forecaster, Forecasts
from algorithms.forecast.grid import DAY
from algorithms.forecast.intervals import USUAL_LEVEL
from algorithms.forecast.panel import MAX_HORIZON, Observations, Panel, Queries, greatest
from algorithms.parallel import chunks
from service.errors import InvalidError, TooLargeError
from service.tables.cells import Cells, Input
from service.tables.rows.table import Table
from service.tasks.forecast.reader import SeriesReader
from service.tasks.forecast.steps import describe, in_unit
from service.tasks.metrics import Metrics
from service.tasks.model import PLAIN, Model, Options, PredictionSteps
from service.tasks.outputs import Declared, Output, Outputs
from service.wording import about, listed, warning_fields

MAX_FORECASTS = 1_000_000
# About what one forecast takes, as objects and as JSON.
_FORECAST_BYTES = 600
_FORECASTS_PER_STEP, _HISTORY_PER_STEP = 4096, 200_000
_YEAR = {"month": 12, "microsecond": 360 * DAY}
_PREVIEWED_SERIES, _MAX_PREVIEW_STEPS = 3, 200


class Checked(NamedTuple):
    """Rows with true values, beside what was forecast for them before they were known."""

    rows: Ints
    actuals: Floats
    forecasts: Forecasts
    scales: Floats
    """For each, the scale of MASE."""


class ForecastModel(Model, tag="forecast_model"):
    """A row names a series and a time, and may give the columns that are known in advance."""

    task: ClassVar[str] = "forecast"
    outputs: ClassVar[Declared] = {
        **Model.outputs,
        "lower": Output("lower"),
        "upper": Output("upper"),
    }
    options: ClassVar[frozenset[str]] = frozenset({"interval"})

    reader: SeriesReader
    forecaster: Forecaster
    history: Panel
    newer: Observations | None = None
    """Rows that came after training. They are laid over `history` as series are asked for."""

    @property
    def inputs(self) -> list[Input]:
        return [*self.reader.index.inputs, *self.optional_inputs]

    @property
    def training_inputs(self) -> list[Input]:
        return [*self.reader.index.inputs, self.reader.target]

    @property
    def optional_inputs(self) -> list[Input]:
        return [column.input for column in self.reader.known]

    @property
    def params(self) -> dict[str, Any]:
        return self.forecaster.get_params()

    def with_rows(self, reader: SeriesReader, rows: Observations) -> Self:
        """Return a copy that also has these rows, which `reader` has read."""
        model = copy.copy(self)
        model.reader, model.newer = reader, self.newer.followed_by(rows) if self.newer else rows
        return model

    def with_history(self, cells: Cells) -> Self:
        """Return a copy that also has a caller's newer rows, or refuse them."""
        reader, rows = self.reader.read(cells)
        valued = rows.take(~np.isnan(rows.values))
        order = np.argsort(valued.steps)
        steps = np.maximum.accumulate(np.append(self.last_step(), valued.steps[order]))
        for row in order[self._are_leaps(steps)][:1]:
            raise InvalidError(
                f"The time {reader.index.labels(valued.keys[[row]], valued.steps[[row]])[0]} comes "
                "too long after all earlier values: correct it, or add the rows to the dataset "
                "and train again."
            )
        return self.with_rows(reader, rows)

    def with_known(self, cells: Cells) -> tuple[Self, list[str]]:
        """Return a copy that also has the known columns of these future steps, and any warning."""
        if not self.optional_inputs:
            raise InvalidError(
                "This model has no columns that are known in advance, so leave out `rows`. Newer "
                "values go in `history`."
            )
        reader, rows = self.reader.read(cells, with_values=False)
        index, warnings = reader.index, []
        unknown = [index.ids[key] for key in np.setdiff1d(rows.keys, self.keys()).tolist()]
        if index.series and unknown:
            sentence = (
                f"The `rows` of the series {listed(unknown)} were not used, since the model has no "
                "values of it: check the spelling or, for a new series, also send its `history`."
            )
            warnings.append(about([index.series.name], sentence))
        return self.with_rows(reader, rows), warnings

    def check_feedback(self, cells: Cells) -> None:
        self.with_history(cells)

    def last_step(self) -> int:
        """Return the latest step at which any series has a value."""
        last = (self.history.starts + self.history.ends).max() - 1
        if self.newer:
            last = self.newer.steps[~np.isnan(self.newer.values)].max(initial=last)
        return int(last)

    def panel(self, keys: Ints) -> Panel:
        """Return those of the series with these keys that have any value."""
        found = self.history.find(np.unique(keys))
        panel = self.history.take(found[found >= 0])
        if self.newer and (newer := self.newer.take(np.isin(self.newer.keys, keys))).keys.size:
            return self.reader.panel(panel.rows().followed_by(newer))
        return panel

    def keys(self, ids: Sequence[Any] | None = None) -> Ints:
        """Return the keys of these series or, by default, of all that have a value."""
        index, keys = self.reader.index, self.history.keys
        if self.newer:
            keys = np.union1d(keys, self.newer.keys[~np.isnan(self.newer.values)])
        if ids is None:
            return keys
        if not index.series:
            raise InvalidError("This model has a single series, with no name: leave out `series`.")
        try:
            asked = np.array([index.key(index.series.rule.read(id)) for id in ids], np.int64)
        except ValueError as error:
            raise InvalidError(f"In `series`, {error}.") from None
        if unknown := [ids[at] for at in np.flatnonzero(~np.isin(asked, keys)).tolist()]:
            raise InvalidError(
                f"The model has no values of the series {listed(unknown)}: check the spelling or, "
                "for a new series, send its rows in `history` or to /feedback."
            )
        return asked

    def forecast(
        self, keys: Ints, horizon: int | None, level: float, warnings: Sequence[str] = ()
    ) -> PredictionSteps:
        """Forecast the steps after each series' last value. The answer also has `warnings`."""
        horizon, index = horizon or self.forecaster.horizon_, self.reader.index
        if (count := len(keys) * horizon) > MAX_FORECASTS:
            raise TooLargeError(
                f"The answer would hold {count:,} forecasts, past the limit of {MAX_FORECASTS:,}: "
                "name fewer `series` at a time, or use /predict/batch."
            )
        yield count * _FORECAST_BYTES
        forecasts: list[dict[str, Any]] = []
        warnings = list(warnings)
        length = len(self.history.values) // len(self.history)
        size = max(min(_FORECASTS_PER_STEP // horizon, _HISTORY_PER_STEP // length), 1)
        for part in chunks(len(keys), size):
            series = (panel := self.panel(keys[part])).find(keys[part])
            queries = panel.queries(series, panel.ends[series], np.full(len(series), horizon))
            answer = self._answer(panel, queries, level, warnings)
            own = panel.keys[queries.series]
            times = index.labels(
                own, panel.starts[queries.series] + queries.origins + queries.ahead
            )
            forecasts += (
                {
                    "series": index.ids[key],
                    "time": label,
                    "value": value,
                    "lower": low,
                    "upper": high,
                }
                for key, label, (value, low, high) in zip(
                    own.tolist(), times, np.transpose(answer).tolist(), strict=True
                )
            )
            yield 0
        return {"forecasts": forecasts, "interval": level} | warning_fields(warnings)

    def predict(self, cells: Cells, options: Options = PLAIN) -> Outputs:
        """A time that has passed is forecast from the steps before it."""
        _, rows = self.reader.read(cells, with_values=False)
        series = (panel := self.panel(rows.keys)).find(rows.keys)
        (asked,) = np.nonzero(series >= 0)
        places = rows.steps[asked] - panel.starts[series[asked]]
        asked, places = asked[places > 0], places[places > 0]
        origins = np.minimum(places, panel.ends[series[asked]])
        for row in asked[places - origins >= MAX_HORIZON][:1]:
            raise InvalidError(
                f"Row {row} is over {MAX_HORIZON:,} steps after its series' last value."
            )
        queries = panel.queries_at(series[asked], origins, places - origins)
        np.copyto(queries.known, rows.known[asked], where=~np.isnan(rows.known[asked]))
        order, warnings = np.lexsort((origins, series[asked])), list[str]()
        answer = np.full((3, cells.count), np.nan)
        level = options.interval or USUAL_LEVEL
        answer[:, asked[order]] = self._answer(panel, queries.take(order), level, warnings)
        if len(asked) < cells.count:
            warnings.append("A row gets null if the model has no earlier value of its series.")
        for warning in warnings:
            cells.warn(warning)
        return dict(zip(self.outputs, answer if options.interval else answer[:1], strict=False))

    def check(self, cells: Cells) -> Checked:
        """Forecast rows that are newer than the training's, from just before they begin.

        The origin moves on through them by a horizon at a time.
        """
        reader, rows = self.reader.read(cells)
        panel = self.with_rows(reader, rows).panel(rows.keys)
        trained = self.history.find(rows.keys)
        is_new = (trained < 0) | (rows.steps >= (self.history.starts + self.history.ends)[trained])
        (kept,) = np.nonzero(is_new & ~np.isnan(rows.values))
        kept = kept[np.lexsort((rows.steps[kept], rows.keys[kept]))]
        series = panel.find(rows.keys[kept])
        places = rows.steps[kept] - panel.starts[series]
        firsts = np.maximum(-greatest(-places, series, len(panel)), 1)[series]
        kept, series, places, firsts = (one[places > 0] for one in (kept, series, places, firsts))
        ahead = (places - firsts) % self.forecaster.horizon_
        queries = panel.queries_at(series, places - ahead, ahead)
        forecasts = self._answer(panel, queries, USUAL_LEVEL, [])
        scales = panel.naive_errors(series, queries.origins)
        return Checked(kept, rows.values[kept], forecasts, scales)

    def backtest(self, table: Table, horizon: int, context: Table | None = None) -> Backtest:
        """Roll origins over these rows. `context` gives earlier values that the model lacks."""
        reader, rows = self.reader.read(table.cells())
        rows = reader.completed(rows)
        keys = np.unique(rows.keys[~np.isnan(rows.values)])
        rows = rows.take(np.isin(rows.keys, keys := keys[sample_series(len(keys), horizon)]))
        parts, valued = [self.panel(keys).rows(), rows], rows.take(~np.isnan(rows.values))
        if context:
            if column := reader.index.series:
                ids = [reader.index.ids[key] for key in keys.tolist()]
                context = context.where(context.cells().series(column).is_in(ids).to_numpy())
            parts.insert(0, reader.read_fitting(context.cells())[1])
        firsts = -greatest(-valued.steps, valued.keys, len(reader.index.ids))
        lasts = greatest(valued.steps, valued.keys, len(reader.index.ids))
        if reader.gaps_are_zero:
            firsts[:] = firsts.min()
        joined = reduce(Observations.followed_by, parts)
        panel = reader.panel(joined.take(joined.steps <= lasts[joined.keys]))
        return Backtest(panel, firsts[panel.keys] - panel.starts, panel.ends, horizon)

    def metrics(self, backtest: Backtest) -> Metrics:
        values, lower, upper = self.forecaster.answer(backtest.panel, backtest.queries)
        return backtest.metrics(values, np.array([lower, upper]))

    def measure(self, table: Table) -> Metrics:
        return self.metrics(self.backtest(table, self.forecaster.horizon_))

    def measure_within(self, rows: Table, whole: Table) -> Metrics:
        return self.metrics(self.backtest(rows, self.forecaster.horizon_, whole))

    def labelled_rows(self, table: Table) -> Array:
        cells = table.cells()
        filled: Array = np.all(
            [cells.series(one).is_not_null() for one in self.training_inputs], axis=0
        )
        return filled

    def summary(self) -> dict[str, Any]:
        grid = self.reader.index.grid
        return {
            "series": len(self.history),
            "step": describe(grid),
            "seasons": [length for length in (*grid.seasons, grid.year) if length > 1],
            "horizon": self.forecaster.horizon_,
            "gaps": "zero" if self.reader.gaps_are_zero else "unknown",
            "preview": self._preview(),
        } | self.forecaster.summary()

    def example(self) -> dict[str, Any]:
        """Return the next step of the first series, with its last known values."""
        history, index = self.history, self.reader.index
        row = {index.series.name: index.ids[history.keys[0]]} if index.series else {}
        next_step = (history.starts + history.ends)[:1]
        row[index.time.name] = index.labels(history.keys[:1], next_step)[0]
        last = history.known[history.ends[0] - 1].tolist()
        for column, value in zip(self.reader.known, last, strict=True):
            is_given = value == value and value != column.blank
            if is_given and column.levels:
                value = column.levels[int(value)]
            elif is_given and column.input.type == "integer":
                value = int(value)
            row[column.input.name] = value if is_given else None
        return row

    def warm(self) -> None:
        super().warm()
        # A series that training has not seen is fitted as it is asked for, by another kernel.
        first = self.history.take(np.zeros(1, int))
        self.forecaster.predict(replace(first, keys=np.array([len(self.reader.index.ids)])))

    def verify(self) -> None:
        keys = np.concatenate([self.history.keys, self.newer.keys if self.newer else []])
        if not np.isin(keys, range(len(self.reader.index.ids))).all():
            raise DamagedModelError("Its series do not match their ids.")

    def _are_leaps(self, steps: Ints) -> Array:
        """Say for each of these rising steps, but the first, whether it looks mistyped.

        A mistyped time would move the origin too far ahead, where later rows could not undo it.
        """
        grid, jumps = self.reader.index.grid, np.diff(steps)
        is_leap: Array = jumps >= self.reader.window
        if year := _YEAR.get(grid.unit):
            times = grid.times(steps)
            is_leap |= (np.diff(times) >= year) & (grid.size < year)
            # Local times may be ahead of UTC, but by less than a day.
            tomorrow = in_unit(np.array([time.time_ns() // 1000 + DAY]), grid.unit)
            is_leap |= (jumps > self.forecaster.horizon_) & (times[1:] > tomorrow)
        return is_leap

    def _preview(self) -> list[dict[str, Any]]:
        """Give the last values and the forecast of the largest series, for the model's page."""
        history, index = self.history, self.reader.index
        sizes = np.add.reduceat(np.nan_to_num(np.abs(history.values)), history.bounds[:-1])
        ahead = min(self.forecaster.horizon_, _MAX_PREVIEW_STEPS // 2)
        back = min(max(3 * ahead, 3 * index.grid.seasons[0], 24), _MAX_PREVIEW_STEPS)
        previews = []
        for key in history.keys[np.argsort(-sizes, kind="stable")[:_PREVIEWED_SERIES], None]:
            panel = self.panel(key)
            queries = panel.queries(np.zeros(1, int), panel.ends, np.array([ahead]))
            answer = self._answer(panel, queries, USUAL_LEVEL, [])
            values = panel.values[: panel.ends[0]][-back:]
            steps = panel.starts + panel.ends + np.arange(-len(values), ahead)
            previews.append(
                {
                    "series": index.ids[key[0]],
                    "times": index.labels(key.repeat(len(steps)), steps),
                    "history": [None if np.isnan(value) else value for value in values.tolist()],
                    **{name: one.tolist() for name, one in answer._asdict().items()},
                }
            )
        return previews

    def _answer(
        self, panel: Panel, queries: Queries, level: float, warnings: list[str]
    ) -> Forecasts:
        self.reader.fill_blanks(queries.known)
        columns = zip(self.optional_inputs, queries.known.T, strict=True)
        if names := [input.name for input, values in columns if np.isnan(values).any()]:
            warnings.append(
                about(
                    names,
                    f"Some steps have no known value of {listed(names)}, so the series' usual one "
                    "was taken: give the future's values in `rows`.",
                )
            )
        if queries.ahead.max(initial=0) >= (horizon := self.forecaster.horizon_):
            warnings.append(
                f"The model was trained and measured for {horizon:,} steps ahead. Later ones are "
                "less sure: train it with a longer `horizon`."
            )
        return self.forecaster.answer(panel, queries, level)
