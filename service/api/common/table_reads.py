"""Admission for the routes that read a stored table's rows in the API process."""

import asyncio
from collections.abc import AsyncIterator

from fastapi import Depends

from service.api.backend import TicketOf
from service.settings import MEGABYTE

_turns = asyncio.Semaphore(3)
# A download holds about this much for as long as its caller takes to read it.
_PIECE_MEMORY = 2 * MEGABYTE


async def _take_turn(ticket: TicketOf) -> AsyncIterator[None]:
    async with _turns:
        await ticket.reserve(_PIECE_MEMORY, "Reading the dataset")
        yield


READS_TABLE = [Depends(_take_turn, scope="function")]
"""A route's `dependencies`. Waiting on the event loop leaves the threads to light requests."""
