"""Adds what calls have spent of their limits."""

import sqlalchemy as sa
from alembic import op

from phaseboard.storage.rows import Key, column

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "limit_spends",
        column("call", Key, primary_key=True),
        column("account", Key, primary_key=True),
        column("name", Key),
        column("at_ms", sa.BigInteger),
        column("amount", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_index("limit_spends_by_name", "limit_spends", ["name", "at_ms"])
    op.create_index("limit_spends_by_account", "limit_spends", ["account", "at_ms"])
    op.create_table(
        "limit_totals",
        column("account", Key, primary_key=True),
        column("amount", sa.Text),
        sqlite_with_rowid=False,
    )
