"""What a new database starts from: the engine's tables in format 0002, and no App's.

It stands in for the migrations up to that format. Like them, it never changes once released.
"""

import sqlalchemy as sa
from alembic.operations import Operations

from phaseboard.storage.rows import Key, column

REVISION = "0002"


def create_tables(op: Operations) -> None:
    op.create_table(
        "app_schemas",
        column("name", Key, primary_key=True),
        column("version", sa.Integer),
        column("tables", sa.JSON),
        column("workflows", sa.JSON),
    )
    op.create_table(
        "approvals",
        column("id", Key, primary_key=True),
        column("key", Key),
        column("tool", sa.Text),
        column("call_key", sa.Text),
        column("arguments", sa.Text),
        column("reason", sa.Text),
        column("asked_ms", sa.BigInteger),
        column("expires_ms", sa.BigInteger),
        column("state", Key),
        column("decided_by", sa.Text, nullable=True),
    )
    op.create_index("approvals_by_state", "approvals", ["state", "asked_ms"])
    op.create_index("ix_approvals_key", "approvals", ["key"])
    op.create_table(
        "audit",
        column("partition", sa.Integer, primary_key=True),
        column("seq", sa.BigInteger, primary_key=True),
        column("key", Key),
        column("entries", sa.Text),
        column("mac", sa.Text),
        column("erased_digest", sa.Text, nullable=True),
        postgresql_with={"toast_tuple_target": 8160},
    )
    op.create_index("ix_audit_key", "audit", ["key"])
    op.create_table("begun_calls", column("call_key", Key, primary_key=True))
    op.create_table(
        "cases",
        column("key", Key, primary_key=True),
        column("workflow", Key),
        column("table_name", Key),
        column("partition", sa.Integer),
        column("run", sa.Integer),
        column("accepted_us", sa.BigInteger),
        column("phase", Key),
        column("status", Key),
        column("submitted_by", sa.Text, nullable=True),
        column("input", sa.Text, nullable=True),
        column("digest", sa.Text, nullable=True),
        column("waiting_on", sa.Text, nullable=True),
        column("entered_ms", sa.BigInteger, nullable=True),
        column("reason", sa.Text, nullable=True),
        column("problem", sa.Text, nullable=True),
        column("amount", sa.Text, nullable=True),
        column("reason_code", sa.Text, nullable=True),
    )
    op.create_index("cases_by_group", "cases", ["workflow", "phase", "status", "accepted_us"])
    op.create_table(
        "deliveries",
        column("id", Key, primary_key=True),
        column("endpoint", Key),
        column("type", sa.Text),
        column("body", sa.Text),
        column("state", Key),
        column("created_ms", sa.BigInteger),
        column("due_ms", sa.BigInteger),
        column("tries", sa.Integer),
        column("attempts", sa.JSON),
    )
    op.create_index("deliveries_due", "deliveries", ["endpoint", "state", "due_ms"])
    op.create_table("facts", column("name", Key, primary_key=True), column("value", sa.Text))
    op.create_table(
        "flows",
        column("workflow", Key, primary_key=True),
        column("minute", sa.BigInteger, primary_key=True),
        column("source", Key, primary_key=True),
        column("target", Key, primary_key=True),
        column("reason", Key, primary_key=True),
        column("partition", sa.Integer, primary_key=True),
        column("count", sa.BigInteger),
        column("total_ms", sa.BigInteger),
    )
    op.create_table(
        "job_cursors",
        column("name", Key, primary_key=True),
        column("partition", sa.Integer, primary_key=True),
        column("seq", sa.BigInteger),
    )
    op.create_table(
        "jobs",
        column("id", Key, primary_key=True),
        column("kind", Key),
        column("state", Key),
        column("created_ms", sa.BigInteger),
        column("due_ms", sa.BigInteger),
        column("idempotent", sa.Boolean),
        column("attempts", sa.Integer),
        column("worker", sa.Text, nullable=True),
        column("request", sa.JSON),
        column("result", sa.JSON, nullable=True),
        column("error", sa.Text, nullable=True),
    )
    op.create_index("jobs_by_state", "jobs", ["state", "kind", "due_ms"])
    op.create_table(
        "labels",
        column("label", Key, primary_key=True),
        column("accepted_us", sa.BigInteger, primary_key=True),
        column("key", Key, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "model_store",
        column("owner", Key, primary_key=True),
        column("name", Key, primary_key=True),
        column("value", sa.Text),
        column("expires_ms", sa.BigInteger, nullable=True),
    )
    op.create_index("ix_model_store_expires_ms", "model_store", ["expires_ms"])
    op.create_table(
        "outbox",
        column("id", Key, primary_key=True),
        column("key", Key),
        column("partition", sa.Integer),
        column("written_us", sa.BigInteger),
        column("kind", sa.Text),
        column("actor", sa.Text),
        column("name", sa.Text, nullable=True),
        column("payload", sa.Text, nullable=True),
        column("event", sa.Text),
    )
    op.create_index("ix_outbox_written_us", "outbox", ["written_us"])
    op.create_table(
        "partitions",
        column("partition", sa.Integer, primary_key=True),
        column("position", sa.Text),
        column("seq", sa.BigInteger),
        column("mac", sa.Text),
    )
    op.create_table(
        "sessions",
        column("digest", Key, primary_key=True),
        column("token_digest", sa.Text),
        column("expires_ms", sa.BigInteger),
    )
    op.create_table(
        "tokens",
        column("name", Key, primary_key=True),
        column("digest", Key),
        column("role", sa.Text),
        column("agent", sa.Text, nullable=True),
        column("created_ms", sa.BigInteger),
        sa.UniqueConstraint("digest"),
    )
    op.create_table(
        "totals",
        column("partition", sa.Integer, primary_key=True),
        column("table_name", Key, primary_key=True),
        column("phase", Key, primary_key=True),
        column("status", Key, primary_key=True),
        column("unit", Key, primary_key=True),
        column("count", sa.BigInteger),
        column("amount", sa.Text),
    )
    op.create_table(
        "webhooks",
        column("id", Key, primary_key=True),
        column("url", sa.Text),
        column("events", sa.JSON),
        column("created_ms", sa.BigInteger),
    )
    op.create_table(
        "workflow_tables", column("name", Key, primary_key=True), column("definition", sa.Text)
    )
