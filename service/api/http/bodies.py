"""Request bodies, within the limits on size and nesting."""

from collections.abc import AsyncIterator
from typing import Any

from pydantic_core import from_json
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from service.errors import InvalidError, MalformedError, TooLargeError
from service.settings import MEGABYTE


class BodyLimit:
    def __init__(self, megabytes: float, advice: str) -> None:
        self._bytes = int(megabytes * MEGABYTE)
        self._refusal = f"The body is larger than the limit of {megabytes:,g} MB: {advice}."

    async def stream(self, receive: Receive, declared: bytes | str | None) -> AsyncIterator[bytes]:
        """The body piece by piece. `declared` is its Content-Length, if it has one."""
        self._check(int(declared or 0))
        size, more = 0, True
        while more:
            message = await receive()
            if message["type"] != "http.request":
                raise ClientDisconnect
            size, more = size + len(message["body"]), message["more_body"]
            self._check(size)
            yield message["body"]

    async def read(self, receive: Receive, declared: bytes | None) -> bytes:
        """The whole body. Most arrive in one piece, and skip the cost of a generator."""
        if declared and int(declared) > self._bytes:
            raise TooLargeError(self._refusal)
        message = await receive()
        if message["type"] != "http.request":
            raise ClientDisconnect
        body: bytes = message["body"]
        if message["more_body"]:
            body = b"".join([body, *[piece async for piece in self.stream(receive, declared)]])
        if len(body) > self._bytes:
            raise TooLargeError(self._refusal)
        return body

    def _check(self, size: int) -> None:
        if size > self._bytes:
            raise TooLargeError(self._refusal)


def parse_json(body: bytes) -> Any:
    """Takes the bare `NaN` that real clients send, and keeps long integers exact."""
    try:
        return from_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        if "recursion limit" in str(error):
            raise InvalidError("The JSON is nested more than 200 levels deep.") from None
        raise MalformedError(
            f"The body is not valid JSON ({error}): send an object whose names and texts are in "
            "double quotes. A file goes to /datasets."
        ) from None
