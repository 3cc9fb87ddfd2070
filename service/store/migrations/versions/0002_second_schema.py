"""The schema of 0.2.0."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _job_totals_and_indexes()
    _share_dataset_parts()
    _record_written_files()
    _order_alias_changes()
    _releases()
    _schedules_and_outbox()
    _sources()
    _feedback()
    _monitoring()
    _store_dataset_owners()


def _job_totals_and_indexes() -> None:
    """Add up the jobs that have ended, and index each way of listing jobs."""
    op.create_table(
        "job_totals",
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("status", sa.Text, primary_key=True),
        sa.Column("jobs", sa.BigInteger, nullable=False),
        sa.Column("wait_seconds", sa.Double, nullable=False),
        sa.Column("run_seconds", sa.Double, nullable=False),
    )
    op.execute(
        """
        INSERT INTO job_totals (kind, status, jobs, wait_seconds, run_seconds)
        SELECT kind, status, count(*), sum(coalesce(started_at, finished_at) - created_at),
               sum(coalesce(finished_at - started_at, 0))
        FROM jobs WHERE finished_at IS NOT NULL GROUP BY kind, status
        """
    )
    op.drop_index("ix_jobs_status", "jobs")
    op.create_index("ix_jobs_status_number", "jobs", ["status", "number"])
    op.create_index("ix_jobs_model", "jobs", ["model_name", "number"])
    op.create_index("ix_jobs_model_status", "jobs", ["model_name", "status", "number"])
    op.create_index("ix_jobs_series", "jobs", ["series", "number"])


def _sources() -> None:
    """Let keys be granted sources, and schedules import from them."""
    op.add_column("api_keys", sa.Column("sources", sa.JSON, nullable=False, server_default="[]"))
    op.add_column("schedules", sa.Column("import_request", sa.JSON))
    op.add_column("schedules", sa.Column("import_job", sa.Text))


def _order_alias_changes() -> None:
    column = sa.Column("job_number", sa.BigInteger(), nullable=False, server_default="0")
    op.add_column("aliases", column)


def _releases() -> None:
    """Give each alias a canary, a shadow and a history."""
    op.add_column("aliases", sa.Column("canary", sa.Integer))
    op.add_column("aliases", sa.Column("canary_share", sa.Double))
    op.add_column("aliases", sa.Column("shadow", sa.Integer))
    op.create_table(
        "alias_changes",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True),
        sa.Column("alias", sa.Text, nullable=False),
        sa.Column("before", sa.JSON),
        sa.Column("after", sa.JSON),
        sa.Column("key", sa.Text),
        sa.Column("job", sa.Text),
        sa.Column("reason", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
    )


def _schedules_and_outbox() -> None:
    op.create_table(
        "schedules",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("cron", sa.Text, nullable=False),
        sa.Column("timezone", sa.Text, nullable=False),
        sa.Column("key", sa.Text),
        sa.Column("key_models", sa.JSON, nullable=False),
        sa.Column("next_run_at", sa.Double, nullable=False),
        sa.Column("last_run", sa.JSON),
    )
    op.create_table(
        "outbox",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("type", sa.Text, nullable=False),
        sa.Column("data", sa.JSON, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False, index=True),
        sa.Column("created_at", sa.Double, nullable=False),
    )


def _feedback() -> None:
    """Store each version's feedback policy, and which item each change to an item concerns."""
    connection = op.get_bind()
    policy = sa.Column("feedback_policy", sa.Text, nullable=False, server_default="keep")
    op.add_column("models", policy)
    columns = [sa.column(name, sa.Text) for name in ("name", "task", "feedback_policy")]
    models = sa.table("models", *columns, sa.column("version"), sa.column("card", sa.JSON))
    for name, task, _, version, card in connection.execute(sa.select(models)).all():
        asked = card.get("request", {}).get("online") or task == "policy"
        if task == "recommendation" or (asked and card.get("learns_online")):
            chosen = "overlay" if task == "recommendation" else "learn_online"
            update = sa.update(models).filter_by(name=name, version=version)
            connection.execute(update.values(feedback_policy=chosen))

    op.add_column("feedback", sa.Column("item_key", sa.Text))
    columns = [sa.column(name, sa.Text) for name in ("model", "kind", "item_key")]
    log = sa.table("feedback", *columns, sa.column("position"), sa.column("payload", sa.JSON))
    query = sa.select(log.c.model, log.c.position, log.c.payload).where(log.c.kind == "item")
    if changes := [
        {
            "name": name,
            "at": at,
            "key": hashlib.sha256(repr(change["item"]).encode()).hexdigest()[:32],
        }
        for name, at, change in connection.execute(query)
    ]:
        update = sa.update(log).filter_by(model=sa.bindparam("name"), position=sa.bindparam("at"))
        connection.execute(update.values(item_key=sa.bindparam("key")), changes)
    op.create_index("ix_feedback_item", "feedback", ["model", "item_key"])


