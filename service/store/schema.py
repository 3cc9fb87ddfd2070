"""The tables. Times are seconds since 1970, by the database's clock."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    false,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement


class Now(FunctionElement[float]):
    """The database's clock, which all machines agree on."""

    type = Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _postgres_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


def _required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def _created_at() -> Column[Any]:
    return _required("created_at", Double, default=Now())


def _blob() -> list[Column[Any]]:
    return [_required("blob", Text), _required("checksum", Text), _required("size", BigInteger)]


metadata = MetaData()

counters = Table(
    "counters",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    _required("value", BigInteger),
)

datasets = Table(
    "datasets",
    metadata,
    Column("name", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    _required("info", JSON),
    *_blob(),  # The version's last part.
    _required("shared_size", BigInteger, server_default="0"),  # The bytes of its earlier parts.
    _created_at(),
    Index("ix_datasets_blob", "blob"),
)

dataset_parts = Table(
    "dataset_parts",
    metadata,
    *_blob(),
    Column("parent", Text, index=True),  # The key of the part before this one.
    Column("layout", JSON),  # Null for a file of 0.1.0.
    Column("replaces", LargeBinary),
    PrimaryKeyConstraint("blob"),
)

# A database deletes no file that is here under another address than its own.
written_files = Table(
    "written_files",
    metadata,
    Column("blob", Text, primary_key=True),
    _required("database", Text),
    _created_at(),
)

models = Table(
    "models",
    metadata,
    Column("name", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    _required("task", Text),
    _required("target", JSON),
    _required("needs", JSON),
    _required("card", JSON),
    _required("feedback_policy", Text, server_default="keep"),
    *_blob(),
    _created_at(),
)

aliases = Table(
    "aliases",
    metadata,
    Column("name", Text, primary_key=True),
    Column("alias", Text, primary_key=True),
    _required("version", Integer),
    # The job that moved the alias or, if a caller did, the last job submitted before that.
    _required("job_number", BigInteger, server_default="0"),
    Column("canary", Integer),
    Column("canary_share", Double),
    Column("shadow", Integer),
    ForeignKeyConstraint(["name", "version"], ["models.name", "models.version"]),
)

alias_changes = Table(
    "alias_changes",
    metadata,
    Column("name", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    _required("alias", Text),
    Column("before", JSON),
    Column("after", JSON),
    Column("key", Text),
    Column("job", Text),
    Column("reason", Text),
    _created_at(),
)

schedules = Table(
    "schedules",
    metadata,
    Column("name", Text, primary_key=True),
    _required("cron", Text),
    _required("timezone", Text),
    Column("key", Text),
    _required("key_models", JSON),  # The models that the key which set it was limited to.
    _required("next_run_at", Double),
    Column("last_run", JSON),
    Column("import_request", JSON),
    Column("import_job", Text),  # The import after which the current run is to train.
)

outbox = Table(
    "outbox",
    metadata,
    Column("id", Text, primary_key=True),
    _required("type", Text),
    _required("data", JSON),
    _required("attempts", Integer, default=0),
    _required("due_at", Double, index=True),
    _created_at(),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    _required("number", BigInteger, unique=True),
    _required("kind", Text),
    _required("status", Text),
    _required("request", JSON),
    _required("reads", JSON),
    Column("model_name", Text),
    Column("purpose", JSON),
    Column("series", Text),
    _required("attempt", Integer, default=0),
    _required("crashes", Integer, default=0),
    Column("lease_until", Double),
    _required("progress", Double, default=0.0),
    Column("cost", Double),
    Column("model", Text),
    Column("result", JSON),
    Column("error", Text),
    _created_at(),
    Column("started_at", Double),
    Column("finished_at", Double),
    # Each way of listing jobs has an index, so that a page costs the same however many there are.
    Index("ix_jobs_status_number", "status", "number"),
    Index("ix_jobs_model", "model_name", "number"),
    Index("ix_jobs_model_status", "model_name", "status", "number"),
    Index("ix_jobs_series", "series", "number"),
)

job_totals = Table(
    "job_totals",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("status", Text, primary_key=True),
    _required("jobs", BigInteger),
    _required("wait_seconds", Double),
    _required("run_seconds", Double),
)

workers = Table(
    "workers",
    metadata,
    Column("host", Text, primary_key=True),
    Column("pid", Integer, primary_key=True),
    _required("slots", Integer),  # How many jobs the process can run at once.
    _required("alive_until", Double),
)

idempotency_records = Table(
    "receipts",
    metadata,
    Column("key", Text, primary_key=True),
    _required("fingerprint", Text),
    _required("value", JSON),
    _created_at(),
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("name", Text, primary_key=True),
    _required("digest", Text, unique=True),
    _required("scopes", JSON),
    _required("models", JSON),
    Column("rate", Double),
    _created_at(),
    Column("revoked_at", Double),
    _required("sources", JSON, server_default="[]"),
)

dataset_owners = Table(
    "dataset_owners",
    metadata,
    Column("dataset", Text, primary_key=True),
    Column("model", Text, primary_key=True, index=True),
    _required("basis", Text),
)

dataset_sources = Table(
    "dataset_sources",
    metadata,
    Column("dataset", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("source", Text, primary_key=True),
)

feedback = Table(
    "feedback",
    metadata,
    Column("model", Text, primary_key=True),
    Column("position", BigInteger, primary_key=True),
    _required("kind", Text),
    Column("user_key", Text),
    Column("item_key", Text),
    _required("payload", JSON),
    _created_at(),
    Index("ix_feedback_user", "model", "user_key", "position"),
    Index("ix_feedback_item", "model", "item_key"),
    Index("ix_feedback_kind", "model", "kind", "position"),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    Column("model", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    _required("position", BigInteger),
    *_blob(),
    _required("state", JSON),
    _created_at(),
)

profiles = Table(
    "profiles",
    metadata,
    Column("model", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    _required("profile", JSON),
    _required("changed", Boolean, server_default=false(), index=True),
    Column("status", JSON),
)

windows = Table(
    "monitor_windows",
    metadata,
    Column("model", Text, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("shadow", Boolean, primary_key=True),
    _required("rows", BigInteger, server_default="0"),
    Column("traffic", LargeBinary),
    Column("outcomes", LargeBinary),
)

log_segments = Table(
    "log_segments",
    metadata,
    Column("blob", Text, primary_key=True),
    _required("checksum", Text),
    _required("size", BigInteger),
    _required("model", Text, index=True),
    _required("rows", Integer),
    _required("text_bytes", BigInteger),
    _required("first_time", Double),
    _required("last_time", Double),
    _required("id_index", LargeBinary),
)

retired_segments = Table(
    "retired_segments",
    metadata,
    Column("blob", Text, primary_key=True),
    _required("model", Text),
    _created_at(),
)

log_erasures = Table(
    "log_erasures",
    metadata,
    Column("model", Text, primary_key=True),
    Column("time", Double, primary_key=True),
    Column("digest", Text, primary_key=True),
)

outcomes = Table(
    "outcomes",
    metadata,
    Column("model", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    _required("shadow", Boolean),
    _required("window", BigInteger),
    _required("position", BigInteger),
    _required("truth", JSON),
    Column("scored", JSON),
    Index("ix_outcomes_window", "model", "window"),
)

TABLES_WITH_BLOBS = (log_segments, dataset_parts, models, checkpoints)
