"""Trains a forecaster on a table in which each row is one step of a series."""

from dataclasses import dataclass
from typing import Any, ClassVar, get_args

import numpy as np
import polars as pl

from algorithms.arrays import Ints
from algorithms.base import Progress
from algorithms.errors import FitError
from algorithms.forecast.backtest import Backtest, held_out_steps
from algorithms.forecast.base import Forecaster
from algorithms.forecast.grid import MAX_SEASON
from algorithms.forecast.intervals import Intervals
from algorithms.forecast.naive import SeasonalNaive
from algorithms.forecast.panel import Observations, Panel, greatest
from service.errors import InvalidError
from service.tables.cells import FrameCells, Input
from service.tables.rows.table import Table, find_column
from service.tables.rules import NUMERIC
from service.tasks.base import Candidate, Task, TrainingContext
from service.tasks.columns import filled_rows, input_columns
from service.tasks.data import PreparedData
from service.tasks.forecast.columns import check_time, guess_series, guess_time
from service.tasks.forecast.gaps import Gaps, judge_gaps, judge_window
from service.tasks.forecast.index import SeriesIndex
from service.tasks.forecast.model import ForecastModel
from service.tasks.forecast.objections import changed_series, implausible_values, shorter_horizon
from service.tasks.forecast.reader import KnownColumn, SeriesReader
from service.tasks.metrics import MAE, Metric, Metrics
from service.tasks.request import SplitRule
from service.tasks.roles import Role
from service.tasks.splits import TEST, TRAIN, VALIDATION, Split
from service.tasks.targets import Target
from service.wording import about, listed

_MASE = Metric("mase")
_HORIZON_WITHOUT_SEASON = 5
# Each series keeps the most of: this many steps, of its longest seasons, of years and of horizons.
_WINDOW_STEPS, _WINDOW_SEASONS, _WINDOW_YEARS, _WINDOW_HORIZONS = 600, 16, 5, 10
# Seasonal naive is as good as anything on some series, and chance then decides which is ahead. A
# version that was held back for that would leave an old origin live.
_BASELINE_MARGIN = 1.1
_CONTRADICTING_RATIO = 3


@dataclass(frozen=True)
class SeriesData(PreparedData):
    """The rows in order of series and time, with what they showed."""

    reader: SeriesReader
    horizon: int
    rows: Observations


