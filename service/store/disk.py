"""The home folder's disk, and a reserve of space that lets a full one be cleared.

Even a delete needs room, since SQLite first writes it to its log. So a server keeps a file whose
only purpose is to hold space. While the disk is full, new data is refused, and each transaction
borrows that space and hands it back.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from service.errors import StorageFullError

RESERVE_BYTES = 8 * 2**20
_BLOCK_BYTES = 2**16


class Disk:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._reserve = home / "reserve"

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._home).free

    def is_full(self) -> bool:
        """Whether less is free than the reserve holds, not counting what it has lent out."""
        free = self.free_bytes()
        return free < 2 * RESERVE_BYTES and free + self._reserved_bytes() < 2 * RESERVE_BYTES

    def require_room(self) -> None:
        """Refuse to take in new data while the disk is full."""
        if self.is_full():
            raise StorageFullError(
                "The service's disk is full: delete datasets or model versions, or free some space."
            )

    def fill_reserve(self) -> None:
        """Bring the reserve up to its size, or as near to it as the disk allows."""
        if self._reserved_bytes() < RESERVE_BYTES:
            with suppress(OSError), self._reserve.open("ab", buffering=0) as reserve:
                fcntl.flock(reserve, fcntl.LOCK_EX)
                _fill(reserve)

    @contextmanager
    def using_reserve_if_full(self) -> Iterator[bool]:
        """If the disk is full, free the reserved space for the enclosed work. Yield whether it is.

        Blocks that use the reserve take turns, so they must not be nested.
        """
        with ExitStack() as stack:
            if full := self.is_full():
                with suppress(FileNotFoundError):
                    reserve = stack.enter_context(self._reserve.open("r+b", buffering=0))
                    fcntl.flock(reserve, fcntl.LOCK_EX)
                    reserve.truncate(0)
                    stack.callback(_fill, reserve)
            elif self._reserve.exists():
                self.fill_reserve()  # It may not have got all of its space back last time.
            yield full

    def _reserved_bytes(self) -> int:
        try:
            return self._reserve.stat().st_size
        except FileNotFoundError:
            return 0


def _fill(reserve: BinaryIO) -> None:
    # The bytes are random because a file system that compresses would store zeros in no space.
    with suppress(OSError):
        while (missing := RESERVE_BYTES - reserve.seek(0, os.SEEK_END)) > 0:
            reserve.write(os.urandom(min(missing, _BLOCK_BYTES)))
