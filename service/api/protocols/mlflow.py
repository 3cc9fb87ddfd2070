"""MLflow's scoring protocol, under each model's path."""

import math
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from pydantic import ConfigDict, Field

from service.api.answering import (
    POOL_PARSE_BYTES,
    json_response,
    parse_in_pool,
    respond_with_predictions,
)
from service.api.auth.permissions import requires
from service.api.backend import BackendOf
from service.api.common.schemas import FILE, ModelRef, Schema
from service.api.http.checked_route import CheckedRoute
from service.api.http.fast_routes import FastRequest, FastResponse, fast_route
from service.api.protocols.compression import unpack
from service.api.protocols.messages import Message
from service.api.protocols.translation import names_by_position, options_among
from service.errors import InvalidError, UnsupportedMediaError
from service.serving.pool import Steps
from service.tables.cells import Cells, ColumnCells, FrameCells, RowCells
from service.tables.files.formats import read_file
from service.tables.files.source import SetAside
from service.tables.ingest import damage_explained
from service.tables.inheritance import Inheritance
from service.tables.schema import ReadOptions
from service.tasks.model import PLAIN, Model, Options
from service.tasks.outputs import Outputs

router = APIRouter(tags=["Protocols"], route_class=CheckedRoute)

_FILES = ("text/csv", "application/vnd.apache.parquet")
_BYTES_PER_CELL, _BYTES_PER_CHARACTER = 24, 4


class SplitFrame(Message):
    """A frame as pandas writes it with `orient="split"`. Its `index` is ignored."""

    columns: list[str | int] | None = None
    """Default: the model's inputs, in order."""
    data: list[Any]
    """The rows, as arrays."""


class Invocation(Message):
    """The rows to answer, in exactly one of the four forms."""

    dataframe_split: SplitFrame | None = None
    """Rows as arrays, and their columns' names."""
    dataframe_records: list[Any] | None = None
    """Rows as objects."""
    instances: list[Any] | dict[str, Any] | None = None
    """The same as `inputs`."""
    inputs: list[Any] | dict[str, Any] | None = None
    """Rows, as objects or as arrays in the order of the model's inputs; or an object of columns."""
    params: dict[str, Any] | None = None
    """The options of `/predict`. Others are ignored."""


class Scores(Schema):
    """With any option in `params`, it also has all other outputs of `/predict`."""

    model_config = ConfigDict(extra="allow")

    predictions: list[Any] = Field(min_length=1)
    """One prediction for each row, as `/predict` gives them."""
    warnings: list[str] | None = None
    """What may make an answer unreliable, such as a category that training never saw."""


@router.get("/models/{ref}/ping", response_class=PlainTextResponse)
@requires("predict", "model")
async def ping(ref: ModelRef, backend: BackendOf) -> str:
    """Load a model, if it is not loaded yet."""
    await backend.predictions.get(ref)
    return "\n"


@fast_route(
    router,
    "/models/{ref}/invocations",
    body=Invocation,
    response_model=Scores,
    openapi_extra={"requestBody": {"content": {kind: {"schema": FILE} for kind in _FILES}}},
)
async def invoke(call: FastRequest) -> FastResponse:
    """Answer rows in JSON, CSV or Parquet, as MLflow's scoring server does."""
    served = await call.model(call.params["ref"])
    content_type = call.headers.get(b"content-type", b"application/json").decode("latin-1")
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type not in ("application/json", *_FILES):
        raise UnsupportedMediaError(
            f"Content-Type must be application/json, {' or '.join(_FILES)}."
        )
    await unpack(call)
    predictions, options, size = call.backend.predictions, PLAIN, 0.0
    if media_type in _FILES:
        cells = await predictions.pool.run(
            _file_cells(call, served.model), call.ticket, heavy=False
        )
        size = math.inf  # A Parquet file's size says nothing about how much it holds.
    elif len(call.body) < POOL_PARSE_BYTES:
        cells, options = _read_json(call, served.model)
    else:
        cells, options = await parse_in_pool(call, _read_json, call, served.model)
    render = _plain_scores if options is PLAIN else json_response
    return await respond_with_predictions(call, served, cells, options, render, size)


