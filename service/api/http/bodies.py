"""Request bodies, within the limits on size, nesting and memory."""

import random
import re
import secrets
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json
from starlette.types import Message, Receive

from service.admission import ClientDisconnectedError
from service.errors import InvalidError, MalformedError, TooLargeError
from service.settings import MEGABYTE

SMALL_BODY_BYTES = 64 * 1024
"""A body under this size is parsed on the event loop, and is not charged to the memory budget."""
LARGE_BODY_BYTES = 4 * MEGABYTE
"""From this size, parsing a body in one call would hold the GIL for tens of milliseconds."""
MARKER_ROW = [secrets.token_hex(8)]
"""A row that no caller sends."""
_SAMPLES, _SAMPLE_BYTES, _MIN_STRIDE_BYTES = 128, 256, 4096
# The samples fall elsewhere in each process, so that no layout of a body escapes them for sure.
_SAMPLE_OFFSET = random.random()
_PIECE_BYTES = 128 * 1024
_START_OF_ROWS = re.compile(rb'"\w+"\s*:\s*\[(?=\s*[\[{])')
_END_OF_ROW = re.compile(rb"[\]}]\s*,(?=\s*[\[{])")


class BodyLimit:
    """The largest body of one kind, and the advice to give when a body is larger."""

    def __init__(self, megabytes: float, advice: str) -> None:
        self.max_bytes = int(megabytes * MEGABYTE)
        self._refusal = f"The body is larger than the limit of {megabytes:,g} MB: {advice}."

    async def stream(
        self, receive: Receive, declared: bytes | str | None, first: Message | None = None
    ) -> AsyncGenerator[bytes]:
        """Yield the body piece by piece.

        `declared` is its Content-Length, and `first` its first message if that has been received.
        """
        self._check(int(declared or 0))
        size, more = 0, True
        while more:
            message, first = first or await receive(), None
            if message["type"] != "http.request":
                raise ClientDisconnectedError
            piece, more = message.get("body", b""), message.get("more_body", False)
            self._check(size := size + len(piece))
            yield piece

    def _check(self, size: int) -> None:
        if size > self.max_bytes:
            raise TooLargeError(self._refusal)


def decoded_size(body: bytes) -> int:
    """Estimate the bytes that a JSON or CSV body takes as Python objects, without parsing it.

    The length alone says little: `{},` is three bytes of JSON and about a hundred in memory. So
    this counts the punctuation, in samples from all over the body.
    """
    stride = max(len(body) // _SAMPLES, min(len(body), _MIN_STRIDE_BYTES), _SAMPLE_BYTES)
    starts = range(int(_SAMPLE_OFFSET * (stride - _SAMPLE_BYTES)), len(body), stride)
    sample = b"".join(body[start : start + _SAMPLE_BYTES] for start in starts)
    objects, arrays, values, keys, quotes = (
        sample.count(mark) * len(body) // len(sample) for mark in b'{[,:"'
    )
    texts = max(quotes // 2 - keys, 0)
    # Python shares its small integers. Any other number is two characters longer than "0,".
    numbers = max(min(values - texts, len(body) // 2 - values), 0)
    containers = 130 * objects + 64 * arrays + 8 * values + 26 * keys
    return len(body) + containers + 50 * texts + 28 * numbers


def parse_json(body: bytes) -> Any:
    """Parse a body. Unlike orjson, this accepts a bare `NaN` and keeps long integers exact."""
    body = body.removeprefix(b"\xef\xbb\xbf")
    if len(body) >= LARGE_BODY_BYTES:
        # If the cuts do not fit the body's shape, or it has a mistake, it is parsed whole.
        with suppress(ValueError):
            return _parse_rows_in_pieces(body)
    try:
        return from_json(body)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise InvalidError("The JSON is nested more than 200 levels deep.") from None
        raise MalformedError(
            f"The body is not valid JSON ({error}): send an object whose names and texts are in "
            "double quotes. A file goes to /datasets."
        ) from None


def row_starts(body: bytes, spacing: int) -> list[int]:
    """Find where a body's first list of rows starts, and then a row about every `spacing` bytes.

    A comma comes just before each but the first. A place may be wrong, as inside a text, but then
    the piece that ends there is not valid JSON.
    """
    starts = []
    found = _START_OF_ROWS.search(body, 0, _PIECE_BYTES)
    while found:
        starts.append(at := found.end())
        found = _END_OF_ROW.search(body, at + spacing, at + 8 * spacing)
    return starts


def without_rows(body: bytes, start: int, end: int) -> bytes:
    """Put `MARKER_ROW` in the place of some rows. Parsing the result shows where they belong."""
    return b'%s["%s"],%s' % (body[:start], MARKER_ROW[0].encode(), body[end:])


def _parse_rows_in_pieces(body: bytes) -> Any:
    """Parse an object that has a long list of rows, and let other threads run between pieces."""
    start, *cuts = row_starts(body, _PIECE_BYTES)
    rows, at = [], start
    with suppress(ValueError):  # What follows a wrong cut is parsed with the rest.
        for cut in cuts:
            rows += from_json(b"[%s]" % body[at : cut - 1])
            at = cut
    parsed = from_json(without_rows(body, start, at))
    for field in parsed.values() if type(parsed) is dict else ():
        if type(field) is list and field[:1] == [MARKER_ROW]:
            field[:1] = rows
            return parsed
    raise ValueError("The rows are not a field of the outermost object.")
