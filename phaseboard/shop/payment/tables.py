"""The payments ledger, and the provider's events already handled."""

import msgspec
import sqlalchemy as sa

from phaseboard.ext.sql import Key, column, table
from phaseboard.shop.orders.brief import Method
from phaseboard.shop.payment.providers.provider import Dispute

payments = table(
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
    column("dispute", sa.Text, nullable=True),
    column("disputed_minor", sa.BigInteger),
)


class PaymentRow(msgspec.Struct, gc=False):
    """One run of an order. Only a card's money is counted as charged or refunded."""

    id: str  # "order/run"
    order_id: str
    at_ms: int
    method: Method
    currency: str
    amount_minor: int = 0
    provider_id: str | None = None
    charged_minor: int = 0
    refunded_minor: int = 0
    # The undo mark: no payment of this run may be prepared or recorded any more.
    reversed: bool = False
    dispute: Dispute | None = None
    disputed_minor: int = 0

    @property
    def taken_minor(self) -> int:
        """What the card was charged, or else what was invoiced or paid elsewhere."""
        return self.charged_minor if self.method == "card" else self.amount_minor


provider_events = table("provider_events", column("id", Key, primary_key=True))
