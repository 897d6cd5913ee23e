"""Books that are only added to, invoices that get paid, and revisions that keep the payment."""

from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from phaseboard.ext.sql import Key, column

if TYPE_CHECKING:
    from alembic.operations import Operations


def keep_books(zone: ZoneInfo, op: "Operations") -> None:
    """`zone` is the shop's, by which the stored sales and credits are dated."""
    from phaseboard.shop.migrations.stored_sales import book_stored_sales

    _create_books(op)
    for name in ("gift_minor", "owed_minor"):
        op.add_column("payments", column(name, sa.BigInteger, server_default="0"))
    for name, kind in {"kept": sa.JSON, "passed_to": sa.Text, "invoiced_on": sa.Text}.items():
        op.add_column("payments", column(name, kind, nullable=True))
    op.add_column("payments", column("due_on", Key, nullable=True))
    for name, columns, where in (
        ("payments_owed", ["due_on", "id"], sa.text("owed_minor <> 0")),
        ("payments_disputed", ["id"], sa.text("dispute IS NOT NULL")),
    ):
        op.create_index(name, "payments", columns, sqlite_where=where, postgresql_where=where)
    op.add_column("orders", column("takes_over", sa.Text, nullable=True))
    op.add_column("orders", column("carried", sa.Text, nullable=True))
    op.add_column("orders", column("intangible", sa.JSON, nullable=True))
    op.add_column("credit_notes", column("parts", sa.Text, server_default="[]"))
    op.add_column("credit_notes", column("gift_minor", sa.BigInteger, server_default="0"))
    op.add_column("credit_notes", column("payouts", sa.JSON, server_default="{}"))
    book_stored_sales(op.get_bind(), zone)
    for name in ("credited", "tax_minor", "shipping_minor"):  # they are in `parts` now
        op.drop_column("credit_notes", name)


def _create_books(op: "Operations") -> None:
    op.create_table(
        "book_entries",
        column("place", Key, primary_key=True),
        column("order_id", Key),
        column("run", sa.Integer),
        column("number", sa.Integer),
        column("kind", sa.Text),
        column("id", sa.Text, nullable=True),
        column("own_date", sa.Text, nullable=True),
        column("method", sa.Text),
        column("provider_id", sa.Text, nullable=True),
        column("currency", sa.Text),
        column("total_minor", sa.BigInteger),
        column("tax_minor", sa.BigInteger),
        column("gift_minor", sa.BigInteger),
        column("parts", sa.Text),
        column("country", sa.Text, nullable=True),
        column("customer_id", sa.Text, nullable=True),
        column("customer_name", sa.Text, nullable=True),
    )
    by_order = ["order_id", "run", "number"]
    op.create_index("book_entries_by_order", "book_entries", by_order, unique=True)
    op.create_table(
        "book_calendar",
        column("id", Key, primary_key=True),
        column("zone", sa.Text),
        column("closed", sa.Text),
        column("opened", sa.Text, nullable=True),
        column("lapsed", sa.Text),
    )
    op.create_table(
        "book_months",
        column("month", Key, primary_key=True),
        column("currency", Key, primary_key=True),
        column("entries", sa.BigInteger),
        column("total_minor", sa.BigInteger),
        column("tax_minor", sa.BigInteger),
        column("received_minor", sa.BigInteger),
    )
