"""Tells each process when what it caches is out of date, by polling a counter for each topic."""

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
        """Yield an exclusive transaction, whose effect this process sees when the block ends."""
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
        # Every topic is tried, so a model that cannot be fetched keeps no revoked key alive.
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
        """Refresh if the database is up. Otherwise the next poll will do so."""
        with suppress(UnavailableError):
            self.refresh()
