"""How a process learns that what it keeps in memory is out of date: one counter a topic."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Connection

from service.errors import UnavailableError
from service.store import counters
from service.store.database import Database
from service.store.notifier import Notifier


def announce(connection: Connection, topic: str) -> None:
    """Make every process call the topic's subscribers, once this transaction commits."""
    counters.advance(connection, "change", topic)


class Changes:
    def __init__(self, database: Database) -> None:
        self.notifier = Notifier(f"changes {database.url}")
        self._database = database
        self._subscribers: dict[str, list[Callable[[], None]]] = defaultdict(list)
        self._seen: dict[str, int] = {}
        self._lock = threading.RLock()

    def subscribe(self, topic: str, callback: Callable[[], None]) -> None:
        """Call back at the next `refresh`, and at each one that follows a change."""
        self._subscribers[topic].append(callback)
        self._seen.pop(topic, None)

    @contextmanager
    def announcing(self, topic: str) -> Iterator[Connection]:
        """An exclusive transaction whose effect this process sees as soon as the block ends."""
        with self._database.exclusive() as connection:
            yield connection
            announce(connection, topic)
        self.publish()

    def publish(self) -> None:
        """Make a committed change show in this process now, and wake the machine's others."""
        self.notifier.notify()
        self.try_refresh()

    def refresh(self) -> None:
        """Bring the subscribers up to date. A topic that fails is tried again the next time."""
        with self._database.read() as connection:
            latest = counters.current(connection, "change")
            # Feedback is announced by its logs' own counters, so that no two names share a row.
            latest["feedback"] = counters.total(connection, "feedback")
        # Each has its turn: a model that cannot be fetched must not keep a revoked key alive.
        failure = None
        with self._lock:
            for topic, callbacks in list(self._subscribers.items()):
                if latest.get(topic, 0) > self._seen.get(topic, -1):
                    try:
                        for callback in callbacks:
                            callback()
                        self._seen[topic] = latest.get(topic, 0)
                    except Exception as error:
                        failure = error
        if failure:
            raise failure

    def try_refresh(self) -> None:
        """`refresh`, unless the database is down: then the next poll will."""
        with suppress(UnavailableError):
            self.refresh()
