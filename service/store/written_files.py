"""The record of which database wrote each file. A database deletes only the files that it wrote.

A plain copy of the database shares the original's files, and nothing in it says whether the
original is still in use. So each entry carries the address of the database that made it. At another
address the database leaves that file alone, until its operator calls `adopt` to say that it has
moved. For the same reason, the sweep finds its orphans here and never lists the storage.
"""

import os
from functools import cached_property
from pathlib import Path

from sqlalchemy import delete, except_, select, text, union, update

from service.store.database import Database, batches, upsert
from service.store.schema import TABLES_WITH_BLOBS, Now, jobs, written_files

_BATCH_KEYS = 1000
_NAMED = union(*(select(table.c.blob) for table in TABLES_WITH_BLOBS)).subquery().select()
_POSTGRES_IDENTITY = """SELECT system_identifier, oid FROM pg_control_system(), pg_database
    WHERE datname = current_database()"""


class WrittenFiles:
    """`folder` is where the files are, unless they are in a bucket."""

    def __init__(self, database: Database, folder: Path | None) -> None:
        self._database = database
        self._folder = folder

    def record(self, keys: list[str]) -> None:
        """Record keys, which has to happen before their files are written."""
        rows = [{"blob": key, "database": self._address} for key in keys]
        with self._database.write() as connection:
            connection.execute(upsert(connection, written_files).on_conflict_do_nothing(), rows)

    def record_older_files(self) -> None:
        """Record as this database's own the files of release 0.1.0, which kept no record."""
        with self._database.read() as connection:
            keys = list(connection.scalars(except_(_NAMED, select(written_files.c.blob))))
        if keys:
            self.record(keys)

    def foreign(self, keys: list[str]) -> set[str]:
        """Return those of the keys that the database wrote when it had another address."""
        query = select(written_files.c.blob).where(written_files.c.database != self._address)
        with self._database.read() as connection:
            queries = (query.where(written_files.c.blob.in_(some)) for some in batches(keys))
            return {key for one in queries for key in connection.scalars(one)}

    def adopt(self) -> int:
        """Make all files this database's own, and return how many were not."""
        statement = update(written_files).where(written_files.c.database != self._address)
        with self._database.write(unlimited=True) as connection:
            return connection.execute(statement.values(database=self._address)).rowcount

    def orphans(self, seconds: float) -> list[str]:
        """Return a batch of the keys that are older than `seconds` and that no row names."""
        old = select(written_files.c.blob).where(
            written_files.c.database == self._address, written_files.c.created_at < Now() - seconds
        )
        # An uploaded model is named only by the job that will import it.
        uploads = select(jobs.c.request["file"]["key"].as_string()).where(
            jobs.c.finished_at.is_(None), jobs.c.kind == "import_model"
        )
        with self._database.read() as connection:
            return list(connection.scalars(except_(old, uploads, _NAMED).limit(_BATCH_KEYS)))

    def forget(self, keys: list[str]) -> None:
        with self._database.write() as connection:
            connection.execute(delete(written_files).where(written_files.c.blob.in_(keys)))

    @cached_property
    def _address(self) -> str:
        """Where the database is, and its identity, since another machine may use the same names."""
        url = self._database.url
        if self._database.is_sqlite:
            file = Path(url.database or "").resolve()
            if self._folder:  # A home folder that is moved or copied takes its files along.
                return os.path.relpath(file, self._folder.resolve())
            return f"{file} {file.stat().st_ino}"
        place = [url.query.get("host", url.host), url.query.get("port", url.port), url.database]
        with self._database.read() as connection:
            identity = connection.execute(text(_POSTGRES_IDENTITY)).one()
        return " ".join(str(part) for part in (*place, *identity) if part)
