"""Sends requests, retries them safely, and raises refusals as the service's own errors."""

import time
import uuid
from contextlib import closing, suppress
from http import HTTPStatus
from itertools import count
from typing import Any

import httpx

from service.errors import InvalidError, ServiceError, UnavailableError

_ERRORS = {error.status: error for error in ServiceError.__subclasses__()}
_RETRIED_STATUSES = frozenset({429, 502, 503, 504})
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.5, 60
_CONNECT_SECONDS = 10


class UnreachableError(UnavailableError):
    """The service did not answer at all."""


class Connection:
    def __init__(self, url: str, api_key: str | None, timeout: float, retries: int) -> None:
        self.url = url.rstrip("/")
        if not url.startswith(("http://", "https://")):
            raise InvalidError(f"{url!r} is no address: write it like http://127.0.0.1:8000.")
        try:
            self._http = httpx.Client(
                base_url=url,
                headers={"authorization": f"Bearer {api_key.strip()}"} if api_key else {},
                timeout=httpx.Timeout(timeout, connect=_CONNECT_SECONDS),
            )
        except httpx.InvalidURL as error:
            raise InvalidError(f"{url!r} is no address: {error}.") from None
        self._retries = retries
        self._has_answered = False

    def close(self) -> None:
        self._http.close()

    def send(self, method: str, path: str, stream: bool = False, **parts: Any) -> httpx.Response:
        """Return the successful response. All attempts share an `Idempotency-Key`."""
        request = self._http.build_request(method, path, **parts)
        request.headers.setdefault("idempotency-key", uuid.uuid4().hex)
        for attempt in count():
            pause = _FIRST_PAUSE_SECONDS * 2**attempt
            try:
                response = self._http.send(request, stream=stream)
                self._has_answered = True
                # An earlier attempt may have deleted it, and lost its answer.
                already_deleted = attempt and method == "DELETE" and response.status_code == 404
                if response.is_success or already_deleted:
                    break
                with closing(response):
                    response.read()
            except httpx.TransportError as error:
                # A service that was there may be restarting; one that never was is not waited for.
                absent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                if attempt >= self._retries or (absent and not self._has_answered):
                    raise self.unreachable(error) from error
            else:
                refusal = self._refusal(response)
                pause = refusal.retry_after or pause
                give_up = attempt >= self._retries or pause > _MAX_PAUSE_SECONDS
                if give_up or response.status_code not in _RETRIED_STATUSES:
                    raise refusal
            time.sleep(min(pause, _MAX_PAUSE_SECONDS))
        return response

    def unreachable(self, cause: httpx.TransportError) -> UnreachableError:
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
        with suppress(ValueError, LookupError, TypeError):  # A proxy's errors are not JSON.
            detail = str(response.json()["detail"])
        if status == HTTPStatus.UNAUTHORIZED:
            detail += " This client takes its key from FITSERVE_API_KEY."
        seconds = response.headers.get("retry-after", "")
        retry_after = int(seconds) if seconds.isdecimal() else None
        return _ERRORS.get(status, ServiceError)(detail, retry_after=retry_after)
