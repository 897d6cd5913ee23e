"""The orders ledger: one row decides whether an order ships or is cancelled.

Whoever locks rows of several ledgers takes them in this order: orders, products, payments.
"""

import msgspec
import sqlalchemy as sa

from phaseboard.client import Reason, ShipTo
from phaseboard.ext.sql import Key, column, table
from phaseboard.shop.inventory.units import Units

# The hold that a restore sets. Unlike others, it lets a shipment be recorded and stops a cancel.
POSSIBLY_SHIPPED = "possibly_shipped"
# The hold that keeps an order's rest from shipping while it is being cancelled.
CANCELLING = "rest_cancelling"
# The hold on a sale whose revision has yet to take over. Releasing it calls the revision off.
REVISING = "revising"

_ON_HOLD = sa.text("holds IS NOT NULL")

orders = table(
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
    column("takes_over", sa.Text, nullable=True),
    column("carried", sa.Text, nullable=True),
    column("intangible", sa.JSON, nullable=True),
    sa.Index("orders_on_hold", "id", sqlite_where=_ON_HOLD, postgresql_where=_ON_HOLD),
)


class OrderRow(msgspec.Struct, gc=False):
    """An order's goods. Change a copy, with `msgspec.structs.replace`, and put that back."""

    id: str
    run: int
    cancelled: bool = False
    # The undo mark of `run`: a stalled worker's late reserve or shipment is refused by it.
    released: bool = False
    # None until it has reserved.
    wanted: Units | None = None
    held: Units = {}
    # None until something has shipped.
    shipped: Units | None = None
    # What will never ship, because the rest of the order was cancelled.
    dropped: Units | None = None
    # What it has claims to in `backorders`.
    awaits: Units | None = None
    # Why it must not ship, by each hold's name, and the names that a person has released.
    holds: dict[str, Reason] | None = None
    lifted: list[str] | None = None
    # A corrected address. It is personal data.
    ship_to: ShipTo | None = None
    replaced_by: str | None = None
    # The sale that this revision replaces, which stands until this one is certain.
    takes_over: str | None = None
    carried: str | None = None  # JSON: the parts that the credits of that sale will take
    # The SKUs that need no shipping. They go with the last parcel.
    intangible: list[str] | None = None

    @property
    def partner(self) -> str | None:
        """The other order of a revision that has yet to take over."""
        return self.takes_over or (None if self.cancelled else self.replaced_by)

    def remaining(self) -> Units:
        """What is left to ship."""
        if self.dropped:
            return {}
        shipped = self.shipped or {}
        left = {sku: units - shipped.get(sku, 0) for sku, units in (self.wanted or {}).items()}
        return {sku: units for sku, units in left.items() if units}

    def all_shipped(self) -> bool:
        return self.shipped is not None and not self.remaining()

    def has_hold(self, name: str) -> bool:
        return name in (self.holds or ())

    def hold_reasons(self) -> list[Reason]:
        return list((self.holds or {}).values())
