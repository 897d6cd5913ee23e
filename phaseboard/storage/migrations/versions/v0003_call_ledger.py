"""Adds the call ledger, in place of `begun_calls`, with its discrepancies and limits."""

import json
import re
from collections.abc import Iterator

import sqlalchemy as sa
from alembic import op

from phaseboard.storage.rows import Key, column

revision = "0003"
down_revision = "0002"

# What follows "case/run/" in `begun_calls`: the visit, the tool, its key fields and the try.
BEGUN = re.compile(r"(\d+/([^\d\[/][^\[]*?)(?:\[.*\])?)#(\d+)", re.DOTALL)


def upgrade() -> None:
    ledger = op.create_table(
        "ledger",
        column("key", Key, primary_key=True),
        column("number", sa.Integer, primary_key=True),
        column("kind", sa.Text),
        column("call", sa.Text),
        column("detail", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "discrepancies",
        column("id", Key, primary_key=True),
        column("key", Key, index=True),
        column("call", sa.Text),
        column("tool", sa.Text),
        column("code", sa.Text),
        column("at_ms", sa.BigInteger),
        column("state", Key),
    )
    op.create_index("discrepancies_by_state", "discrepancies", ["state", "at_ms"])
    op.add_column("outbox", column("ledger", sa.Integer, nullable=True))
    op.create_index("ix_outbox_key", "outbox", ["key"])
    _create_limits()

    conn = op.get_bind()
    if conn.scalar(sa.text("SELECT 1 FROM begun_calls LIMIT 1")):
        # The calls of cases that have ended are in the audit log, and guard nothing any more.
        under_way = conn.execute(sa.text("SELECT key, run FROM cases WHERE status != 'done'")).all()
        for key, run in under_way:
            rows = [
                {"key": key, "number": number, "kind": kind, "call": call}
                | {"detail": json.dumps(detail)}
                for number, (kind, call, detail) in enumerate(_rows_of(conn, f"{key}/{run}"), 1)
            ]
            if rows:
                conn.execute(ledger.insert(), rows)
    op.drop_table("begun_calls")


def _create_limits() -> None:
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


def _rows_of(conn: sa.Connection, run: str) -> Iterator[tuple[str, str, dict[str, object]]]:
    near = sa.text("SELECT call_key FROM begun_calls WHERE call_key > :run AND call_key < :end")
    for name in sorted(conn.scalars(near, {"run": run, "end": f"{run}0"})):
        if name == f"{run}#restored":
            at_ms = conn.scalar(sa.text("SELECT value FROM facts WHERE name = 'restored_ms'"))
            yield "restored", f"{run}/", {"began_ms": int(at_ms)}
        elif name.startswith(f"{run}/") and (call := BEGUN.fullmatch(name, len(run) + 1)):
            record = {"state": "begun", "tool": call[2], "tries": int(call[3])}
            yield "try", f"{run}/{call[1]}", record | {"cause": "Redis lost its record"}