def _plain_scores(answer: Outputs) -> FastResponse:
    return json_response({key: answer[key] for key in ("predictions", "warnings") if key in answer})


def _read_json(call: FastRequest, model: Model) -> tuple[Cells, Options]:
    body = Invocation.model_validate(call.json())
    return _json_cells(body, model), options_among(body.params or {})


def _json_cells(body: Invocation, model: Model) -> Cells:
    forms = (body.dataframe_split, body.dataframe_records, body.instances, body.inputs)
    match [form for form in forms if form is not None]:
        case [SplitFrame(columns=columns, data=rows)]:
            cells = _row_cells(rows, columns, model)
        case [list(rows)]:
            cells = _row_cells(rows, None, model)
        case [dict(columns)] if all(type(column) is list for column in columns.values()):
            cells = ColumnCells(columns)
        case [dict(row)]:
            cells = RowCells([row])
        case _:
            raise InvalidError(
                "The body needs exactly one of `dataframe_split`, `dataframe_records`, "
                "`instances` and `inputs`."
            )
    if not cells.count:
        raise InvalidError("The body has no rows.")
    return cells


def _row_cells(rows: list[Any], columns: list[str | int] | None, model: Model) -> Cells:
    if not rows or type(rows[0]) is dict:
        return RowCells(rows)
    if columns is not None:
        cells = RowCells(rows, list(map(str, columns)))
        # Pandas numbers the columns of a frame that was given no names.
        is_numbered = columns == list(range(len(columns)))
        if not is_numbered or all(cells.has(input.name) for input in model.inputs):
            return cells
    if len(model.inputs) == 1:
        rows = [row if type(row) is list and len(row) == 1 else [row] for row in rows]
    return RowCells(rows, names_by_position(model, len(rows[0]) if type(rows[0]) is list else 1))


def _file_cells(call: FastRequest, model: Model) -> Steps[Cells]:
    """Read a CSV or Parquet body. No type is guessed, since the model's rules read the cells."""
    # The reader also takes workbooks and JSON, which it decodes whole before the first batch.
    max_bytes, max_memory = call.backend.body_limit.max_bytes, call.backend.budget.max_per_request
    sizes = {"document_bytes": max_bytes, "json_bytes": max_bytes // 4}
    limits = call.backend.settings.limits.model_copy(
        update=sizes | {"unpacked_bytes": int(max_memory)}
    )
    # In a single column, a guess could take the spaces of a text for separators.
    options = ReadOptions(header_row=1, delimiter="," if len(model.inputs) == 1 else None)
    batches, count, aside = [], 0, SetAside()
    with TemporaryDirectory() as folder, damage_explained(options):
        (path := Path(folder, "body")).write_bytes(call.body.rstrip(b"\r\n"))
        for batch in read_file(path, Path(folder), Inheritance(options), limits).batches((), aside):
            call.backend.predictions.require_rows(count := count + batch.height)
            yield _decoded_bytes(batch)
            batches.append(batch)
    if irregular := aside.notes():
        raise InvalidError(
            "Answers are matched to rows by position, so each line must be a whole row with a "
            f"value: mend these, or send JSON. {' '.join(irregular)}"
        )
    if not count:
        raise InvalidError("The body has no rows.")
    return FrameCells(pl.concat(batches, how="vertical_relaxed"))


def _decoded_bytes(batch: pl.DataFrame) -> float:
    """Estimate the memory that reading these cells takes.

    A text that a Parquet file repeats is held once, but it is read, and split, for each row.
    """
    texts = (column for column in batch if column.dtype in (pl.String, pl.Binary))
    text_bytes = sum(column.cast(pl.Binary).bin.size().cast(pl.Int64).sum() for column in texts)
    return _BYTES_PER_CELL * batch.height * batch.width + _BYTES_PER_CHARACTER * float(text_bytes)
