"""Alembic's entry point. `Database.migrate` runs it inside an exclusive transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
