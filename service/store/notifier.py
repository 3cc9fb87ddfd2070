"""Wakes this machine's other processes at once. It is only a hint: they also poll."""

import errno
import hashlib
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class Notifier:
    """Each listener has a named pipe, and ringing writes a byte to every one."""

    def __init__(self, channel: str) -> None:
        self._folder = Path(tempfile.gettempdir(), f"fitserve-{os.getuid()}")
        self._prefix = hashlib.sha256(channel.encode()).hexdigest()[:16]

    def notify(self) -> None:
        for pipe in self._folder.glob(f"{self._prefix}-*"):
            try:
                descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            except OSError as error:
                if error.errno == errno.ENXIO:  # Its listener was killed.
                    pipe.unlink(missing_ok=True)
                continue
            with suppress(BlockingIOError, BrokenPipeError):
                os.write(descriptor, b"!")
            os.close(descriptor)

    @contextmanager
    def listening(self) -> Iterator[int]:
        """A descriptor that is readable from a ring until it is given to `drain`."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        # It gets its real name once it has a reader, or a ring would take it for a dead one's.
        unnamed = self._folder / uuid.uuid4().hex
        os.mkfifo(unnamed, 0o600)
        descriptor = os.open(unnamed, os.O_RDWR | os.O_NONBLOCK)
        pipe = unnamed.rename(self._folder / f"{self._prefix}-{unnamed.name}")
        try:
            yield descriptor
        finally:
            pipe.unlink(missing_ok=True)
            os.close(descriptor)


def drain(descriptor: int) -> bool:
    """Take the rings that have come, and say whether there were any."""
    try:
        return bool(os.read(descriptor, 1 << 16))
    except BlockingIOError:
        return False
