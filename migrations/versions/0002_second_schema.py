"""The schema of 0.2.0."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _order_alias_changes()


def _order_alias_changes() -> None:
    column = sa.Column("job_number", sa.BigInteger(), nullable=False, server_default="0")
    op.add_column("aliases", column)
