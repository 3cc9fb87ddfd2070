"""Immutable files in a local folder. A file is durable before a row names it."""

import errno
import fcntl
import hashlib
import os
import shutil
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from service import logs
from service.errors import ServiceError, StorageFullError, UnavailableError
from service.store.written_files import WrittenFiles

# A file that has not changed since it was checked is trusted for up to this long.
_TRUSTED_SECONDS = 60
# A file's times have a coarse clock, so a change this soon after the last one may not show.
_SETTLED_SECONDS = 2
_KEPT = (
    "deleted files were kept, as the database had another address when it wrote them: if it has "
    "moved, and is no copy of one that is still in use, run `fitserve adopt`"
)


class DamagedBlobError(ServiceError):
    """A stored file is missing, or is not what was written."""

    def __init__(self, blob: "Blob", fault: str) -> None:
        super().__init__(f"The stored file {blob.key} is {fault}: restore it from a backup.")
        self.fault = fault


@dataclass(frozen=True)
class Blob:
    """What a database row records about a stored file."""

    key: str
    checksum: str
    size: int

    @classmethod
    def of(cls, row: Any) -> Self:
        return cls(row.blob, row.checksum, row.size)

    def columns(self) -> dict[str, Any]:
        return {"blob": self.key, "checksum": self.checksum, "size": self.size}


class Blobs:
    """The files of one installation, whose keys all start with its `prefix`."""

    def __init__(self, folder: Path, prefix: str, written: WrittenFiles) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.prefix = prefix
        self._folder = folder
        self.written = written

    def put(self, source: Path, folder: str) -> Blob:
        """Store a file under a new key. It is moved, but stays where it is if this fails."""
        key = f"{self.prefix}/{folder}/{uuid.uuid4().hex}{source.suffix}"
        blob = Blob(key, checksum(source), source.stat().st_size)
        self.write(key, source)
        return blob

    def write(self, key: str, source: Path) -> None:
        """Move a file to this key, durably."""
        self.written.record([key])
        self._store(key, source)

    def path(self, blob: Blob) -> Path:
        """Return a local file with the blob's content, which must not be changed."""
        if not (path := self._folder / blob.key).exists():
            raise DamagedBlobError(blob, "missing")
        return path

    def verified(self, blob: Blob) -> Path:
        """Return `path`, after checking the file against its checksum."""
        try:
            found = _recent_checksum(path := self.path(blob))
        except FileNotFoundError:
            raise DamagedBlobError(blob, "missing") from None
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            raise DamagedBlobError(blob, "unreadable") from error
        if found != blob.checksum:
            raise DamagedBlobError(blob, "damaged")
        return path

    def all_verified(self, blobs: list[Blob], scratch: Path | None) -> list[Path]:
        """Return verified files. With `scratch`, no cache evicts them while that folder lasts."""
        return [self.verified(blob) for blob in blobs]

    def discard(self, keys: list[str]) -> None:
        """Delete files that no row names. What cannot be deleted now is left to the sweep."""
        # A restored row may still mention a file of the installation that it was copied from.
        if not (keys := [key for key in keys if key.startswith(f"{self.prefix}/")]):
            return
        with suppress(OSError, ServiceError):
            if foreign := self.written.foreign(keys):
                logs.warning(_KEPT, files=len(foreign))
            if own := [key for key in keys if key not in foreign]:
                self._delete(own)

    def sweep(self, seconds: float) -> None:
        """Delete the files that this database wrote over `seconds` ago, and that no row names."""
        while keys := self.written.orphans(seconds):
            self._delete(keys)
            self.written.forget(keys)

    def check(self) -> None:
        """Raise unless the storage answers."""

    def check_settings(self) -> None:
        """Raise if the storage can never work as it is set up. An outage may pass."""
        with suppress(UnavailableError):
            self.check()

    def _store(self, key: str, source: Path) -> None:
        target = self._move_in(key, source)
        for path in (target, *target.parents[: key.count("/") + 2]):
            sync(path)

    def _move_in(self, key: str, source: Path) -> Path:
        target = self._folder / key
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, target)
        return target

    def _delete(self, keys: list[str]) -> None:
        for key in keys:
            (self._folder / key).unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of files, is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        # On macOS, fsync leaves the data in the drive's cache. Some file systems refuse this.
        if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
            with suppress(OSError):
                fcntl.fcntl(descriptor, full_sync)
    finally:
        os.close(descriptor)


def full_disk(error: BaseException) -> StorageFullError | None:
    """Return what to tell the caller, if this error comes from a full disk."""
    codes = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    # Libraries written in Rust give the code only in their message.
    if getattr(error, "errno", None) in codes or any(
        f"{os.strerror(code)} (os error {code})" in str(error) for code in codes
    ):
        return StorageFullError("The service's disk is full: free some space and try again.")
    return None


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _recent_checksum(path: Path) -> str:
    """Return the checksum, so that a run of appends or pages reads a large table only once."""
    status, now = path.stat(), time.time()
    if now - status.st_ctime < _SETTLED_SECONDS:
        return checksum(path)
    return _cached_checksum(path, (status.st_ino, status.st_ctime_ns, now // _TRUSTED_SECONDS))


@lru_cache(maxsize=4096)
def _cached_checksum(path: Path, stamp: tuple[float, ...]) -> str:
    return checksum(path)
