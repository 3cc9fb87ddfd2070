"""Finds out whether the store can take work, and answers in bounded time even if it hangs."""

import asyncio
import threading
from concurrent.futures import Future

from service.errors import StorageFullError, UnavailableError
from service.store.store import Store

_TIMEOUT_SECONDS = 8


class HealthCheck:
    """Runs one check at a time, on a thread of its own. Callers who come meanwhile share it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._check: Future[int] | None = None
        self._checking = "database"

    async def run(self) -> int:
        """Return how many jobs can run at once, or raise `UnavailableError` with what is wrong."""
        if self._check is None or self._check.done():
            self._check = Future()
            self._check.set_running_or_notify_cancel()  # So that no caller's timeout cancels it.
            threading.Thread(target=self._fulfil, args=[self._check], daemon=True).start()
        try:
            return await asyncio.wait_for(asyncio.wrap_future(self._check), _TIMEOUT_SECONDS)
        except TimeoutError:
            detail = f"The {self._checking} gave no answer in {_TIMEOUT_SECONDS} seconds."
            raise UnavailableError(detail, retry_after=2) from None
        except StorageFullError as error:
            raise UnavailableError(error.detail, retry_after=10) from None

    def _fulfil(self, check: Future[int]) -> None:
        try:
            self._checking = "disk"
            self._store.disk.require_room()
            self._checking = "database"
            self._store.database.check()
            workers = self._store.leases.worker_count()
            self._checking = "file storage"
            self._store.blobs.check()
            check.set_result(workers)
        except Exception as error:
            check.set_exception(error)
