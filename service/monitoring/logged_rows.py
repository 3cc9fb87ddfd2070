"""Turns requests and batches that have ids into rows of the prediction log."""

import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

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


class Answered(NamedTuple):
    """Some rows with their ids, and what one version answered."""

    time: float
    ids: Sequence[Any]
    rows: Iterable[dict[str, Any]]
    cells: Cells
    outputs: Outputs


def log_frame(model: Model, version: int, shadow: bool, answers: list[Answered]) -> pl.DataFrame:
    """Return one row of the log for each row that has an id."""
    names = {
        name: name if output.labels else output.column
        for name, output in model.outputs.items()
        if output.column and name not in _UNLOGGED
    }
    times: list[float] = []
    ids: list[Any] = []
    inputs: list[bytes] = []
    given: list[bytes] = []
    users: list[str | None] = []
    for moment, own_ids, rows, cells, outputs in answers:
        if isinstance(model, ClassificationModel) and "probabilities" not in outputs:
            outputs = outputs | {"probabilities": main_output(model, cells.encoded)}
        kept = {
            names[name]: values.tolist() if type(values) is np.ndarray else values
            for name, values in outputs.items()
            if name in names
        }
        times += [moment] * len(own_ids)
        ids += own_ids
        inputs += map(_to_json, rows)
        for at in range(len(own_ids)):
            given.append(_to_json({name: values[at] for name, values in kept.items()}))
        if isinstance(model, RecommendationModel):
            users += (None if user is None else str(user) for user in read_ids(model.users, cells))
    columns = {
        "id": [None if one is None else str(one) for one in ids],
        "id_is_number": [type(one) is int for one in ids],
        "time": times,
        "version": np.full(len(ids), version),
        "shadow": np.full(len(ids), shadow),
        "user": users or [None] * len(ids),
        "dataset": [None] * len(ids),
        "inputs": inputs,
        "answer": given,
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
    answered = Answered(time.time(), ids.to_list(), rows, cells, outputs)
    return log_frame(model, version, False, [answered])
