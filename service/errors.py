"""Errors that a caller can act on. Each carries its HTTP status; its message is one sentence."""

from typing import ClassVar


class ServiceError(Exception):
    """An error that is answered as RFC 9457 problem details, or that fails a job for good."""

    status: ClassVar[int] = 500

    def __init__(self, detail: str, *, retry_after: int | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.retry_after = retry_after


class MalformedError(ServiceError):
    status = 400


class UnauthorizedError(ServiceError):
    status = 401


class ForbiddenError(ServiceError):
    status = 403


class NotFoundError(ServiceError):
    status = 404


class RequestTimeoutError(ServiceError):
    status = 408


class ConflictError(ServiceError):
    status = 409


class TooLargeError(ServiceError):
    status = 413


class UnsupportedMediaError(ServiceError):
    status = 415


class InvalidError(ServiceError):
    status = 422


class TooManyRequestsError(ServiceError):
    status = 429


class UnavailableError(ServiceError):
    status = 503


class StorageFullError(ServiceError):
    status = 507
