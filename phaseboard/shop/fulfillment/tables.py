"""What has left the warehouse. An order's lock guards its shipments."""

import msgspec
import sqlalchemy as sa

from phaseboard.ext.sql import Key, column, table
from phaseboard.shop.inventory.units import Units

shipments = table(
    "shipments",
    column("order_id", Key, primary_key=True),
    column("id", Key, primary_key=True),
    column("at_ms", sa.BigInteger),
    column("carrier", sa.Text, nullable=True),
    column("tracking", sa.Text, nullable=True),
    column("lines", sa.JSON),
    column("former_tracking", sa.JSON, nullable=True),
)

# An old file must not put tracking numbers back on these.
erased_orders = table("erased_orders", column("id", Key, primary_key=True))


class ShipmentRow(msgspec.Struct, gc=False):
    order_id: str
    id: str
    at_ms: int
    carrier: str | None
    tracking: str | None
    lines: Units
    # What corrections have replaced, so that a file which still has such a number is a repeat.
    former_tracking: list[str] | None = None
