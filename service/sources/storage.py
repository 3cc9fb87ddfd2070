"""Copies a file out of a bucket."""

from collections.abc import Callable
from pathlib import Path
from urllib.parse import parse_qsl

import obstore
from obstore.exceptions import BaseError

from service.errors import NotFoundError, ServiceError, TooLargeError
from service.settings import MEGABYTE
from service.store import bucket


def download(
    url: str, path: str, target: Path, max_mb: float, progress: Callable[[float], None]
) -> None:
    """Stream the file at `path` below `url` to `target`. The URL's query configures the client."""
    address, _, options = url.partition("?")
    try:
        client = bucket.client(
            address, bucket.READ_SECONDS, bucket.RETRY_SECONDS, dict(parse_qsl(options))
        )
        answer = obstore.get(client, path)
        if (size := answer.meta["size"]) > max_mb * MEGABYTE:
            raise TooLargeError(f"The file is past the limit of {max_mb:,g} MB: split it.")
        with target.open("wb") as file:
            for piece in answer.stream(MEGABYTE):
                file.write(piece)
                progress(file.tell() / max(size, 1))
    except (BaseError, FileNotFoundError, ValueError) as error:
        # The library's message has the address, and may have the key's id, so it is never quoted.
        refusal = bucket.answer_in(str(error))
        if isinstance(error, FileNotFoundError) and "NoSuchBucket" not in refusal:
            raise NotFoundError(f"The source has no file {path!r}.") from None
        cause = f"answered {refusal}" if refusal else "cannot be reached"
        raise ServiceError(
            f"The source {cause}: have the operator check it in FITSERVE_SOURCES."
        ) from None
