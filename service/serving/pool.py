"""The threads that do the work which is too long for the event loop.

They are apart from the threads that serve uploads, writes and probes, which therefore never wait
behind a prediction. Work is a generator of steps, so it can take turns with other requests, reserve
memory before it allocates, and stop when its caller has gone.
"""

import asyncio
import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

from service.admission import Ticket

Result = TypeVar("Result")
Steps = Generator[float, None, Result]
"""Work that yields between its steps: the bytes that it is about to need in addition, or 0."""

_THREADS_PER_LANE = 2
_TURN_SECONDS = 0.02
# Less than this is not worth a return to the event loop, where the budget is kept.
_MIN_RESERVED_BYTES = 2**20


def in_one_step(work: Callable[[], Result], size: float = 0) -> Steps[Result]:
    """Wrap work that cannot be divided, and that needs `size` bytes."""
    yield size
    return work()


class _Finished(NamedTuple, Generic[Result]):
    result: Result


class WorkPool:
    """Runs work in two lanes, so that a small request does not queue behind large ones."""

    def __init__(self) -> None:
        self._light = ThreadPoolExecutor(_THREADS_PER_LANE, thread_name_prefix="light")
        self._heavy = ThreadPoolExecutor(_THREADS_PER_LANE, thread_name_prefix="heavy")

    async def run(self, steps: Steps[Result], ticket: Ticket, *, heavy: bool = True) -> Result:
        """Run `steps` to their end, unless the caller hangs up first.

        Work that is not known to be `heavy` gets its first turn in the light lane.
        """
        return await ticket.while_connected(self._take_turns(steps, ticket, heavy))

    def close(self) -> None:
        for lane in (self._light, self._heavy):
            lane.shutdown(wait=False, cancel_futures=True)

    async def _take_turns(self, steps: Steps[Result], ticket: Ticket, heavy: bool) -> Result:
        lane = self._heavy if heavy else self._light
        while True:
            turn = lane.submit(_take_turn, steps)
            try:
                outcome = await asyncio.wrap_future(turn)
            except asyncio.CancelledError:
                # A running turn still holds memory, which the ticket must cover until it ends.
                if not turn.cancel():
                    await asyncio.gather(asyncio.wrap_future(turn), return_exceptions=True)
                raise
            if isinstance(outcome, _Finished):
                result: Result = outcome.result
                return result
            if outcome:
                await ticket.reserve(outcome, "Answering it")
            lane = self._heavy


def _take_turn(steps: Steps[Result]) -> _Finished[Result] | float:
    """Take steps until the work ends, needs memory or has had its turn. Return what it needs."""
    deadline, needed = time.monotonic() + _TURN_SECONDS, 0.0
    try:
        while needed < _MIN_RESERVED_BYTES and time.monotonic() < deadline:
            needed += next(steps)
    except StopIteration as end:
        return _Finished(end.value)
    return needed
