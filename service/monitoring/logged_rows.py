"""Turns requests and batches that have ids into rows of the prediction log."""

import time
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
import polars as pl

from service.errors import InvalidError
from service.monitoring.profile import main_output
from service.store.prediction_log import MAX_ID_LENGTH, SCHEMA
from service.tables.cells import Cells, FrameCells
from service.tasks.model import Model
from service.tasks.outputs import Outputs
from service.tasks.recommendation.model import RecommendationModel
from service.tasks.recommendation.view import read_ids
from service.tasks.tabular.classification import ClassificationModel

_to_json = msgspec.json.Encoder(enc_hook=lambda array: array.tolist()).encode
# These outputs explain an answer. They are large, and can be asked for again.
_UNLOGGED = frozenset({"contributions", "base", "words", "reconstructions", "top"})


LogRow = tuple[Any, float, str | None, bytes, bytes]
"""A row's id, its time, the user that it concerns, and its inputs and its answer as JSON."""


def log_rows(
    model: Model,
    moment: float,
    ids: Sequence[Any],
    rows: Iterable[dict[str, Any]],
    cells: Cells,
    outputs: Outputs,
) -> list[LogRow]:
    """Write out some rows, with their ids and what the model answered."""
    if "top" in outputs and isinstance(model, ClassificationModel):
        outputs = outputs | {"probabilities": main_output(model, cells.encoded)}
    outputs = {
        name: one.tolist() if type(one) is np.ndarray else one for name, one in outputs.items()
    }
    users: Iterable[str | None] = repeat(None)
    if isinstance(model, RecommendationModel):
        users = (None if user is None else str(user) for user in read_ids(model.users, cells))
    return [
        log_row(model, moment, id, row, outputs, at, user)
        for at, (id, row, user) in enumerate(zip(ids, rows, users, strict=False))
    ]


def log_row(
    model: Model,
    moment: float,
    id: Any,
    row: dict[str, Any],
    outputs: Outputs,
    at: int = 0,
    user: str | None = None,
) -> LogRow:
    """Write out one row, whose answer is at this position in the outputs."""
    names = _logged_names(type(model))  # type: ignore[arg-type]
    answer = {logged: outputs[name][at] for name, logged in names if name in outputs}
    return id, moment, user, _to_json(row), _to_json(answer)


@cache
def _logged_names(kind: type[Model]) -> list[tuple[str, str]]:
    """Pair each output that is logged with its name in the log."""
    return [
        (name, name if output.labels else output.column)
        for name, output in kind.outputs.items()
        if output.column and name not in _UNLOGGED
    ]


def log_frame(version: int, shadow: bool, rows: list[LogRow]) -> pl.DataFrame:
    """Return one row of the log for each row that has an id."""
    ids, times, users, inputs, answers = ([row[at] for row in rows] for at in range(5))
    columns = {
        "id": [None if one is None else str(one) for one in ids],
        "id_is_number": [type(one) is int for one in ids],
        "time": times,
        "version": np.full(len(ids), version),
        "shadow": np.full(len(ids), shadow),
        "user": users,
        "dataset": [None] * len(ids),
        "inputs": inputs,
        "answer": answers,
    }
    return pl.DataFrame(columns, SCHEMA).drop_nulls("id")


def batch_log_frame(
    model: Model, version: int, frame: pl.DataFrame, cells: FrameCells, id: str, outputs: Outputs
) -> pl.DataFrame:
    """Return the log's rows for a part of a dataset, whose column `id` holds their ids."""
    ids = frame[id] if frame[id].dtype.is_integer() else frame[id].cast(pl.String)
    if ids.dtype == pl.String and (ids.str.len_chars() > MAX_ID_LENGTH).any():
        raise InvalidError(f"The column {id!r} has an id of over {MAX_ID_LENGTH} characters.")
    columns = {name: cells.raw(name) for name in cells.names()}
    # The inputs are logged as the model read them, which may not be as the dataset did.
    columns |= {one.name: cells.values(one) for one in model.inputs if cells.has(one.name)}
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    logged = log_rows(model, time.time(), ids.to_list(), rows, cells, outputs)
    return log_frame(version, False, logged)
