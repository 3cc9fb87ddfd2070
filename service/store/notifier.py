"""Wakes this machine's other processes at once. It is only a shortcut: they also poll."""

import hashlib
import os
import socket
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from service import logs


class Notifier:
    """Each listener binds a Unix datagram socket, and `notify` sends a byte to every one.

    Named pipes would not do, since uvloop cannot watch them on macOS.
    """

    def __init__(self, channel: str) -> None:
        # The names are short because a socket's whole path may have only 103 bytes on macOS.
        self._prefix = hashlib.sha256(channel.encode()).hexdigest()[:12]

    def notify(self) -> None:
        with suppress(OSError), _new_socket() as sender:
            for path in _folder().glob(f"{self._prefix}-*"):
                try:
                    sender.sendto(b"!", str(path))
                except ConnectionRefusedError:  # The listener was killed.
                    path.unlink(missing_ok=True)
                except OSError:  # It has just left, or has unread notifications already.
                    continue

    @contextmanager
    def listening(self) -> Iterator[int]:
        """Yield a file descriptor that is readable from a notification until it is drained."""
        with _new_socket() as listener, ExitStack() as cleanup:
            try:
                (folder := _folder()).mkdir(mode=0o700, exist_ok=True)
                path = folder / f"{self._prefix}-{uuid.uuid4().hex[:12]}"
                listener.bind(str(path))
                cleanup.callback(path.unlink, missing_ok=True)
            except OSError as error:
                logs.warning("notifications are off, so changes are polled for", reason=str(error))
            yield listener.fileno()


def drain(descriptor: int) -> bool:
    """Read the pending notifications, and return whether there were any."""
    notified = False
    with suppress(BlockingIOError):
        while os.read(descriptor, 1):
            notified = True
    return notified


def _folder() -> Path:
    return Path(tempfile.gettempdir(), f"fitserve-{os.getuid()}")


def _new_socket() -> socket.socket:
    created = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    created.setblocking(False)
    return created
