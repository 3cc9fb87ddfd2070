"""The Python client of a running fitserve service. It needs httpx and nothing else."""

from typing import TYPE_CHECKING

from fitserve.errors import (
    ConflictError,
    ForbiddenError,
    HeldBackWarning,
    InvalidError,
    JobError,
    MalformedError,
    NotFoundError,
    RequestTimeoutError,
    ServiceError,
    StorageFullError,
    TooLargeError,
    TooManyRequestsError,
    UnauthorizedError,
    UnavailableError,
    UnreachableError,
    UnsupportedMediaError,
)

__all__ = [
    "AsyncClient",
    "Client",
    "ConflictError",
    "ForbiddenError",
    "HeldBackWarning",
    "InvalidError",
    "JobError",
    "MalformedError",
    "NotFoundError",
    "RequestTimeoutError",
    "ServiceError",
    "StorageFullError",
    "TooLargeError",
    "TooManyRequestsError",
    "UnauthorizedError",
    "UnavailableError",
    "UnreachableError",
    "UnsupportedMediaError",
]

if TYPE_CHECKING:
    from fitserve.async_client import AsyncClient
    from fitserve.blocking import Client
else:

    def __getattr__(name: str) -> object:
        """Import the clients at first use, since the service's processes need only the errors."""
        if name not in ("AsyncClient", "Client"):
            raise AttributeError(f"module 'fitserve' has no attribute {name!r}")
        from fitserve import blocking

        return getattr(blocking, name)
