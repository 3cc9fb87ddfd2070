"""The job of `POST /datasets/import`, which fetches a table and then reads it as an upload."""

from pathlib import Path

from sqlalchemy import Connection

from service.errors import InvalidError
from service.jobs.context import JobContext, JobOutcome, RestartError
from service.jobs.import_submission import DatasetImportPayload
from service.sources import sql, storage
from service.sources.request import DatasetImportRequest
from service.store.datasets import Dataset
from service.tables.rules import ColumnType
from service.tables.stored import StoredTable

_FETCHED = 0.5
"""The job's progress once the table has arrived."""


def import_dataset(job: JobContext, payload: DatasetImportPayload) -> JobOutcome:
    """Fetch the table, and store it as its name's next version."""
    request, file = DatasetImportRequest(**payload.request), job.scratch / "fetched"
    types = _fetch(job, request, file)
    job.progress(_FETCHED)
    stored, name = job.store.datasets, request.name
    last = next(iter(stored.latest([name])), None)
    unchanged = last and JobOutcome({"dataset": last.ref, "rows": last.info.rows, "changed": False})
    if types is None:
        if unchanged and request.append:
            return unchanged
        raise InvalidError("The query gave no rows.")
    new = stored.read_next(name, last, file, request.read_options(), job.settings.limits, types)
    if payload.only_if_changed and last and unchanged and _has_rows_of(job, last, new.table):
        return unchanged

    def require_no_newer_version(connection: Connection) -> None:
        _, *before = Dataset.history(connection, name, None, 2)
        if [row.version for row in before] != ([last.version] if last else []):
            raise RestartError("The dataset gained a version, to which the rows must be added.")

    return JobOutcome(
        {"rows": new.table.info.rows, "changed": True},
        dataset=new,
        uploaded_by=payload.key_models,
        write=require_no_newer_version if request.append else None,
    )


def _fetch(
    job: JobContext, request: DatasetImportRequest, file: Path
) -> dict[str, ColumnType] | None:
    """Write the table to `file`. Return the types that the source states, or None for no rows."""
    url = request.checked_url(job.settings)
    if request.query:
        return sql.export(url, request.query, file, job.settings)
    limit = job.settings.max_upload_mb
    storage.download(
        url, request.path or "", file, limit, lambda done: job.progress(_FETCHED * done)
    )
    return {}


def _has_rows_of(job: JobContext, last: Dataset, table: StoredTable) -> bool:
    """Whether a table has a version's rows, in any order, since a query need not keep one."""
    if (table.info.rows, table.names) != (last.info.rows, [c.name for c in last.info.columns]):
        return False
    return _digest(table) == _digest(job.store.datasets.open(last, job.scratch))


def _digest(table: StoredTable) -> int:
    sums = (int(piece.hash_rows().to_numpy().sum()) for piece in table.pieces(table.names))
    return sum(sums) % 2**64
