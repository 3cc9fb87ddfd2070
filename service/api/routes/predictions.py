"""The routes that predict: at once for the rows of a request, or as a job for a dataset."""

from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, ConfigDict, Field

from service.api.answering import (
    POOL_PARSE_BYTES,
    check_output_name,
    json_response,
    parse_in_pool,
    to_json,
)
from service.api.auth.permissions import requires
from service.api.backend import BackendOf, CallerOf
from service.api.common.job_submission import STARTS_JOB, Submit
from service.api.common.lookups import dataset_for, model_for, require_inputs
from service.api.common.schemas import RowId
from service.api.http.bodies import parse_json
from service.api.http.checked_route import CheckedRoute
from service.api.http.fast_routes import FastRequest, FastResponse, fast_route
from service.api.usual_requests import PIECE_BYTES, read_packed, read_usual
from service.errors import InvalidError
from service.jobs.payloads import BatchPayload, PinnedModel
from service.serving.cache import ModelCache
from service.tables.cells import Cells, PackedCells, RowCells
from service.tables.rows.table import find_column
from service.tasks.model import PLAIN, Options
from service.training.planning import table_info

router = APIRouter(tags=["Predictions"], route_class=CheckedRoute)


class Rows(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    model: str
    """A name (its live version), `name:3` or `name@alias`."""
    rows: list[Any] = Field(min_length=1)
    """Objects keyed by column, or arrays in the order of `columns`. `null` is a missing value."""
    columns: list[str] | None = None
    """The names of the cells, when rows are arrays."""
    ids: list[RowId] | None = None
    """Your own id for each row. Only rows sent with ids are logged, for `/feedback` to join."""


class PredictRequest(Options, Rows):
    """The rows to answer. Cells are matched by name, and extra ones are ignored."""


class LikelyClass(BaseModel):
    """One of a row's likeliest classes."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    label: Any
    """The class, spelled as in the training rows."""
    probability: float
    """How likely the row is to have it."""


class Prediction(BaseModel):
    """Every array but `classes`, `states` and `actions` has one entry a row."""

    model_config = ConfigDict(extra="allow", use_attribute_docstrings=True)

    model: str
    """The exact version that answered."""
    predictions: list[Any]
    """A number, label, cluster, vector, flag, path, row, ranking or action, by the task."""
    classes: list[Any] | None = None
    """The sorted classes or labels, in the order of `probabilities`."""
    probabilities: list[list[float | None]] | None = None
    """For classification and multi-label."""
    top: list[list[LikelyClass]] | None = None
    """With `top`, in place of those two: each row's likeliest classes, in order."""
    lower: list[float | None] | None = None
    """With `interval`: where each row's interval starts."""
    upper: list[float | None] | None = None
    """With `interval`: where it ends."""
    distances: list[float | None] | None = None
    """For clustering: how far the row is from its centre, in the scaled features."""
    scores: list[float | None] | None = None
    """For anomalies; higher is stranger."""
    threshold: float | None = None
    """The score above which a row is an anomaly."""
    reconstructions: list[dict[str, Any]] | None = None
    """With `reconstruct`."""
    log_likelihoods: list[float | None] | None = None
    """For sequences: of the observations."""
    path_log_probabilities: list[float | None] | None = None
    """For sequences: of the observations together with the given, or else likeliest, states."""
    posteriors: list[Any] | None = None
    """With `posteriors`: each step's probabilities of `states`."""
    states: list[Any] | None = None
    """With `posteriors`: the states in order."""
    next_observations: list[Any] | None = None
    """With `next`: what is likeliest to follow."""
    marginals: list[dict[str, Any]] | None = None
    """For inference: the probabilities of each null field's values."""
    log_probabilities: list[float | None] | None = None
    """For inference: of the given cells."""
    approximate: bool | None = None
    """For inference: whether the network was too large for an exact answer."""
    actions: list[Any] | None = None
    """For policies: the actions in order."""
    values: Any = None
    """For policies, each action's value; for inference, each field's values in order."""
    propensities: list[float] | None = None
    """For policies: the probability with which the action was chosen."""
    contributions: list[dict[str, float | None]] | None = None
    """With `explain`: by input column, for the positive class of two or else the predicted one."""
    words: list[list[dict[str, Any]]] | None = None
    """With `explain` and a text input: each row's ten most telling words, each with its `column`
    and its `effect`: how much lower the output (for a class, its log-odds) is without it."""
    reasons: list[dict[str, Any]] | None = None
    """With `explain` and `anomaly_ensemble`: the `column` that is most to blame in each row, and
    the value that was `expected` of it."""
    base: list[float | None] | None = None
    """With `explain`: this plus the row's `contributions` is the output that `explained` names.
    For a model with no exact explanation, such as a network, it is the `example` row's output."""
    explained: str | None = None
    """With `explain`: `prediction`, `probability`, `log_odds` or `score`."""
    feedback: int | None = None
    """The last entry of the feedback log that the answer reflects."""
    warnings: list[str] | None = None
    """Such as a category that training never saw."""
    warning_columns: list[list[str]] | None = None
    """For each warning, the columns that it concerns."""


class BatchRequest(Options):
    """Answers every row of a dataset, as a new dataset."""

    model: str
    """The model's reference."""
    dataset: str
    """The dataset's reference."""
    keep: list[str] = []
    """Columns to copy beside the answers, such as an id."""
    id: str | None = None
    """A column of ids. It is kept, and the rows are logged for `/feedback` to join."""
    name: str | None = None
    """The name of the answers. Default: the dataset's, with `-predictions`."""


@fast_route(router, "/predict", body=PredictRequest, scope="predict", response_model=Prediction)
async def predict(call: FastRequest) -> FastResponse:
    """Answer some rows with a model."""
    body, predictions = call.body, call.backend.predictions
    if len(body) <= PIECE_BYTES:
        ref, cells, options = _read(body)
    elif len(body) < POOL_PARSE_BYTES:
        ref, cells, options = _read_long(body, predictions.cache)
    else:
        ref, cells, options = await parse_in_pool(call, _read_long, body, predictions.cache)
    served = await call.model(ref, cells.ids)
    # This repeats `respond_with_predictions`, because each await shows in the one-row rate.
    if answer := predictions.predict_inline(served, cells, options, len(body)):
        return FastResponse(to_json(answer))
    return await predictions.predict(served, cells, options, call.ticket, json_response)


def _read(body: bytes) -> tuple[str, Cells, Options]:
    request, options = read_usual(body) or _read_any(body)
    cells = RowCells(request.rows, request.columns)
    if request.ids is not None:
        _add_ids(cells, request.ids, body)
    return request.model, cells, options


def _read_long(body: bytes, cache: ModelCache) -> tuple[str, Cells, Options]:
    if not (packed := read_packed(body, cache)):
        return _read(body)
    request, options, block, matrix = packed
    cells = PackedCells(block, matrix, lambda: _read(body)[1])
    if request.ids is not None:
        _add_ids(cells, request.ids, body)
    return request.model, cells, options


def _read_any(body: bytes) -> tuple[PredictRequest, Options]:
    request = PredictRequest.model_validate(parse_json(body))
    return request, request if request.model_fields_set - Rows.model_fields.keys() else PLAIN


def _add_ids(cells: Cells, ids: list[Any], body: bytes) -> None:
    if len(ids) != cells.count:
        raise InvalidError(
            f"`ids` needs one id for each of {cells.count:,} rows, not {len(ids):,}."
        )
    cells.ids, cells.sent_bytes = ids, len(body)


@router.post("/predict/batch", **STARTS_JOB)
@requires("write", "request")
async def predict_batch(
    body: BatchRequest, backend: BackendOf, caller: CallerOf, submit: Submit
) -> Response:
    """Answer a whole dataset in a job. Its `result.dataset` holds the answers, row for row."""
    model = await model_for(backend, caller, body.model)
    dataset = await dataset_for(backend, caller, body.dataset)
    require_inputs(dataset, model)
    columns = table_info(dataset).columns
    (await backend.predictions.get(model.ref)).model.require_options(body)
    ids = [] if body.id is None else [find_column(columns, body.id, "id").name]
    payload = BatchPayload(
        model=PinnedModel.of(body.model, model),
        dataset=dataset.ref,
        keep=list(
            dict.fromkeys([*ids, *(find_column(columns, n, "keep").name for n in body.keep)])
        ),
        name=check_output_name(
            body.name or f"{dataset.name[:116]}-predictions", model, dataset.ref
        ),
        id=ids[0] if ids else None,
        options=Options(**body.model_dump(include=set(Options.model_fields))),
    )
    return await submit(payload.submission(model.name, [dataset], [model]), writes=payload.name)
