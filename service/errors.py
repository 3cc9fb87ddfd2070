"""The errors that the service raises. They are the classes that its client raises in turn."""

from fitserve.errors import (
    ConflictError,
    ForbiddenError,
    InvalidError,
    MalformedError,
    NotFoundError,
    RequestTimeoutError,
    ServiceError,
    StorageFullError,
    TooLargeError,
    TooManyRequestsError,
    UnauthorizedError,
    UnavailableError,
    UnsupportedMediaError,
)

__all__ = [
    "ConflictError",
    "ForbiddenError",
    "InvalidError",
    "MalformedError",
    "NotFoundError",
    "RequestTimeoutError",
    "ServiceError",
    "StorageFullError",
    "TooLargeError",
    "TooManyRequestsError",
    "UnauthorizedError",
    "UnavailableError",
    "UnsupportedMediaError",
]
