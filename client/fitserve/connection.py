"""Sends requests, retries them safely, and raises refusals as the service's own errors."""

import asyncio
import os
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import aclosing, closing, suppress
from http import HTTPStatus
from itertools import count
from typing import Any, BinaryIO, ClassVar, TypeVar

import httpx

from fitserve.errors import BY_STATUS, InvalidError, ServiceError, UnreachableError

T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:8000"
_RETRIED_STATUSES = frozenset({429, 502, 503, 504})
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.5, 60
_CONNECT_SECONDS = 10


class Connection(ABC):
    """Builds and retries requests. A subclass does the waiting, on an event loop or by blocking."""

    _http_class: ClassVar[type[httpx.Client | httpx.AsyncClient]]

    def __init__(self, url: str | None, api_key: str | None, timeout: float, retries: int) -> None:
        url = url or os.environ.get("FITSERVE_URL") or DEFAULT_URL
        api_key = api_key or os.environ.get("FITSERVE_API_KEY")
        self.url = url.rstrip("/")
        if not url.startswith(("http://", "https://")):
            raise InvalidError(f"{url!r} is no address: write it like http://127.0.0.1:8000.")
        try:
            self._http = self._http_class(
                base_url=url,
                headers={"authorization": f"Bearer {api_key.strip()}"} if api_key else {},
                timeout=httpx.Timeout(timeout, connect=_CONNECT_SECONDS),
            )
        except httpx.InvalidURL as error:
            raise InvalidError(f"{url!r} is no address: {error}.") from None
        self._retries = retries
        self._has_answered = False

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def compute(self, work: Callable[[], T]) -> T:
        """Do slow local work, such as writing a frame as Parquet."""

    @abstractmethod
    async def _transmit(self, request: httpx.Request, stream: bool) -> httpx.Response:
        """Send a request once. The body of a refusal is read even if `stream` is set."""

    @abstractmethod
    async def _copy(self, response: httpx.Response, to: Callable[[], BinaryIO]) -> None: ...

    @abstractmethod
    async def _sleep(self, seconds: float) -> None: ...

    async def download(self, path: str, to: Callable[[], BinaryIO], **query: Any) -> None:
        """Stream an answer into the file that `to` opens, once the service has accepted."""
        response = await self.send("GET", path, query, stream=True)
        try:
            await self._copy(response, to)
        except httpx.TransportError as error:
            raise self._unreachable(error) from error

    async def send(
        self, method: str, path: str, query: dict[str, Any], stream: bool = False, **parts: Any
    ) -> httpx.Response:
        """Return the successful response. All attempts share an `Idempotency-Key`.

        A None in the `query` is left out, and `parts` are arguments of httpx's `build_request`.
        """
        params = {name: value for name, value in query.items() if value is not None}
        request = self._http.build_request(method, path, params=params, **parts)
        request.headers.setdefault("idempotency-key", uuid.uuid4().hex)
        may_have_run = False
        for attempt in count():
            pause = _FIRST_PAUSE_SECONDS * 2**attempt
            try:
                response = await self._transmit(request, stream)
                self._has_answered = True
                # An earlier attempt may have deleted it, and lost its answer.
                already_deleted = may_have_run and (method, response.status_code) == ("DELETE", 404)
                if response.is_success or already_deleted:
                    break
            except httpx.TransportError as error:
                # Wait only for a service that has answered before, which may be restarting.
                absent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                if attempt >= self._retries or (absent and not self._has_answered):
                    raise self._unreachable(error) from error
                may_have_run |= not absent
            else:
                may_have_run |= response.status_code != HTTPStatus.TOO_MANY_REQUESTS
                refusal = self._refusal(response)
                pause = refusal.retry_after or pause
                give_up = attempt >= self._retries or pause > _MAX_PAUSE_SECONDS
                if give_up or response.status_code not in _RETRIED_STATUSES:
                    raise refusal
            await self._sleep(min(pause, _MAX_PAUSE_SECONDS))
        return response

    def _unreachable(self, cause: httpx.TransportError) -> UnreachableError:
        return UnreachableError(
            f"No service answers at {self.url} ({str(cause) or type(cause).__name__}): start one "
            "with `fitserve serve`, or set FITSERVE_URL to the address of yours."
        )

    def _refusal(self, response: httpx.Response) -> ServiceError:
        status = response.status_code
        detail = (
            f"{self.url} answered {status} {response.reason_phrase}: check that FITSERVE_URL is "
            "the service's address, and any proxy in front of it."
        )
        column = None
        with suppress(ValueError, LookupError, TypeError):  # A proxy's errors are not JSON.
            problem = response.json()
            detail, column = str(problem["detail"]), problem.get("absent_column")
        if status == HTTPStatus.UNAUTHORIZED:
            detail += " This client takes its key from FITSERVE_API_KEY."
        seconds = response.headers.get("retry-after", "")
        retry_after = int(seconds) if seconds.isdecimal() else None
        return BY_STATUS.get(status, ServiceError)(
            detail, retry_after=retry_after, absent_column=column
        )


class AsyncConnection(Connection):
    _http_class = httpx.AsyncClient
    _http: httpx.AsyncClient

    async def close(self) -> None:
        await self._http.aclose()

    async def compute(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    async def _transmit(self, request: httpx.Request, stream: bool) -> httpx.Response:
        response = await self._http.send(request, stream=stream)
        if not response.is_success:
            async with aclosing(response):
                await response.aread()
        return response

    async def _copy(self, response: httpx.Response, to: Callable[[], BinaryIO]) -> None:
        async with aclosing(response):
            file = to()
            async for piece in response.aiter_bytes():
                file.write(piece)

    async def _sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


class BlockingConnection(Connection):
    """Its coroutines block and never suspend, so they run without an event loop."""

    _http_class = httpx.Client
    _http: httpx.Client

    async def close(self) -> None:
        self._http.close()

    async def compute(self, work: Callable[[], T]) -> T:
        return work()

    async def _transmit(self, request: httpx.Request, stream: bool) -> httpx.Response:
        response = self._http.send(request, stream=stream)
        if not response.is_success:
            with closing(response):
                response.read()
        return response

    async def _copy(self, response: httpx.Response, to: Callable[[], BinaryIO]) -> None:
        with closing(response):
            to().writelines(response.iter_bytes())

    async def _sleep(self, seconds: float) -> None:
        time.sleep(seconds)