class ForecastTask(Task[ForecastModel]):
    """Forecasts the `target` of each series. `features` names the columns known in advance."""

    name: ClassVar[str] = "forecast"
    metrics = (_MASE, MAE, Metric("smape"))
    roles: ClassVar[dict[str, Role]] = {
        "time": Role(required=False),
        "series": Role(required=False),
    }
    accepts: ClassVar[frozenset[str]] = frozenset({"target", "features", "ignore", "horizon"})
    task_params: ClassVar[dict[str, dict[str, Any]]] = {
        "gaps": {
            "description": "Whether a step with no value is `zero` or `unknown`. Default: told "
            "from the rows.",
            "type": "string",
            "enum": list(get_args(Gaps)),
            "default": "auto",
        },
        "season": {
            "description": "The length of a season in steps. Default: told from the times.",
            "anyOf": [{"type": "integer", "minimum": 1, "maximum": MAX_SEASON}, {"type": "null"}],
            "default": None,
        },
    }

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        request, columns = self.request, context.columns
        if not isinstance(request.target, str):
            raise InvalidError("Name the column to forecast in `target`.")
        self.values = find_column(columns, request.target, "target")
        if self.values.type not in NUMERIC:
            raise InvalidError(
                f"Only numbers can be forecast, and {self.values.name!r} does not hold numbers."
            )
        self._assign_roles()
        taken = [self.values.name, *(column.name for column in self.assigned.values())]
        others, _ = input_columns(self, taken, ("text", "image", "datetime", "time"))
        self.known = others if request.features else []
        if unused := [column.name for column in others if not self.known]:
            self.warnings.append(
                about(
                    unused,
                    f"Not used: {listed(unused)}. Name in `features` any column whose future "
                    "values are known in advance, such as a price or a holiday.",
                )
            )
        self._check_options()

    @property
    def target(self) -> str:
        return self.values.name

    def build(self, candidate: Candidate) -> Forecaster:
        forecaster: Forecaster = super().build(candidate)
        if self.known and not forecaster.reads_known:
            raise InvalidError(
                f"{candidate.algorithm} cannot use `features`: use auto or boosted_forecaster."
            )
        return forecaster

    def shortlist(self, data: PreparedData) -> list[Candidate]:
        return [Candidate("forecast_ensemble", self.request.params)]

    def new_feedback(self, logged: pl.DataFrame, table: Table) -> tuple[pl.DataFrame, list[str]]:
        """Keep the last row for each step, unless the dataset has a value for that step."""
        roles = list(self.assigned.values())
        if not all(column.name in logged for column in (*roles, self.values)):
            return logged, []
        table = filled_rows(table, roles).table
        reader, old = SeriesReader(
            index=SeriesIndex.of(table.cells(), self.assigned),
            target=Input.of(self.values),
            known=[],
            window=0,
        ).read_fitting(table.cells())
        places = reader.index.locate(cells := FrameCells(logged))
        place = ["key", "step"]
        new, held = (
            pl.DataFrame({"key": rows.keys, "step": rows.steps, "value": values}, nan_to_null=True)
            for rows, values in ((places, cells.numbers(reader.target)), (old, old.values))
        )
        held = held.drop_nulls().unique(place, keep="last")
        new = new.join(held, place, "left", suffix="_held", maintain_order="left")
        is_last = pl.struct(*place, pl.col("value").is_null()).is_last_distinct()
        is_kept = new.select(is_last & pl.col("value_held").is_null()).to_series() & pl.Series(
            places.fits
        )
        differing = new.select((is_last & (pl.col("value") != pl.col("value_held"))).sum()).item()
        reasons = {
            "whose time is not on the dataset's step": int((~places.fits).sum()),
            "for times at which the dataset has another value": differing,
        }
        warnings = [
            f"Rows of feedback {why} were left out: {n:,}." for why, n in reasons.items() if n
        ]
        return logged.filter(is_kept), warnings

    def prepare(self, table: Table) -> SeriesData:
        table, warnings, _ = filled_rows(table.whole(), list(self.assigned.values()))
        cells, target = table.cells(), Input.of(self.values)
        valued = filled_rows(table, [self.values]).table.cells()
        index = SeriesIndex.of(cells, self.assigned, self.request.params.get("season"))
        grid, horizon = index.grid, self.request.horizon
        if not horizon:
            horizon = grid.seasons[0] if grid.seasons[0] > 1 else _HORIZON_WITHOUT_SEASON
            warnings.append(f"No `horizon` was given, so it is {horizon} steps.")
        lengths = _WINDOW_SEASONS * grid.seasons[-1], _WINDOW_YEARS * grid.year
        window = max(_WINDOW_STEPS, *lengths, _WINDOW_HORIZONS * horizon)
        known = [KnownColumn.of(Input.of(column), valued) for column in self.known]
        reader = SeriesReader(index=index, target=target, known=known, window=window)
        _, rows = reader.read(cells)

        order = np.lexsort((rows.steps, rows.keys))
        gaps = self.request.params.get("gaps", "auto")
        reader.gaps_are_zero, said = judge_gaps(index, rows.take(order), gaps)
        is_kept = rows.steps > _last_steps(reader, rows) - window
        said += judge_window(index, rows, is_kept, window)
        order = order[is_kept[order]]
        data = SeriesData(
            table.take(order), Target(inputs=[]), None, Split.none(len(order)), warnings + said,
            reader, horizon, rows.take(order),
        )  # fmt: skip
        time = {"time": index.time.name, "column": None}
        return _series(self.resplit(data, self.rule and self.rule.model_copy(update=time)))

    def _split(self, data: PreparedData, rule: SplitRule | None) -> Split:
        """Hold out the same number of last steps from each series. Shares are of a usual length."""
        data = _series(data)
        if rule is None:
            return Split.none(len(data.table))
        lengths, season = (
            data.reader.panel(data.reader.completed(data.rows)).ends,
            data.reader.index.grid.seasons[0],
        )

        def steps(share: float | None, earlier: int) -> int:
            usual = held_out_steps(np.maximum(lengths - earlier, 0), data.horizon, season)
            return usual if share is None else int(share * np.median(lengths))

        test = steps(rule.test, 0)
        # A forecaster backtests within its own training rows, so only a search needs others.
        validation = steps(rule.validation if self.request.search else 0, test)
        before_end = _last_steps(data.reader, data.rows) - data.rows.steps
        sides = np.where(before_end < test + validation, VALIDATION, TRAIN)
        if test:  # Rows of the future have no values, so they make no test set by themselves.
            sides[before_end < test] = TEST
        return Split(sides.astype(np.int8)) if test + validation else Split.none(len(sides))

    def fit(
        self,
        data: PreparedData,
        candidate: Candidate,
        train: Table,
        validation: Table | None,
        progress: Progress,
    ) -> ForecastModel:
        data = _series(data)
        history = _panel(data.reader, train)
        forecaster = self.build(candidate).fit(history, data.horizon, progress)
        return ForecastModel(reader=data.reader, forecaster=forecaster, history=history)

    def refit(
        self, data: PreparedData, model: ForecastModel, table: Table, progress: Progress
    ) -> ForecastModel:
        history = _panel(model.reader, table)
        forecaster = model.forecaster.refitted(history, progress)
        return ForecastModel(reader=model.reader, forecaster=forecaster, history=history)

    def calibrate(self, data: PreparedData, measured: ForecastModel, served: ForecastModel) -> None:
        """The served intervals also count the errors on the held-out steps."""
        forecaster = measured.forecaster
        if data.held_out and forecaster.intervals_:
            backtest = _backtest(data, measured, data.held_out)
            latest = Intervals.of(backtest, forecaster.values(backtest.panel, backtest.queries))
            served.forecaster.intervals_ = latest.pooled(forecaster.intervals_)
        if served is measured:  # Even with no refit, forecasts start after the last row.
            served.history = _panel(served.reader, data.table)

    def measure(self, data: PreparedData, model: ForecastModel, table: Table) -> Metrics:
        return model.metrics(_backtest(data, model, table))

    def baseline(
        self, data: PreparedData, model: ForecastModel, train: Table, test: Table
    ) -> Metrics:
        """The baseline is seasonal naive, from the same origins."""
        backtest = _backtest(data, model, test)
        return backtest.metrics(SeasonalNaive().values(backtest.panel, backtest.queries))

    def beats(self, metrics: Metrics, baseline: Metrics, rows: int) -> bool:
        ours, naive = self.goal.loss(metrics), self.goal.loss(baseline)
        return ours is None or naive is None or ours <= _BASELINE_MARGIN * naive + 1e-9

    def objection(
        self, data: PreparedData, model: ForecastModel, live: ForecastModel
    ) -> str | None:
        return (
            (None if self.request.horizon else shorter_horizon(model, live))
            or changed_series(model, live)
            or implausible_values(data.table, _series(data).rows, live)
        )

    @classmethod
    def objection_to_import(cls, model: ForecastModel, live: ForecastModel) -> str | None:
        return changed_series(model, live) or shorter_horizon(model, live)

    def contradicts(self, metrics: Metrics, reference: Metrics) -> bool:
        ours, usual = _MASE.loss(metrics), _MASE.loss(reference)
        return bool(ours and usual and ours > _CONTRADICTING_RATIO * max(usual, 1))

    def _assign_roles(self) -> None:
        """Go by the columns' types for the roles that the request leaves out."""
        named, request = self.request.columns, self.request
        self.assigned = {role: column for role, column in self.assigned.items() if role in named}
        if self.values in self.assigned.values():
            raise InvalidError(f"{self.values.name!r} cannot be the target and also have a role.")
        taken = [self.values.name, *request.ignore, *(request.features or ())]
        free = [
            c
            for c in self.context.columns
            if c.name not in taken and c not in self.assigned.values()
        ]
        time = self.assigned["time"] = self.assigned.get("time") or guess_time(free)
        check_time(time)
        free = [column for column in free if column is not time]
        if "series" not in named and (series := guess_series(free, time, self.context.rows)):
            self.assigned["series"] = series
            sentence = f"Each value of {series.name!r} was taken as a series."
            self.warnings.append(about([series.name], sentence))

    def _check_options(self) -> None:
        params, rule = self.request.params, self.rule or SplitRule()
        if params.get("gaps", "auto") not in get_args(Gaps):
            raise InvalidError(f"The parameter 'gaps' must be one of {listed(get_args(Gaps))}.")
        season = params.get("season")
        if season is not None and (type(season) is not int or not 1 <= season <= MAX_SEASON):
            raise InvalidError(f"The parameter 'season' must be from 1 to {MAX_SEASON:,} steps.")
        has_column = isinstance(self.request.split, SplitRule) and self.request.split.column
        if (
            rule.group
            or rule.folds
            or has_column
            or rule.time not in (None, self.assigned["time"].name)
        ):
            raise InvalidError(
                "A forecast is measured on the last steps of each series, so its `split` takes "
                "only the shares `test` and `validation`."
            )


def _series(data: PreparedData) -> SeriesData:
    assert isinstance(data, SeriesData)
    return data


def _panel(reader: SeriesReader, table: Table) -> Panel:
    if not (panel := reader.panel(reader.completed(reader.read_fitting(table.cells())[1]))):
        raise FitError("The split leaves no values for training: hold out fewer, or set it null.")
    return panel


def _backtest(data: PreparedData, model: ForecastModel, table: Table) -> Backtest:
    return model.backtest(table, _series(data).horizon, data.table)


def _last_steps(reader: SeriesReader, rows: Observations) -> Ints:
    """Return, for each row, the step of its series' last value."""
    valued = (whole := reader.completed(rows)).take(~np.isnan(whole.values))
    return greatest(valued.steps, valued.keys, len(reader.index.ids))[rows.keys]
