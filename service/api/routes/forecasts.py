"""The route that forecasts the next steps of series."""

from typing import Any

from fastapi import APIRouter
from pydantic import Field, StrictFloat, StrictInt, StrictStr

from algorithms.forecast.intervals import USUAL_LEVEL
from service.api.answering import POOL_PARSE_BYTES, json_response, parse_in_pool
from service.api.common.schemas import Schema
from service.api.http.checked_route import CheckedRoute
from service.api.http.fast_routes import FastRequest, FastResponse, fast_route
from service.serving.capabilities import require
from service.tables.cells import RowCells
from service.tasks.forecast.model import ForecastModel
from service.tasks.model import PredictionSteps
from service.tasks.request import Body, Horizon

router = APIRouter(tags=["Predictions"], route_class=CheckedRoute)

_LIGHT_SERIES = 100


class ForecastRequest(Body):
    """`model` is enough. An answer holds up to a million forecasts."""

    model: str
    """A name (its live version, with feedback), `name@alias`, or `name:3` (that version alone)."""
    series: list[StrictInt | StrictStr | StrictFloat] | None = Field(None, min_length=1)
    """The series to forecast. Default: all."""
    horizon: Horizon | None = None
    """How many steps after each series' last value. Default: the model's."""
    interval: float | None = Field(None, gt=0, lt=1)
    """The share of true values that should fall between `lower` and `upper`. Default: 0.8."""
    history: list[dict[str, Any]] | None = None
    """Newer rows, in the training columns, that count for this answer only. They may start a
    new series."""
    rows: list[dict[str, Any]] | None = None
    """The columns that are known in advance, such as a price, by series and future time."""


class Forecast(Schema):
    """One step of one series."""

    series: int | str | None
    """The series' id; null if the model has no column of series."""
    time: str | int
    """The step's time in ISO form, or its number if the column of times holds numbers."""
    value: float
    """The forecast."""
    lower: float
    """Where its interval starts."""
    upper: float
    """Where it ends."""


class Forecasts(Schema):
    """The next steps of some series."""

    model: str
    """The exact version that answered."""
    forecasts: list[Forecast]
    """Series by series, each in time order."""
    interval: float
    """The share of true values that should fall between `lower` and `upper`."""
    feedback: int | None = None
    """For an alias, the last entry of the feedback log that the answer reflects."""
    warnings: list[str]
    """What may make the forecasts unreliable, such as a known column that `rows` did not give."""
    warning_columns: list[list[str]]
    """For each warning, the columns that it concerns."""


@fast_route(router, "/forecast", body=ForecastRequest, response_model=Forecasts)
async def forecast(call: FastRequest) -> FastResponse:
    """Forecast the steps after each series' last value, with intervals."""
    ticket, predictions = call.ticket, call.backend.predictions
    is_small = len(call.body) < POOL_PARSE_BYTES
    body = _read(call) if is_small else await parse_in_pool(call, _read, call)
    served = await call.model(body.model, body.series)
    model = require(served, ForecastModel)
    count = len(body.series or model.history)
    steps, feedback = _steps(model, body), served.resolution.feedback
    return await predictions.answer_in_pool(
        served, count, steps, ticket, json_response, feedback, heavy=count > _LIGHT_SERIES
    )


def _read(call: FastRequest) -> ForecastRequest:
    return ForecastRequest.model_validate(call.json())


def _steps(model: ForecastModel, body: ForecastRequest) -> PredictionSteps:
    warnings: list[str] = []
    if body.history:
        model = model.with_history(RowCells(body.history))
    if body.rows:
        model, warnings = model.with_known(RowCells(body.rows))
    keys, level = model.keys(body.series), body.interval or USUAL_LEVEL
    return (yield from model.forecast(keys, body.horizon, level, warnings))
