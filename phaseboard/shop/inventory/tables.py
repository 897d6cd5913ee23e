"""The catalog and its stock. For the order of locks, see orders/tables.py."""

from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec
import sqlalchemy as sa

from phaseboard.ext.sql import Key, column, table

MovementKind = Literal["reserve", "release", "drop", "ship", "return", "receive", "adjust", "count"]

products = table(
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


class ProductRow(msgspec.Struct, gc=False):
    sku: str
    name: str
    price: str
    currency: str
    tracked: bool
    on_hand: int = 0
    reserved: int = 0
    # When `on_hand` was last known to be right. An older count would undo what moved since.
    moved_ms: int = 0
    # The sums of its rows in `backorders`: of all, and of the covered.
    awaited: int = 0
    earmarked: int = 0


backorders = table(
    "backorders",
    column("order_id", Key, primary_key=True),
    column("sku", Key, primary_key=True),
    column("units", sa.BigInteger),
    column("accepted_us", sa.BigInteger),
    column("covered", sa.Boolean),
    sa.Index("backorders_in_turn", "sku", "covered", "accepted_us", "order_id"),
)


class BackorderRow(msgspec.Struct, gc=False):
    """An order's claim to a short product. It is `covered` once the units are earmarked for it."""

    order_id: str
    sku: str
    units: int
    accepted_us: int
    covered: bool


movements = table(
    "movements",
    column("id", Key, primary_key=True),
    column("at_ms", sa.BigInteger, index=True),
    column("kind", sa.Text),
    column("order_id", sa.Text, nullable=True),
    column("lines", sa.JSON),
    column("note", sa.Text, nullable=True),
)


class MovementRow(msgspec.Struct, gc=False):
    id: str
    at_ms: int
    kind: MovementKind
    order_id: str | None
    # {sku: [change of on_hand, change of reserved]}. They add up to `products`.
    lines: Mapping[str, Sequence[int]]
    note: str | None


customers = table("customers", column("id", Key, primary_key=True), column("blocked", sa.Boolean))


class CustomerRow(msgspec.Struct, gc=False):
    id: str
    blocked: bool
