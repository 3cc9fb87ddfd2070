"""Answers a request's cells with a served model: the one path behind every prediction route."""

import asyncio
import math
from typing import Any

import orjson

from service.api.http.fast_routes import FastRequest
from service.errors import TooLargeError
from service.serving.feedback import Feedback
from service.serving.registry import Served
from service.tables.cells import Cells
from service.tasks.model import PLAIN, Options, Outputs

# Handing work to a thread costs about 0.1 ms; holding the loop for longer delays other callers.
_LOOP_SECONDS = 0.002
LOOP_SIZE = 64 * 1024


async def answer(
    call: FastRequest, served: Served, cells: Cells, options: Options = PLAIN, size: float = 0
) -> Outputs:
    """The model's outputs, with `model`, and `feedback` and `warnings` where there are any.

    `size` is how many bytes of text the cells amount to, if the body's length does not say.
    """
    backend, count = call.backend, cells.count
    require_count(call, count)
    predictor: Any = served.model
    outputs: Outputs = {"model": served.ref}
    if served.aliased:
        if served.model.follows_feedback:
            predictor, outputs["feedback"] = await backend.shared(Feedback).current(served, cells)
        elif checkpoint := backend.learners.latest.get((served.name, served.version)):
            predictor, outputs["feedback"] = checkpoint, checkpoint.feedback_end
    if (
        options is PLAIN
        and served.model.seconds(count) < _LOOP_SECONDS
        and ((size or len(call.body)) < LOOP_SIZE or served.model.reads_at_once(cells))
    ):
        outputs |= predictor.predict(cells)
    else:
        served.model.require_options(options)

        def work() -> Outputs:
            require_count(call, count, served.model.max_rows(options))
            answers: Outputs = predictor.predict(cells, options)
            return answers

        outputs |= await asyncio.to_thread(work)
    if cells.warnings:
        outputs["warnings"] = cells.warnings
    call.rows = count
    return outputs


def require_count(call: FastRequest, count: int, most: float = math.inf) -> None:
    """Refuse more rows than one request may have."""
    if count > (most := min(most, call.backend.settings.max_request_rows)):
        raise TooLargeError(
            f"The request has {count:,} rows, past the limit of {most:,}: send fewer at a time, "
            "or upload them as a dataset and use /predict/batch."
        )


def to_json(value: Any) -> bytes:
    """Valid JSON whatever `value` holds: NaN becomes null."""
    return orjson.dumps(value, _as_list, orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)


def _as_list(array: Any) -> Any:
    """orjson writes only C-ordered numeric arrays by itself."""
    return array.tolist()