def _share_dataset_parts() -> None:
    """Make the one file of each dataset version the first part of a chain."""
    op.create_table(
        "dataset_parts",
        sa.Column("blob", sa.Text(), primary_key=True),
        sa.Column("checksum", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("parent", sa.Text(), index=True),
        sa.Column("layout", sa.JSON()),
        sa.Column("replaces", sa.LargeBinary()),
    )
    op.execute(
        "INSERT INTO dataset_parts (blob, checksum, size) SELECT blob, checksum, size FROM datasets"
    )
    column = sa.Column("shared_size", sa.BigInteger(), nullable=False, server_default="0")
    op.add_column("datasets", column)
    op.create_index("ix_datasets_blob", "datasets", ["blob"])


def _record_written_files() -> None:
    op.create_table(
        "written_files",
        sa.Column("blob", sa.Text(), primary_key=True),
        sa.Column("database", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
    )


def _store_dataset_owners() -> None:
    """Give owners to the datasets that 0.1.0 matched by name, unless the owner is in doubt."""
    connection = op.get_bind()
    owners = op.create_table(
        "dataset_owners",
        sa.Column("dataset", sa.Text(), primary_key=True),
        sa.Column("model", sa.Text(), primary_key=True, index=True),
        sa.Column("basis", sa.Text(), nullable=False),
    )
    sources = op.create_table(
        "dataset_sources",
        *(sa.Column(name, sa.Text(), primary_key=True) for name in ("dataset", "kind", "source")),
    )

    def rows(query: str, *json_columns: str) -> Sequence[Any]:
        typed = sa.text(query).columns(**dict.fromkeys(json_columns, sa.JSON))
        return connection.execute(typed).all()

    models = {name for (name,) in rows("SELECT name FROM counters WHERE kind = 'model'")}
    models.update(*(names for (names,) in rows("SELECT models FROM api_keys", "models")))
    trained_on: dict[str, set[str]] = defaultdict(set)
    readers: dict[str, set[str]] = defaultdict(set)
    makers: dict[str, str] = {}
    lineage: set[tuple[str, str, str]] = set()
    query = "SELECT kind, model_name, reads, result FROM jobs WHERE kind <> 'learn' ORDER BY number"
    for kind, model, reads, result in rows(query, "reads", "result"):
        models.add(model)
        entries = [entry.replace(":", " ").split() for entry in reads]
        read = {name for what, name, _ in entries if what == "dataset"}
        for name in read:
            readers[name].add(model)
        if kind == "train":
            trained_on[model] |= read
        if made := (result or {}).get("dataset"):
            name, _, version = made.partition(":")
            lineage |= {
                (name, "dataset", source) for source in (read or trained_on[model]) - {name}
            }
            lineage.add((name, "model", model))
            if version == "1":
                makers[name] = model

    def owner(name: str) -> str | None:
        if name in makers or name in models:
            return makers.get(name, name)
        namesakes = sorted((model for model in models if name.startswith(f"{model}-")), key=len)
        if not namesakes:
            return name
        # It is in doubt if it is named for two models, or only other models have used it.
        unrivalled = len(namesakes) == 1 and not readers[name]
        return namesakes[-1] if unrivalled or namesakes[-1] in readers[name] else None

    names = [name for (name,) in rows("SELECT name FROM counters WHERE kind = 'dataset'")]
    models.discard(None)
    found = [{"dataset": name, "model": owner(name), "basis": "owned"} for name in names]
    op.bulk_insert(owners, [row for row in found if row["model"]])
    op.bulk_insert(sources, [dict(zip(sources.c.keys(), row, strict=True)) for row in lineage])


def _monitoring() -> None:
    """Store reference distributions, summaries by window, the prediction log and outcomes."""
    op.create_table(
        "profiles",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("profile", sa.JSON, nullable=False),
        sa.Column("changed", sa.Boolean, server_default=sa.false(), index=True, nullable=False),
        sa.Column("status", sa.JSON),
    )
    op.create_table(
        "monitor_windows",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("shadow", sa.Boolean, primary_key=True),
        sa.Column("rows", sa.BigInteger, server_default="0", nullable=False),
        sa.Column("traffic", sa.LargeBinary),
        sa.Column("outcomes", sa.LargeBinary),
    )
    op.create_table(
        "log_segments",
        sa.Column("blob", sa.Text, primary_key=True),
        sa.Column("checksum", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("model", sa.Text, index=True, nullable=False),
        sa.Column("rows", sa.Integer, nullable=False),
        sa.Column("text_bytes", sa.BigInteger, nullable=False),
        sa.Column("first_time", sa.Double, nullable=False),
        sa.Column("last_time", sa.Double, nullable=False),
        sa.Column("id_index", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "retired_segments",
        sa.Column("blob", sa.Text, primary_key=True),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
    )
    op.create_table(
        "log_erasures",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("time", sa.Double, primary_key=True),
        sa.Column("digest", sa.Text, primary_key=True),
    )
    op.create_table(
        "outcomes",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("shadow", sa.Boolean, nullable=False),
        sa.Column("window", sa.BigInteger, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("truth", sa.JSON, nullable=False),
        sa.Column("scored", sa.JSON),
        sa.Index("ix_outcomes_window", "model", "window"),
    )
