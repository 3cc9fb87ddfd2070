"""Brings a database's schema up to date, or says in one sentence why it cannot be used."""

from pathlib import Path

from sqlalchemy import Connection, column, func, inspect, select, table, text

from service.errors import ConflictError, ForbiddenError
from service.store import migrations
from service.store.schema import counters, metadata
from service.wording import listed

_VERSION_TABLE = "alembic_version"
# The schema's version is kept here instead when another program has the usual table.
_OWN_VERSION_TABLE = "fitserve_version"


def upgrade(connection: Connection) -> None:
    """Run the migrations that the database lacks, in the caller's exclusive transaction."""
    visible = inspect(connection).get_table_names()
    installed = _is_installed(connection, visible)
    if not installed:
        _prepare_first_install(connection)
    shared = _OWN_VERSION_TABLE in visible or (_VERSION_TABLE in visible and not installed)
    version_table = _OWN_VERSION_TABLE if shared else _VERSION_TABLE
    folder, current = migrations.__path__[0], None
    known = {script.name.partition("_")[0] for script in Path(folder, "versions").glob("0*.py")}
    if version_table in visible:
        current = connection.scalar(select(table(version_table, column("version_num"))))
    if current is not None and current not in known:
        raise ConflictError(
            f"The database has schema {current}, from a newer release of fitserve: "
            "upgrade fitserve to use it."
        )
    if current != max(known):
        from alembic import command, config  # They take 9 MB, which most starts are spared.

        settings = config.Config(
            attributes={"connection": connection, "version_table": version_table}
        )
        settings.set_main_option("script_location", folder.replace("%", "%%"))
        command.upgrade(settings, "head")


def _is_installed(connection: Connection, tables: list[str]) -> bool:
    """Whether the first migration has run here, which leaves an `installation` counter."""
    if counters.name not in tables:
        return False
    columns = {one["name"] for one in inspect(connection).get_columns(counters.name)}
    marker = select(counters).where(counters.c.kind == "installation")
    return columns >= set(counters.c.keys()) and connection.execute(marker).first() is not None


def _prepare_first_install(connection: Connection) -> None:
    schema = None if connection.dialect.name == "sqlite" else _writable_schema(connection)
    if taken := sorted(metadata.tables.keys() & inspect(connection).get_table_names(schema)):
        raise ConflictError(
            f"The database has tables of another program under names that fitserve needs "
            f"({listed(taken)}): give fitserve a database or a schema of its own."
        )


def _writable_schema(connection: Connection) -> str:
    """Return the Postgres schema for new tables, creating one for the user if it is needed.

    Since Postgres 15 only a database's owner may create tables in `public`. A schema that is
    named after the user comes first in the default search path.
    """
    schema, user = func.current_schema(), func.current_user()
    may_create_tables = select(func.has_schema_privilege(schema, "CREATE"))
    may_create_schemas = select(func.has_database_privilege(func.current_database(), "CREATE"))
    if not connection.scalar(may_create_tables) and connection.scalar(may_create_schemas):
        connection.execute(text("CREATE SCHEMA IF NOT EXISTS AUTHORIZATION CURRENT_USER"))
    if not connection.scalar(may_create_tables):
        name = connection.scalar(select(func.quote_ident(user)))
        raise ForbiddenError(
            f"The Postgres user {name} may not create tables in this database: have its owner "
            f"run `CREATE SCHEMA AUTHORIZATION {name}` in it."
        )
    return str(connection.scalar(select(schema)))
