"""Sends the outbox's events to the operator's address, as Standard Webhooks specifies."""

import base64
import hmac
import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import orjson

from service import logs
from service.errors import StorageFullError, UnavailableError
from service.store.outbox import OutboxEvent
from service.store.store import Store

if TYPE_CHECKING:
    import httpx  # It takes 7 MB, so only a process that sends webhooks imports it.

_POLL_SECONDS = 0.5
_TIMEOUT_SECONDS = 15
# An event whose sender was killed is taken by another after this long.
_CLAIM_SECONDS = 4 * _TIMEOUT_SECONDS
# How long a stopping process waits for an attempt that is under way.
_STOP_SECONDS = 2
_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS = 2, 3600


@contextmanager
def sending_webhooks(store: Store) -> Iterator[None]:
    """Deliver events in the background until the block ends, if an address has been set."""
    if not store.settings.webhook_url:
        yield
        return
    stopping = threading.Event()
    sender = threading.Thread(target=_send_until, args=[store, stopping], daemon=True)
    sender.start()
    try:
        yield
    finally:
        stopping.set()
        sender.join(_STOP_SECONDS)


def retry_delay(attempts: int, retry_after: str = "") -> float:
    """Return the seconds to wait after so many failures, or more if the receiver asks for it."""
    delay = _FIRST_RETRY_SECONDS * 2.0 ** min(attempts - 1, 20)
    asked = float(retry_after) if retry_after.isdecimal() else 0
    return min(max(delay, asked), _MAX_RETRY_SECONDS) * random.uniform(1, 1.2)


def _send_until(store: Store, stopping: threading.Event) -> None:
    import httpx

    with httpx.Client(timeout=_TIMEOUT_SECONDS, headers={"user-agent": "fitserve"}) as client:
        while not stopping.wait(_POLL_SECONDS):
            try:
                with suppress(UnavailableError, StorageFullError):  # The next poll tries again.
                    while not stopping.is_set() and _send_next(store, client):
                        pass
            except Exception as error:
                logs.failure("webhook fault", error)


def _send_next(store: Store, client: "httpx.Client") -> bool:
    """Make one attempt, and return whether it succeeded. So a failing receiver gets a pause."""
    import httpx

    if not (event := store.outbox.claim(_CLAIM_SECONDS)):
        return False
    happened = datetime.fromtimestamp(event.created_at, UTC)
    payload = {"type": event.type, "timestamp": happened, "data": event.data}
    body = orjson.dumps(payload, option=orjson.OPT_UTC_Z)
    url = str(store.settings.webhook_url)
    headers = _headers(event, body, store.settings.webhook_keys())
    try:
        # Only the status matters, so the answer's body is never read.
        with client.stream("POST", url, content=body, headers=headers) as response:
            if response.is_success:
                store.outbox.remove(event)
                return True
            reason, retry_after = str(response.status_code), response.headers.get("retry-after", "")
    except httpx.HTTPError as error:
        # The error's message may quote the address, which often holds a token.
        reason, retry_after = type(error).__name__, ""
    logs.warning("webhook not delivered", id=event.id, attempts=event.attempts, reason=reason)
    if reason == "410":  # The receiver says that it is gone for good.
        store.outbox.remove(event)
    else:
        store.outbox.postpone(event, retry_delay(event.attempts, retry_after))
    return False


def _headers(event: OutboxEvent, body: bytes, keys: list[bytes]) -> dict[str, str]:
    now = int(time.time())
    signed = f"{event.id}.{now}.".encode() + body
    signatures = (base64.b64encode(hmac.digest(key, signed, "sha256")).decode() for key in keys)
    return {
        "content-type": "application/json",
        "webhook-id": event.id,
        "webhook-timestamp": str(now),
        "webhook-signature": " ".join(f"v1,{signature}" for signature in signatures),
    }
