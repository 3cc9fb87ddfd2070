"""The record of the files that a database has written, from which the sweep finds orphans.

The sweep cannot list the storage instead. A copy of the database may share the bucket and the key
prefix, and would take the original's newer files for orphans. Each entry carries the address of the
database that made it, so a copy also leaves alone what was being written when it was taken.
"""

from sqlalchemy import delete, except_, select

from service.store.database import Database, upsert
from service.store.schema import TABLES_WITH_BLOBS, Now, jobs, written_files

_BATCH_KEYS = 1000


class WrittenFiles:
    def __init__(self, database: Database) -> None:
        self._database = database
        url = database.url
        place = [url.query.get("host", url.host), url.query.get("port", url.port), url.database]
        self._address = " ".join(str(part) for part in place if part)

    def record(self, keys: list[str]) -> None:
        """Record keys, which has to happen before their files are written."""
        with self._database.write() as connection:
            statement = upsert(connection, written_files).on_conflict_do_update(
                index_elements=["blob"], set_={"database": self._address}
            )
            connection.execute(statement, [{"blob": k, "database": self._address} for k in keys])

    def orphans(self, seconds: float) -> list[str]:
        """Return a batch of the keys that are older than `seconds` and that no row names."""
        old = select(written_files.c.blob).where(
            written_files.c.database == self._address, written_files.c.created_at < Now() - seconds
        )
        # An uploaded model is named only by the job that will import it.
        uploads = select(jobs.c.request["file"]["key"].as_string()).where(
            jobs.c.finished_at.is_(None), jobs.c.kind == "import_model"
        )
        query = except_(old, uploads, *(select(table.c.blob) for table in TABLES_WITH_BLOBS))
        with self._database.read() as connection:
            return list(connection.scalars(query.limit(_BATCH_KEYS)))

    def forget(self, keys: list[str]) -> None:
        with self._database.write() as connection:
            connection.execute(delete(written_files).where(written_files.c.blob.in_(keys)))
