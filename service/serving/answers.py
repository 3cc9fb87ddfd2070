"""Answers a request's cells with a served model: the one path behind every prediction route."""

import asyncio
from typing import Any

import orjson

from service.errors import TooLargeError
from service.tables.cells import Cells
from service.tasks.model import PLAIN, Model, Options, Outputs

# Handing work to a thread costs about 0.1 ms; holding the loop for longer delays other callers.
_LOOP_SECONDS = 0.002
_LOOP_BYTES = 64 * 1024


async def answer(model: Model, cells: Cells, size: int, options: Options = PLAIN) -> Outputs:
    """The outputs for a body of `size` bytes: on the event loop if quick, else in a thread."""
    if options is PLAIN and size < _LOOP_BYTES and cells.count * model.row_seconds < _LOOP_SECONDS:
        return model.predict(cells)
    model.require_options(options)
    return await asyncio.to_thread(model.predict, cells, options)


def too_many_rows(count: int, limit: int) -> TooLargeError:
    return TooLargeError(
        f"The request has {count:,} rows, past the limit of {limit:,}: send fewer at a time, or "
        "upload them as a dataset and use /predict/batch."
    )


def to_json(value: Any) -> bytes:
    """Valid JSON whatever `value` holds: NaN becomes null."""
    return orjson.dumps(value, _as_list, orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)


def _as_list(array: Any) -> Any:
    """orjson writes only C-ordered numeric arrays by itself."""
    return array.tolist()
