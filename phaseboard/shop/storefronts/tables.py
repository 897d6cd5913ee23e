"""What a web shop's webhooks have said of each order. Some name it only by the shop's inner id."""

import msgspec
import sqlalchemy as sa

from phaseboard.ext.sql import Key, column, table

source_orders = table(
    "source_orders",
    column("id", Key, primary_key=True),
    column("order_id", sa.Text, nullable=True),
    column("updated_ms", sa.BigInteger),
    column("address_digest", sa.Text, nullable=True),
    column("refunds", sa.JSON),
    column("deleted", sa.Boolean),
)


class SourceOrderRow(msgspec.Struct, gc=False):
    id: str  # "shop/inner id"
    order_id: str | None = None
    updated_ms: int = 0
    address_digest: str | None = None
    refunds: dict[str, str] = {}  # "amount currency" by the refund's id
    deleted: bool = False
