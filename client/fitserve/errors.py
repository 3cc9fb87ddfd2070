"""Errors that a caller can act on. Each carries its HTTP status; its message is one sentence."""

from typing import ClassVar

from fitserve.schemas import Job


class ServiceError(Exception):
    """An error that is answered as RFC 9457 problem details, or that fails a job for good."""

    status: ClassVar[int] = 500

    def __init__(
        self, detail: str, *, retry_after: int | None = None, absent_column: str | None = None
    ) -> None:
        super().__init__(detail)
        self.detail = detail
        self.retry_after = retry_after
        self.absent_column = absent_column
        """A column that the request names and the table lacks, if that is the fault."""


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


class UnreachableError(UnavailableError):
    """The service did not answer at all."""


class JobError(ServiceError):
    """A job failed, or was cancelled."""

    def __init__(self, job: Job) -> None:
        super().__init__(job["error"] or f"The job {job['id']} was {job['status']}.")
        self.job = job


class HeldBackWarning(UserWarning):
    """A new version was trained and stored, but the service kept it from going live."""


BY_STATUS = {error.status: error for error in ServiceError.__subclasses__()} | {500: ServiceError}
