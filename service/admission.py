"""Bounds the memory that the requests in hand may take, across one API process.

A request reserves bytes before it allocates them: first for its body, then for the decoded rows,
then for its answer. It keeps them until its answer has been sent. Everything here runs on the
event loop, so nothing needs a lock.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from service.errors import TooLargeError, TooManyRequestsError
from service.settings import MEGABYTE

Result = TypeVar("Result")

WAIT_SECONDS = 10.0
# The parts of the capacity that `MemoryBudget` describes.
_PRIVILEGED_SHARE, _LARGE_SHARE, _SMALL_SHARE = 2 / 3, 1 / 4, 1 / 12
_SMALL_REQUEST_BYTES = 8 * MEGABYTE


class ClientDisconnectedError(Exception):
    """The caller hung up, so there is nobody to answer."""


class MemoryBudget:
    """The bytes that requests hold, and the requests that wait for more.

    Requests share a quarter of the capacity, and small ones a twelfth more, so that they do not
    wait for large ones. The other two thirds are for one privileged request at a time: the first
    that finds no room in the shared part. That request can always finish, so requests cannot
    deadlock by holding some bytes and waiting for more.
    """

    def __init__(self, capacity: float) -> None:
        self.max_per_request = _PRIVILEGED_SHARE * capacity
        self._shared_by_large = _LARGE_SHARE * capacity
        self._shared_by_all = (_LARGE_SHARE + _SMALL_SHARE) * capacity
        self._held: dict[Ticket, int] = {}
        self._total = 0
        self._privileged: Ticket | None = None
        self._released = asyncio.Event()
        self._turnstile = asyncio.Lock()
        self.was_busy = False
        """Is set when a request ends while much memory is held. Its reader clears it."""

    def held_by(self, ticket: "Ticket | None") -> int:
        return self._held.get(ticket, 0) if ticket else 0

    def try_hold(self, ticket: "Ticket", total: int) -> bool:
        """Raise the ticket's bytes to `total`, if there is room now."""
        added = total - self.held_by(ticket)
        shared = self._total - self.held_by(self._privileged) + added
        if shared > (
            self._shared_by_all if total <= _SMALL_REQUEST_BYTES else self._shared_by_large
        ):
            if self._privileged not in (None, ticket):
                return False
            self._privileged = ticket
        self._held[ticket] = total
        self._total += added
        return True

    async def hold(self, ticket: "Ticket", total: int) -> None:
        """Raise the ticket's bytes to `total`, as soon as there is room."""
        while not self.try_hold(ticket, total):
            await self._released.wait()

    async def give_way(self) -> None:
        """Let callers through one in each turn of the event loop, with small requests between."""
        async with self._turnstile:
            await asyncio.sleep(0)

    def release(self, ticket: "Ticket") -> None:
        if ticket in self._held:
            self.was_busy |= self._total > self._shared_by_large / 2
            self._total -= self._held.pop(ticket)
            if ticket is self._privileged or self._total <= self._shared_by_large:
                self._privileged = None
            released, self._released = self._released, asyncio.Event()
            released.set()


class Ticket:
    """One request's share of the memory budget, and the way to learn that its caller has gone.

    `disconnected` returns once the caller has hung up. Await it only after the body is read.
    """

    def __init__(self, budget: MemoryBudget, disconnected: Callable[[], Awaitable[None]]) -> None:
        self._budget = budget
        self.disconnected = disconnected

    async def reserve(self, size: float, what: str, wait: float | None = WAIT_SECONDS) -> None:
        """Take `size` more bytes for `what`, such as "The answer", until the request ends.

        Raises a 413 if one request may never hold that much, and a 429 if no room comes free
        within `wait` seconds.
        """
        budget = self._budget
        total = budget.held_by(self) + int(size)
        if total > budget.max_per_request:
            raise TooLargeError(
                f"{what} would bring the request to about {total / MEGABYTE:,.0f} MB of memory, "
                f"past the limit of {budget.max_per_request / MEGABYTE:,.0f} MB: send less at a "
                "time, use a batch job, or raise FITSERVE_REQUEST_MEMORY_MB."
            )
        if budget.try_hold(self, total):
            return
        try:
            async with asyncio.timeout(wait):
                await budget.hold(self, total)
        except TimeoutError:
            raise TooManyRequestsError(
                f"{what} needs memory that other large requests are using: try again shortly.",
                retry_after=2,
            ) from None

    async def while_connected(self, work: Awaitable[Result]) -> Result:
        """Await `work`. If the caller hangs up first, cancel it and wait until it has stopped."""
        working, watching = asyncio.ensure_future(work), asyncio.ensure_future(self.disconnected())
        try:
            await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
        finally:
            gone = not watching.cancel()
            if working.cancel() or gone:
                await asyncio.gather(working, return_exceptions=True)
        try:
            if gone:
                await self._budget.give_way()  # Callers often hang up by the hundred.
                raise ClientDisconnectedError
            return working.result()
        finally:
            # An error's traceback holds this frame. Were the frame to hold the failed task too,
            # the cycle would keep the request's rows alive until a full garbage collection.
            del work, working

    def release(self) -> None:
        self._budget.release(self)
