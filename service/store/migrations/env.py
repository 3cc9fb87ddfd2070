"""Alembic's entry point. `Database.migrate` runs it inside an exclusive transaction."""

from alembic import context

context.configure(**context.config.attributes)
context.run_migrations()
