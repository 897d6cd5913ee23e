"""Disputes, in the payments ledger and in the sandbox."""

from typing import TYPE_CHECKING

import sqlalchemy as sa

from phaseboard.ext.sql import column

if TYPE_CHECKING:
    from alembic.operations import Operations


def follow_provider(op: "Operations") -> None:
    for table in ("payments", "sandbox_payments"):
        op.add_column(table, column("dispute", sa.Text, nullable=True))
        op.add_column(table, column("disputed_minor", sa.BigInteger, server_default="0"))
