"""Hands the shop's tables to the shop's own schema, and gives each case's reason code a column."""

import json
from collections import defaultdict

import sqlalchemy as sa
from alembic import op

from phaseboard.storage.rows import Key, column

revision = "0002"
down_revision = "0001"

# Format 0001 gave every database these tables, which version 1 of the shop's schema makes.
SHOP_TABLES = [
    "backorders", "credit_notes", "customers", "file_chunks", "movements", "orders", "payments",
    "products", "provider_events", "sandbox_payments", "shipments", "source_orders",
]  # fmt: skip
SHOP_WORKFLOWS = ["order", "order_refund", "order_rest", "order_return"]
PAGE = 5000


def upgrade() -> None:
    _record_the_shop(op.get_bind())
    op.add_column("cases", column("reason_code", sa.Text, nullable=True))
    _fill_reason_codes(op.get_bind())


def _record_the_shop(conn: sa.Connection) -> None:
    schemas = op.create_table(
        "app_schemas",
        column("name", Key, primary_key=True),
        column("version", sa.Integer),
        column("tables", sa.JSON),
        column("workflows", sa.JSON),
    )
    started = conn.scalars(sa.text("SELECT name FROM workflow_tables"))
    # Where the shop has never run, a workflow with one of its names is another App's.
    has_run = {name.partition("@")[0] for name in started}.issuperset(SHOP_WORKFLOWS)
    shop = {"name": "shop", "version": 1, "tables": SHOP_TABLES}
    conn.execute(schemas.insert(), shop | {"workflows": SHOP_WORKFLOWS if has_run else []})


def _fill_reason_codes(conn: sa.Connection) -> None:
    """In Python, because PostgreSQL cannot read JSON whose message holds a NUL."""
    cases = sa.table("cases", *map(sa.column, ("key", "problem", "reason", "reason_code")))
    shown = sa.func.coalesce(cases.c.problem, cases.c.reason)
    query = sa.select(cases.c.key, shown).where(shown != "").order_by(cases.c.key).limit(PAGE)
    after = ""
    while page := conn.execute(query.where(cases.c.key > after)).all():
        keys_by_code = defaultdict(list)
        for key, reason in page:
            keys_by_code[str(json.loads(reason)["code"])].append(key)
        for code, keys in keys_by_code.items():
            conn.execute(cases.update().where(cases.c.key.in_(keys)).values(reason_code=code))
        after = page[-1].key
