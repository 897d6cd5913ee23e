"""Adds the call ledger, and what it finds for people to look at."""

import sqlalchemy as sa
from alembic import op

from phaseboard.storage.rows import Key, column

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "ledger",
        column("key", Key, primary_key=True),
        column("number", sa.Integer, primary_key=True),
        column("kind", sa.Text),
        column("call", sa.Text),
        column("detail", sa.Text),
        sqlite_with_rowid=False,
    )
