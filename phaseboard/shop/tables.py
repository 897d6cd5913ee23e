"""The shop's ledgers. Whoever locks several takes them in this order: orders, then products."""

import sqlalchemy as sa

from phaseboard.storage.rows import Key, column, table

_ON_HOLD = sa.text("holds IS NOT NULL")

products = table(
    "products",
    column("sku", Key, primary_key=True),
    column("name", sa.Text),
    column("price", sa.Text),
    column("currency", sa.Text),
    column("tracked", sa.Boolean),
    column("on_hand", sa.BigInteger),
    column("reserved", sa.BigInteger),
    # When `on_hand` was last known to be right. An older count would undo what moved since.
    column("moved_ms", sa.BigInteger),
    # The sums of its rows in `backorders`: of all, and of the covered.
    column("awaited", sa.BigInteger),
    column("earmarked", sa.BigInteger),
    sa.CheckConstraint("0 <= reserved AND reserved <= on_hand", name="never_oversold"),
)

customers = table("customers", column("id", Key, primary_key=True), column("blocked", sa.Boolean))

# One row decides whether an order ships or is cancelled. Quantities are {sku: units}.
orders = table(
    "orders",
    column("id", Key, primary_key=True),
    column("run", sa.Integer),
    column("cancelled", sa.Boolean),
    # The undo mark of `run`: a stalled worker's late reserve or shipment is refused by it.
    column("released", sa.Boolean),
    column("wanted", sa.JSON, nullable=True),
    column("held", sa.JSON),
    column("shipped", sa.JSON, nullable=True),
    # What will never ship, because the rest of the order was cancelled.
    column("dropped", sa.JSON, nullable=True),
    # What it has claims to in `backorders`.
    column("awaits", sa.JSON, nullable=True),
    # Why it must not ship, as {name: {code, message}}, and the names that a person has released.
    column("holds", sa.JSON, nullable=True),
    column("lifted", sa.JSON, nullable=True),
    # A corrected address. This is the only personal data in the shop's ledgers.
    column("ship_to", sa.JSON, nullable=True),
    column("replaced_by", sa.Text, nullable=True),
    sa.Index("orders_on_hold", "id", sqlite_where=_ON_HOLD, postgresql_where=_ON_HOLD),
)

backorders = table(
    "backorders",
    column("order_id", Key, primary_key=True),
    column("sku", Key, primary_key=True),
    column("units", sa.BigInteger),
    column("accepted_us", sa.BigInteger),
    column("covered", sa.Boolean),
    sa.Index("backorders_in_turn", "sku", "covered", "accepted_us", "order_id"),
)

# One row per refund, return or cancelled rest. Its order's lock guards it.
credit_notes = table(
    "credit_notes",
    column("key", Key, primary_key=True),  # its case's
    column("order_id", Key, index=True),
    column("id", sa.Text),
    column("kind", sa.Text),
    column("request", sa.JSON),
    # pending, then paying and paid, or else withdrawn. `at_ms` is when that last changed.
    column("state", sa.Text),
    column("at_ms", sa.BigInteger),
    column("lines", sa.JSON),
    # Those of `lines` that the amount pays for.
    column("credited", sa.JSON),
    column("amount_minor", sa.BigInteger),
    column("tax_minor", sa.BigInteger),
    column("shipping_minor", sa.BigInteger),
)

# What a web shop's webhooks have said of an order. Some name it only by the shop's inner id.
source_orders = table(
    "source_orders",
    column("id", Key, primary_key=True),  # "shop/inner id"
    column("order_id", sa.Text, nullable=True),
    column("updated_ms", sa.BigInteger),
    column("address_digest", sa.Text, nullable=True),
    column("refunds", sa.JSON),  # {id: amount}
    column("deleted", sa.Boolean),
)

# `lines` is {sku: [change of on_hand, change of reserved]}, and they add up to `products`.
movements = table(
    "movements",
    column("id", Key, primary_key=True),
    column("at_ms", sa.BigInteger, index=True),
    column("kind", sa.Text),
    column("order_id", sa.Text, nullable=True),
    column("lines", sa.JSON),
    column("note", sa.Text, nullable=True),
)

shipments = table(
    "shipments",
    column("order_id", Key, primary_key=True),
    column("id", Key, primary_key=True),
    column("at_ms", sa.BigInteger),
    column("carrier", sa.Text, nullable=True),
    column("tracking", sa.Text, nullable=True),
    column("lines", sa.JSON),
)

# One row per run of an order. Only a card's money is counted as charged or refunded.
payments = table(
    "payments",
    column("id", Key, primary_key=True),  # "order/run"
    column("order_id", sa.Text),
    column("at_ms", sa.BigInteger),
    column("method", sa.Text),
    column("currency", sa.Text),
    column("amount_minor", sa.BigInteger),
    column("provider_id", sa.Text, nullable=True),
    column("charged_minor", sa.BigInteger),
    column("refunded_minor", sa.BigInteger),
    # The undo mark: no payment of this run may be prepared or recorded any more.
    column("reversed", sa.Boolean),
)
