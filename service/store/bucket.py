"""Immutable files in an S3 bucket, with a local cache of the ones that were used last."""

import os
import re
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import obstore
from obstore.exceptions import BaseError
from obstore.store import S3Store

from service import logs
from service.errors import ServiceError, UnavailableError
from service.store.blobs import Blob, Blobs, DamagedBlobError, checksum
from service.store.written_files import WrittenFiles

# A request that fails is sent again until this long after its first try.
RETRY_SECONDS = 15
# These are how long the bucket may stay silent. For a write, that includes sending one part, so
# four parts of 5 MB at once need a link of 3 Mbit/s.
READ_SECONDS = 20
WRITE_SECONDS = 60
PROBE_SECONDS = 3
_PARTS_AT_ONCE = 4
_PART_BYTES = 5 * 2**20
_MAX_PARTS = 10_000
_DOWNLOADS_AT_ONCE = 8
# A copy that was asked for this recently may be about to be opened.
_IN_USE_SECONDS = 30
# The cache is trimmed each time that this share of its capacity has been added.
_TRIM_SHARE = 0.01


class BucketSettingsError(ServiceError):
    """The bucket is missing or refuses the credentials, so trying again does not help."""

    status = 503


class BucketBlobs(Blobs):
    """The credentials, the region and the endpoint come from the usual `AWS_*` variables."""

    def __init__(
        self, url: str, cache: Path, capacity: float, prefix: str, written: WrittenFiles
    ) -> None:
        super().__init__(cache, prefix, written)
        self._reader = client(url, READ_SECONDS, RETRY_SECONDS)
        self._writer = client(url, WRITE_SECONDS, RETRY_SECONDS)
        self._prober = client(url, PROBE_SECONDS, 0)
        self._capacity = capacity
        self._added_bytes = capacity

    def path(self, blob: Blob) -> Path:
        path = self._folder / blob.key
        try:
            # Marking a copy as used makes `verified` read it again, so that is not done each time.
            if path.stat().st_mtime < time.time() - _IN_USE_SECONDS / 2:
                os.utime(path)
        except FileNotFoundError:
            self._download(blob)
        return path

    def verified(self, blob: Blob) -> Path:
        if (self._folder / blob.key).exists():
            with suppress(DamagedBlobError):  # The fault may be in the copy alone.
                return super().verified(blob)
        return self._download(blob)

    def all_verified(self, blobs: list[Blob], scratch: Path | None) -> list[Path]:
        def fetch(blob: Blob) -> Path:
            path = self.verified(blob)
            if scratch is None:
                return path
            with suppress(FileExistsError):
                os.link(path, scratch / path.name)
            return scratch / path.name

        with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
            return list(pool.map(fetch, blobs))

    def check(self) -> None:
        with _failures_explained():
            obstore.list_with_delimiter(self._prober, self.prefix)

    def _store(self, key: str, source: Path) -> None:
        part_bytes = max(_PART_BYTES, source.stat().st_size // _MAX_PARTS + 1)
        with _failures_explained():
            obstore.put(
                self._writer, key, source, chunk_size=part_bytes, max_concurrency=_PARTS_AT_ONCE
            )
        self._cache(key, source)

    def _delete(self, keys: list[str]) -> None:
        super()._delete(keys)
        with _failures_explained():
            obstore.delete(self._prober, keys)

    def _download(self, blob: Blob) -> Path:
        partial = self._folder / f"{uuid.uuid4().hex}.partial"
        try:
            with _failures_explained(), partial.open("wb") as file:
                file.writelines(obstore.get(self._reader, blob.key).stream(2**20))
            if checksum(partial) != blob.checksum:
                raise DamagedBlobError(blob, "damaged")
            return self._cache(blob.key, partial)
        except FileNotFoundError:
            raise DamagedBlobError(blob, "missing") from None
        finally:
            partial.unlink(missing_ok=True)

    def _cache(self, key: str, source: Path) -> Path:
        os.utime(source)
        self._added_bytes += source.stat().st_size
        path = self._move_in(key, source)
        if self._added_bytes > _TRIM_SHARE * self._capacity:
            self._added_bytes = 0
            self._trim()
        return path

    def _trim(self) -> None:
        """Delete the copies that were used longest ago, until the rest fit the capacity."""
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


def client(url: str, silence_seconds: float, retry_seconds: float, config: Any = None) -> S3Store:
    """Make a client of the bucket. `config` overrides the `AWS_*` variables."""
    return S3Store.from_url(
        url,
        config=config,
        client_options={
            "timeout": "24h",  # This covers a whole transfer, which may be large and slow.
            "read_timeout": timedelta(seconds=silence_seconds),
            "connect_timeout": timedelta(seconds=min(silence_seconds, 5)),
            "allow_http": True,  # Plain HTTP is used only if `AWS_ENDPOINT_URL` asks for it.
        },
        retry_config={
            "max_retries": 100 if retry_seconds else 0,
            "retry_timeout": timedelta(seconds=retry_seconds),
            "backoff": {
                "init_backoff": timedelta(seconds=0.1),
                "max_backoff": timedelta(seconds=2),
                "base": 2,
            },
        },
    )


def answer_in(message: str) -> str:
    """Find the status and S3's error code, which obstore gives only in an error's message."""
    status = re.search(r"status code: (\d{3})", message)
    code = re.search(r"<Code>(\w+)</Code>", message)
    return " ".join(match[1] for match in (status, code) if match)


@contextmanager
def _failures_explained() -> Iterator[None]:
    """Name the cause of a failed request. A missing key stays a `FileNotFoundError`."""
    try:
        yield
    except (BaseError, FileNotFoundError) as error:
        answer = answer_in(message := str(error))
        if isinstance(error, FileNotFoundError) and "NoSuchBucket" not in answer:
            raise
        logs.warning("file storage failed", reason=message.partition("\n")[0])
        timed_out = re.search(r"kind: Timeout|TimedOut|timed out", message) is not None
        raise _explanation(answer, timed_out) from error


def _explanation(answer: str, timed_out: bool) -> ServiceError:
    if "NoSuchBucket" in answer:
        return BucketSettingsError(
            "The bucket in FITSERVE_STORAGE_URL does not exist: create it, or correct the setting."
        )
    if answer.startswith(("401", "403")):
        return BucketSettingsError(
            f"The file storage refuses access ({answer}): check the AWS_* credentials, and what"
            " they may do in the bucket."
        )
    cause = "did not answer in time" if timed_out else "cannot be reached"
    cause = f"answered {answer}" if answer else cause
    return UnavailableError(f"The file storage {cause}: try again shortly.", retry_after=2)
