"""What the prediction routes share on the HTTP side: parsing bodies and writing answers."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import numpy as np
import orjson

from service.api.http.fast_routes import FastRequest, FastResponse
from service.errors import InvalidError
from service.serving.cache import Served
from service.serving.pool import in_one_step
from service.store.models import ModelVersion
from service.store.references import check_name, name_of
from service.tables.cells import Cells
from service.tasks.model import Options
from service.tasks.outputs import Outputs

Parsed = TypeVar("Parsed")

POOL_PARSE_BYTES = 256 * 1024
"""From this size, a body takes long enough to parse that it is done off the event loop."""
# One call of orjson holds the GIL throughout, and writes this many values in about a millisecond.
_VALUES_PER_DUMP = 2**15
_SAMPLED_ROWS = 8
_JSON_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS


async def parse_in_pool(call: FastRequest, parse: Callable[..., Parsed], *arguments: Any) -> Parsed:
    """Parse a large body in the prediction service's pool."""
    return await call.backend.predictions.pool.run(
        in_one_step(partial(parse, *arguments)), call.ticket, heavy=len(call.body) > 2**20
    )


async def respond_with_predictions(
    call: FastRequest,
    served: Served,
    cells: Cells,
    options: Options,
    render: Callable[[Outputs], FastResponse],
    size: float = 0,
) -> FastResponse:
    """Answer the cells, on the event loop if that is quick and otherwise in the pool.

    `size` is how many bytes of text the cells amount to, if the body's length does not say.
    """
    predictions = call.backend.predictions
    if answer := predictions.predict_inline(served, cells, options, size or len(call.body)):
        return render(answer)
    return await predictions.predict(served, cells, options, call.ticket, render)


def json_response(answer: Outputs) -> FastResponse:
    """Write an answer as JSON. Long outputs go in pieces, between which other threads can run."""
    if _count_values(answer) <= _VALUES_PER_DUMP:
        return FastResponse(to_json(answer))
    pieces: list[bytes] = []  # `join` releases the GIL only if every piece is of this very type.
    for name, output in answer.items():
        pieces += b"," if pieces else b"{", to_json(name), b":", *_json_pieces(output)
    return FastResponse(b"".join([*pieces, b"}"]))


def to_json(value: Any) -> bytes:
    """Return valid JSON whatever `value` holds: NaN becomes null."""
    return orjson.dumps(value, _as_list, _JSON_OPTIONS)


def _json_pieces(rows: Any) -> Iterator[bytes]:
    """Write a long array some rows at a time. A row that is long itself is cut in the same way."""
    count = _count_values(rows) if isinstance(rows, list | np.ndarray) else 0
    if count <= _VALUES_PER_DUMP:
        yield to_json(rows)
        return
    step = int(len(rows) * _VALUES_PER_DUMP / count)
    for start in range(0, len(rows), step or 1):
        yield b"," if start else b"["
        if step:
            yield to_json(rows[start : start + step])[1:-1]
        else:
            yield from _json_pieces(rows[start])
    yield b"]"


def _count_values(value: Any) -> float:
    """Estimate how many numbers and texts a value holds, from a sample of each list."""
    if isinstance(value, np.ndarray):
        return value.size
    if isinstance(value, dict):
        return sum(map(_count_values, value.values()))
    if isinstance(value, list) and (sample := value[:: len(value) // _SAMPLED_ROWS + 1]):
        return sum(map(_count_values, sample)) * len(value) / len(sample)
    return 1


def _as_list(array: Any) -> Any:
    """Convert an array that orjson cannot write by itself, as it is not numeric or C-ordered."""
    return array.tolist()


def check_output_name(name: str, model: ModelVersion, *datasets: str) -> str:
    """Return the name of a batch job's output, unless the answers would replace a source table.

    The sources are the `datasets` that the job reads, and those that the model was trained on.
    """
    request = model.card.request
    sources = *datasets, model.card.dataset, request.get("dataset"), request.get("items")
    if check_name(name) in map(name_of, filter(None, sources)):
        raise InvalidError(
            f"The answers would become the newest version of the dataset {name!r}, which they "
            "come from: choose another `name`."
        )
    return name
