"""Immutable files, in a local folder or an S3 bucket. A file is durable before a row names it."""

import errno
import hashlib
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import obstore
from obstore.exceptions import BaseError
from obstore.store import LocalStore, ObjectStore, S3Store

from service import logs
from service.errors import ServiceError, StorageFullError, UnavailableError

# A copy that was asked for this recently may be about to be opened.
_IN_USE_SECONDS = 30


class DamagedBlobError(ServiceError):
    """A stored file is missing, or is not what was written."""


@dataclass(frozen=True)
class Blob:
    key: str
    checksum: str
    size: int

    @classmethod
    def of(cls, row: Any) -> Self:
        return cls(row.blob, row.checksum, row.size)

    def columns(self) -> dict[str, Any]:
        return {"blob": self.key, "checksum": self.checksum, "size": self.size}


class Blobs:
    """Keys start with the installation's own prefix, so a sweep never takes another's files."""

    def __init__(self, objects: ObjectStore, folder: Path, prefix: str) -> None:
        self._objects = objects
        self._folder = folder
        self._prefix = prefix

    def put(self, source: Path, folder: str) -> Blob:
        """Store a file, which is moved rather than copied."""
        key = f"{self._prefix}/{folder}/{uuid.uuid4().hex}{source.suffix}"
        blob = Blob(key, checksum(source), source.stat().st_size)
        self.write(key, source)
        return blob

    def own(self, key: str) -> str:
        """The key for a copy of another installation's file."""
        return f"{self._prefix}/{key.partition('/')[2]}"

    def write(self, key: str, source: Path) -> None:
        """Move a file to this key, durably. obstore's local store would not sync it."""
        target = self._folder / key
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, target)
        for path in (target, *target.parents[: key.count("/") + 2]):
            sync(path)

    def path(self, blob: Blob) -> Path:
        """A local file with the blob's content, to be read and not changed."""
        if not (path := self._folder / blob.key).exists():
            raise _missing(blob)
        return path

    def verified(self, blob: Blob) -> Path:
        """`path`, after reading it all to check it."""
        if checksum(path := self.path(blob)) != blob.checksum:
            raise _damaged(blob)
        return path

    def all_verified(self, blobs: list[Blob], scratch: Path | None) -> list[Path]:
        return [self.verified(blob) for blob in blobs]

    def discard(self, keys: list[str]) -> None:
        """Delete files that no row names. What cannot be deleted now is left to the sweep."""
        for key in keys:
            with suppress(OSError, BaseError):
                (self._folder / key).unlink(missing_ok=True)
                obstore.delete(self._objects, key)

    def older_than(self, seconds: float) -> list[str]:
        """The keys of this installation's files that were written longer ago than that."""
        with _reaching_storage():
            files = obstore.list(self._objects, self._prefix).collect()
        limit = time.time() - seconds
        return [file["path"] for file in files if file["last_modified"].timestamp() < limit]

    def check(self) -> None:
        """Raise unless the storage answers."""
        with _reaching_storage():
            obstore.list_with_delimiter(self._objects, self._prefix)


class _BucketBlobs(Blobs):
    """The folder is a cache, which drops the copies that were used longest ago."""

    def __init__(self, objects: ObjectStore, folder: Path, prefix: str, capacity: float) -> None:
        super().__init__(objects, folder, prefix)
        self._capacity = capacity

    def write(self, key: str, source: Path) -> None:
        with _reaching_storage():
            obstore.put(self._objects, key, source)
        self._keep(key, source)

    def path(self, blob: Blob) -> Path:
        path = self._folder / blob.key
        try:
            os.utime(path)
        except FileNotFoundError:
            self._download(blob)
        return path

    def verified(self, blob: Blob) -> Path:
        try:
            return super().verified(blob)
        except DamagedBlobError:  # Perhaps only the copy is.
            self._download(blob)
            return self.path(blob)

    def _download(self, blob: Blob) -> None:
        partial = self._folder / f"{uuid.uuid4().hex}.partial"
        try:
            with _reaching_storage(), partial.open("wb") as file:
                file.writelines(obstore.get(self._objects, blob.key).stream())
            if checksum(partial) != blob.checksum:
                raise _damaged(blob)
            self._keep(blob.key, partial)
        except FileNotFoundError:
            raise _missing(blob) from None
        finally:
            partial.unlink(missing_ok=True)

    def _keep(self, key: str, source: Path) -> None:
        super().write(key, source)
        copies = []
        for path in self._folder.rglob("*.*"):
            with suppress(FileNotFoundError):  # Another process trims too.
                status = path.stat()
                copies.append((status.st_mtime, status.st_size, path))
        excess = sum(size for _, size, _ in copies) - self._capacity
        for used, size, path in sorted(copies):
            if excess > 0 and used < time.time() - _IN_USE_SECONDS:
                path.unlink(missing_ok=True)
                excess -= size


def in_folder(folder: Path, prefix: str) -> Blobs:
    return Blobs(LocalStore(folder, mkdir=True), folder, prefix)


def in_bucket(url: str, cache: Path, prefix: str, capacity: float) -> Blobs:
    """Credentials, region and endpoint come from the usual `AWS_*` variables."""
    cache.mkdir(parents=True, exist_ok=True)
    bucket = S3Store.from_url(
        url,
        # The default of 30 s covers the whole transfer, which a large dataset outlasts.
        # Plain HTTP is used only if `AWS_ENDPOINT_URL` asks for it.
        client_options={"timeout": "1h", "read_timeout": "30s", "allow_http": True},
        retry_config={"max_retries": 3},
    )
    return _BucketBlobs(bucket, cache, prefix, capacity)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of files, is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def full_disk(error: BaseException) -> StorageFullError | None:
    """What to tell the caller, if this error comes from a full disk."""
    codes = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    # Libraries written in Rust give the code only in their message.
    if getattr(error, "errno", None) in codes or any(
        f"{os.strerror(code)} (os error {code})" in str(error) for code in codes
    ):
        return StorageFullError("The service's disk is full: free some space and try again.")
    return None


@contextmanager
def _reaching_storage() -> Iterator[None]:
    try:
        yield
    except BaseError as error:
        logs.warning("file storage failed", reason=str(error).partition("\n")[0])
        detail = "The file storage cannot be reached: try again shortly."
        raise UnavailableError(detail, retry_after=2) from error


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _missing(blob: Blob) -> DamagedBlobError:
    return DamagedBlobError(f"The stored file {blob.key} is missing: restore it from a backup.")


def _damaged(blob: Blob) -> DamagedBlobError:
    return DamagedBlobError(f"The stored file {blob.key} is damaged: restore it from a backup.")
