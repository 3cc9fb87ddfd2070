"""Every setting, read from `FITSERVE_*` environment variables."""

import base64
import json
from pathlib import Path
from typing import Annotated, Literal

from platformdirs import user_data_path
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    HttpUrl,
    SecretStr,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from algorithms.resources import available_memory
from service.errors import InvalidError
from service.limits import Limits

MEGABYTE = 2**20
PROCESS_BYTES = 160 * MEGABYTE
"""The memory that an idle API or worker process is allowed for."""


def _home(given: Path | None = None) -> Path:
    """Return the absolute path of the home folder, which by default is among the user's data."""
    try:
        return (given or user_data_path("fitserve")).expanduser().absolute()
    except RuntimeError:
        raise InvalidError(
            "The user's home folder cannot be found: set FITSERVE_HOME to the full path of a "
            "folder that this user may write to."
        ) from None


def _split(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _signing_keys(secrets: SecretStr | None) -> list[bytes]:
    """Decode webhook secrets, or return no keys if any is not in the standard form."""
    texts = secrets.get_secret_value().replace(",", " ").split() if secrets else []
    try:
        keys = [base64.b64decode(text.removeprefix("whsec_"), validate=True) for text in texts]
    except ValueError:
        return []
    return keys if all(24 <= len(key) <= 64 for key in keys) else []


def _parsed(value: object) -> object:
    return json.loads(value) if isinstance(value, str) else value


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="FITSERVE_",
        env_ignore_empty=True,
        env_nested_delimiter="_",
        env_nested_max_split=1,
        use_attribute_docstrings=True,
    )

    home: Annotated[Path, AfterValidator(_home)] = Field(default_factory=_home)
    """The folder of the default database and files, and of scratch space."""
    database_url: str | None = Field(None, pattern=r"^postgres(ql)?(\+psycopg)?://", repr=False)
    """A `postgresql://` URL. Default: a SQLite file in the home folder."""
    database_seconds: float = Field(30, gt=0)
    """How long to wait for a database connection, lock or statement."""
    storage_url: str | None = Field(None, pattern=r"^s3://.+")
    """An `s3://bucket/prefix` URL. Default: a folder in the home folder."""
    sources: Annotated[dict[str, SecretStr], NoDecode, BeforeValidator(_parsed)] = {}
    """A JSON object with the name and URL of each database or bucket to import datasets from."""
    ray_address: str | None = None
    """The `host:port` of the head of a Ray cluster, which then shares in each job's work."""
    api_key: SecretStr | None = None
    """The admin key."""
    cors_origins: Annotated[list[str], NoDecode, BeforeValidator(_split)] = []
    """Web origins whose pages may call the API, separated by commas."""
    rate_limit: float | None = Field(None, gt=0)
    """Requests a second for each key that has no rate of its own, in each API process."""
    webhook_url: HttpUrl | None = Field(None, repr=False)
    """The address to which events are posted. No request can set or change it."""
    webhook_secret: SecretStr | None = Field(None, validate_default=True)
    """What events are signed with: `whsec_` and 24 to 64 random bytes in base64. While you change
    it, give the new and the old one, separated by a comma."""

    max_upload_mb: float = Field(10_240, gt=0)
    """The largest uploaded file."""
    max_request_mb: float = Field(32, gt=0)
    """The largest body of any other request."""
    max_request_rows: int = Field(100_000, gt=0)
    """The most rows in one prediction or feedback request."""
    request_memory_mb: float | None = Field(None, gt=0)
    """What all requests in hand may take. Default: see `request_memory`."""
    max_queued_jobs: int = Field(1000, gt=0)
    """The most jobs that may wait for a worker."""
    limits: Limits = Limits()
    """The largest table: `FITSERVE_LIMITS_COLUMNS` and so on."""

    prediction_log_days: float = Field(90, gt=0)
    """How long a row that was predicted with an id is kept, and can be given its outcome."""
    monitor_days: float = Field(400, gt=0)
    """How long the summaries of traffic and performance are kept."""
    monitor_window_seconds: int = Field(3600, gt=0)
    """The shortest window of those summaries."""
    monitor_flush_seconds: float = Field(2, gt=0, le=4)
    """How often an API process writes its summaries and logged rows."""
    monitor_buffer_mb: float = Field(64, gt=0)
    """What may wait to be summarised in an API process, and as much again to be logged."""

    job_memory_mb: int | None = Field(None, gt=0)
    """What one job may use. Default: see `job_memory`."""
    job_seconds: float = Field(6 * 3600, gt=0)
    """How long one job may run."""
    job_niceness: int = Field(15, ge=0, le=19)
    """The niceness of jobs. The higher it is, the more they yield the CPU to predictions."""
    background_compile: bool = True
    """Whether idle CPU time is used to compile the algorithms before their first jobs."""
    lease_seconds: float = Field(15, ge=1)
    """How long a silent worker keeps its job."""

    model_cache_mb: float | None = Field(None, gt=0)
    """The models that an API process keeps loaded. Default: a quarter of the memory."""
    file_cache_mb: float = Field(10_240, gt=0)
    """The most disk space that local copies of files from S3 may take."""
    orphan_seconds: float = Field(24 * 3600, gt=0)
    """How old a file that nothing refers to must be before it is swept."""
    drain_seconds: int = Field(0, ge=0)
    """After SIGTERM, how long to keep answering while readiness fails."""
    root_path: Annotated[str, AfterValidator(lambda path: path.rstrip("/"))] = Field(
        "", pattern=r"^(/\w[\w.~-]*)*/?$"
    )
    """The path prefix under which a proxy offers the service, such as `/ml`."""
    keep_alive_seconds: int = Field(75, gt=0)
    """How long an idle connection stays open. Keep it above your load balancer's."""
    stall_seconds: float = Field(30, gt=0)
    """How long a caller may pause in sending a request or in reading an answer."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """`debug` adds every prediction request, and errors' messages, which may quote data."""

    @field_validator("webhook_secret")
    @classmethod
    def _check_secret(cls, secret: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        if (secret or info.data.get("webhook_url")) and not _signing_keys(secret):
            raise ValueError("a webhook needs a secret, such as whsec_$(openssl rand -base64 32)")
        return secret

    def webhook_keys(self) -> list[bytes]:
        """Return the keys that events are signed with."""
        return _signing_keys(self.webhook_secret)

    def job_memory(self, workers: int) -> float:
        """Return the bytes that each of this machine's `workers` may use for a job.

        By default they share 60% of the memory, or less where the idle processes take much of it.
        """
        if self.job_memory_mb:
            return self.job_memory_mb * MEGABYTE
        memory = available_memory()
        return min(0.6 * memory, 0.7 * (memory - (workers + 1) * PROCESS_BYTES)) / workers

    def request_memory(self) -> float:
        """Return the bytes that all requests in hand may take in one API process.

        The default is 576 MB, or 18 times the largest body, but at most a quarter of the memory
        that the API and one worker leave when they are idle.
        """
        if self.request_memory_mb:
            return self.request_memory_mb * MEGABYTE
        spare = max(available_memory() - 2 * PROCESS_BYTES, PROCESS_BYTES)
        return min(max(576, 18 * self.max_request_mb) * MEGABYTE, spare / 4)

    def model_cache(self) -> float:
        """Return the bytes of model files that one API process keeps loaded."""
        return (self.model_cache_mb or 0) * MEGABYTE or available_memory() / 4
