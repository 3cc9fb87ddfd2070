"""Reads the usual `/predict` body, of flat rows, several times as fast as Pydantic would.

Any other body, and any with a mistake, is left for Pydantic to read or to explain.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta
from msgspec.structs import astuple

from algorithms.arrays import Floats
from service.api.http.bodies import LARGE_BODY_BYTES, MARKER_ROW, row_starts, without_rows
from service.errors import InvalidError
from service.serving.cache import ModelCache
from service.store.prediction_log import MAX_ID_LENGTH
from service.tables.cells import UNUSUAL, Block, RowCells
from service.tasks.model import PLAIN, Options

# A piece's cells stay in the processor's cache between being parsed and being packed.
PIECE_BYTES = 32 * 1024
_MAX_CELLS = 2000

_Cell = float | int | str | bool | None
_Id = (
    Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
    | Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH, pattern=r"^[^\x00]*$")]
)


class UsualRequest(msgspec.Struct, forbid_unknown_fields=True):
    """The fields of `PredictRequest` that models of tables take."""

    model: str
    rows: Annotated[list[dict[str, _Cell] | list[_Cell]], Meta(min_length=1)]
    columns: list[str] | None = None
    ids: list[_Id] | None = None
    explain: bool = False
    interval: float | None = None
    top: int | None = None


_decode = msgspec.json.Decoder(UsualRequest).decode


def read_usual(body: bytes) -> tuple[UsualRequest, Options] | None:
    """Return a body's request and its options, or None if it is not a usual one."""
    try:
        if len(body) < LARGE_BODY_BYTES:
            usual = _decode(body)
            if usual.explain or usual.interval is not None or usual.top is not None:
                return usual, _options(usual.explain, usual.interval, usual.top)
            return usual, PLAIN
    except ValueError:
        pass
    return None


def read_packed(
    body: bytes, cache: ModelCache
) -> tuple[UsualRequest, Options, Block, Floats] | None:
    """Pack a long body's rows into its model's matrix, a piece at a time.

    The request that is returned holds only the last rows. The result is None unless the model is
    in memory, and every cell can be read without its rule.
    """
    if len(starts := row_starts(body, PIECE_BYTES)) < 2:
        return None
    found = read_usual(without_rows(body, starts[0], starts[-1]))
    if not found or found[0].rows.pop(0) != MARKER_ROW:
        return None
    request, options = found
    served = cache.loaded(request.model)
    if not served or served.resolution.trial or not (block := served.model.block):
        return None
    # Wider rows gain nothing, and their decoders would take much memory to keep.
    if len(request.rows[0]) > _MAX_CELLS:
        return None
    with suppress(InvalidError, *UNUSUAL):
        parts = [RowCells(request.rows, request.columns).block(block)]
        if isinstance(row := request.rows[0], dict):
            names, decode = list(row), _object_decoder(*row)
        else:
            names, decode = request.columns or [], _array_decoder(len(row))
        for start, end in pairwise(starts):
            if parts[-1] is None:
                return None
            rows = decode(b"[%s]" % body[start : end - 1])
            parts.append(block.matrix(block.ordered(rows, names)))
        if parts[-1] is not None:
            return request, options, block, np.concatenate([*parts[1:], parts[0]])
    return None


@lru_cache(64)
def _options(explain: bool, interval: float | None, top: int | None) -> Options:
    return Options(explain=explain, interval=interval, top=top)


@lru_cache(64)
def _array_decoder(width: int) -> Callable[[bytes], list[Any]]:
    """Make a decoder of arrays that have just so many cells."""
    return msgspec.json.Decoder(list[tuple[(_Cell,) * width]]).decode  # type: ignore[misc]


@lru_cache(64)
def _object_decoder(*keys: str) -> Callable[[bytes], list[Any]]:
    """Make a decoder of objects with just these keys, which gives tuples and builds no dicts."""
    fields = {f"cell{at}": key for at, key in enumerate(keys)}
    cells = [(field, _Cell) for field in fields]
    row = msgspec.defstruct("Row", cells, rename=fields, forbid_unknown_fields=True, gc=False)
    decode = msgspec.json.Decoder(list[row]).decode  # type: ignore[valid-type]
    return lambda piece: list(map(astuple, decode(piece)))
