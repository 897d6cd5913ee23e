"""Disputes, in the payments ledger and in the sandbox, and the progress of a reconciliation."""

from typing import TYPE_CHECKING

import sqlalchemy as sa

from phaseboard.ext.sql import Key, column

if TYPE_CHECKING:
    from alembic.operations import Operations


def follow_provider(op: "Operations") -> None:
    for table in ("payments", "sandbox_payments"):
        op.add_column(table, column("dispute", sa.Text, nullable=True))
        op.add_column(table, column("disputed_minor", sa.BigInteger, server_default="0"))
    op.create_table(
        "provider_checks",
        column("id", Key, primary_key=True),
        column("scope", sa.Text),
        column("since_ms", sa.BigInteger),
        column("saved_ms", sa.BigInteger),
        column("stage", sa.Text),
        column("cursor", sa.Text, nullable=True),
    )
    op.create_table(
        "provider_verdicts",
        column("check_id", Key, primary_key=True),
        column("subject", Key, primary_key=True),
        column("verdict", sa.Text),
    )
