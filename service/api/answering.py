"""Answers a request's cells with a served model: the one path behind every prediction route."""

import asyncio
from typing import Any

import orjson

from service.api.lean import Call
from service.errors import TooLargeError
from service.serving.feedback import Feedback
from service.serving.registry import Served
from service.tables.cells import Cells
from service.tasks.model import PLAIN, Options, Outputs

# Handing work to a thread costs about 0.1 ms; holding the loop for longer delays other callers.
_LOOP_SECONDS = 0.002
_LOOP_BYTES = 64 * 1024


async def answer(call: Call, served: Served, cells: Cells, options: Options = PLAIN) -> Outputs:
    """The model's outputs, with `model`, and `feedback` and `warnings` where there are any."""
    backend, count = call.backend, cells.count
    if count > backend.settings.max_request_rows:
        raise TooLargeError(
            f"The request has {count:,} rows, past the limit of "
            f"{backend.settings.max_request_rows:,}: send fewer at a time, or upload them as a "
            "dataset and use /predict/batch."
        )
    predictor: Any = served.model
    outputs: Outputs = {"model": served.ref}
    if served.aliased:
        if served.model.follows_feedback:
            predictor, outputs["feedback"] = await backend.shared(Feedback).current(served, cells)
        elif checkpoint := backend.learners.latest.get((served.name, served.version)):
            predictor, outputs["feedback"] = checkpoint, checkpoint.feedback_end
    is_quick = len(call.body) < _LOOP_BYTES and count * served.model.row_seconds < _LOOP_SECONDS
    if is_quick and options is PLAIN:
        outputs |= predictor.predict(cells)
    else:
        served.model.require_options(options)
        outputs |= await asyncio.to_thread(predictor.predict, cells, options)
    if cells.warnings:
        outputs["warnings"] = cells.warnings
    call.rows = count
    return outputs


def to_json(value: Any) -> bytes:
    """Valid JSON whatever `value` holds: NaN becomes null."""
    return orjson.dumps(value, _as_list, orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)


def _as_list(array: Any) -> Any:
    """orjson writes only C-ordered numeric arrays by itself."""
    return array.tolist()
