"""The tables of the first release."""

from typing import TYPE_CHECKING

import sqlalchemy as sa

from phaseboard.ext.sql import Key, column

if TYPE_CHECKING:  # Alembic is slow to import, and most starts have nothing to migrate
    from alembic.operations import Operations


def create_tables(op: "Operations") -> None:
    op.create_table(
        "products",
        column("sku", Key, primary_key=True),
        column("name", sa.Text),
        column("price", sa.Text),
        column("currency", sa.Text),
        column("tracked", sa.Boolean),
        column("on_hand", sa.BigInteger),
        column("reserved", sa.BigInteger),
        column("moved_ms", sa.BigInteger),
        column("awaited", sa.BigInteger),
        column("earmarked", sa.BigInteger),
        sa.CheckConstraint("0 <= reserved AND reserved <= on_hand", name="never_oversold"),
    )
    op.create_table("customers", column("id", Key, primary_key=True), column("blocked", sa.Boolean))
    op.create_table(
        "orders",
        column("id", Key, primary_key=True),
        column("run", sa.Integer),
        column("cancelled", sa.Boolean),
        column("released", sa.Boolean),
        column("wanted", sa.JSON, nullable=True),
        column("held", sa.JSON),
        column("shipped", sa.JSON, nullable=True),
        column("dropped", sa.JSON, nullable=True),
        column("awaits", sa.JSON, nullable=True),
        column("holds", sa.JSON, nullable=True),
        column("lifted", sa.JSON, nullable=True),
        column("ship_to", sa.JSON, nullable=True),
        column("replaced_by", sa.Text, nullable=True),
    )
    op.create_index(
        "orders_on_hold",
        "orders",
        ["id"],
        sqlite_where=sa.text("holds IS NOT NULL"),
        postgresql_where=sa.text("holds IS NOT NULL"),
    )
    op.create_table(
        "backorders",
        column("order_id", Key, primary_key=True),
        column("sku", Key, primary_key=True),
        column("units", sa.BigInteger),
        column("accepted_us", sa.BigInteger),
        column("covered", sa.Boolean),
    )
    op.create_index(
        "backorders_in_turn", "backorders", ["sku", "covered", "accepted_us", "order_id"]
    )
    op.create_table(
        "credit_notes",
        column("key", Key, primary_key=True),
        column("order_id", Key),
        column("id", sa.Text),
        column("kind", sa.Text),
        column("request", sa.JSON),
        column("state", sa.Text),
        column("at_ms", sa.BigInteger),
        column("lines", sa.JSON),
        column("credited", sa.JSON),
        column("amount_minor", sa.BigInteger),
        column("tax_minor", sa.BigInteger),
        column("shipping_minor", sa.BigInteger),
    )
    op.create_index("ix_credit_notes_order_id", "credit_notes", ["order_id"])
    op.create_table(
        "source_orders",
        column("id", Key, primary_key=True),
        column("order_id", sa.Text, nullable=True),
        column("updated_ms", sa.BigInteger),
        column("address_digest", sa.Text, nullable=True),
        column("refunds", sa.JSON),
        column("deleted", sa.Boolean),
    )
    op.create_table(
        "movements",
        column("id", Key, primary_key=True),
        column("at_ms", sa.BigInteger),
        column("kind", sa.Text),
        column("order_id", sa.Text, nullable=True),
        column("lines", sa.JSON),
        column("note", sa.Text, nullable=True),
    )
    op.create_index("ix_movements_at_ms", "movements", ["at_ms"])
    op.create_table(
        "shipments",
        column("order_id", Key, primary_key=True),
        column("id", Key, primary_key=True),
        column("at_ms", sa.BigInteger),
        column("carrier", sa.Text, nullable=True),
        column("tracking", sa.Text, nullable=True),
        column("lines", sa.JSON),
    )
    op.create_table(
        "payments",
        column("id", Key, primary_key=True),
        column("order_id", sa.Text),
        column("at_ms", sa.BigInteger),
        column("method", sa.Text),
        column("currency", sa.Text),
        column("amount_minor", sa.BigInteger),
        column("provider_id", sa.Text, nullable=True),
        column("charged_minor", sa.BigInteger),
        column("refunded_minor", sa.BigInteger),
        column("reversed", sa.Boolean),
    )
    op.create_table(
        "sandbox_payments",
        column("id", Key, primary_key=True),
        column("order_id", sa.Text),
        column("state", sa.Text),
        column("amount_minor", sa.BigInteger),
        column("currency", sa.Text),
        column("refunds", sa.JSON),
    )
    op.create_index("ix_sandbox_payments_order_id", "sandbox_payments", ["order_id"])
    op.create_table("provider_events", column("id", Key, primary_key=True))
    op.create_table(
        "file_chunks",
        column("file", Key, primary_key=True),
        column("number", sa.Integer, primary_key=True),
        column("created_ms", sa.BigInteger),
        column("data", sa.LargeBinary),
    )
    op.create_index("ix_file_chunks_created_ms", "file_chunks", ["created_ms"])
