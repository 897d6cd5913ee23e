"""The payments ledger, and the provider's events already handled."""

import msgspec
import sqlalchemy as sa

from phaseboard.ext.sql import Key, column, table
from phaseboard.shop.orders.brief import Method
from phaseboard.shop.payment.providers.provider import Dispute

# A query must repeat these to use their indexes.
EVER_DISPUTED = sa.text("dispute IS NOT NULL")
UNSETTLED = sa.text("owed_minor <> 0")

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
    column("disputed_minor", sa.BigInteger, server_default="0"),
    column("gift_minor", sa.BigInteger, server_default="0"),
    column("owed_minor", sa.BigInteger, server_default="0"),
    column("kept", sa.JSON, nullable=True),
    column("passed_to", sa.Text, nullable=True),
    column("invoiced_on", sa.Text, nullable=True),
    column("due_on", Key, nullable=True),
    sa.Index("payments_disputed", "id", sqlite_where=EVER_DISPUTED, postgresql_where=EVER_DISPUTED),
    sa.Index("payments_owed", "due_on", "id", sqlite_where=UNSETTLED, postgresql_where=UNSETTLED),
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
    gift_minor: int = 0  # what gift cards paid besides `amount_minor`
    # The payments that it took over as a revision, and the order that has taken over this one.
    kept: list[str] | None = None
    passed_to: str | None = None
    # An invoice with no due date is from before they were followed, and is not known to be owed.
    invoiced_on: str | None = None
    due_on: str | None = None
    owed_minor: int = 0  # below zero, it is owed to the customer

    @property
    def holder(self) -> str:
        """The order whose money this is."""
        return self.passed_to or self.order_id

    @property
    def holder_run(self) -> int:
        """A revision takes over only in its first run."""
        return 1 if self.passed_to else int(self.id.rpartition("/")[2])

    @property
    def held_minor(self) -> int:
        """What the shop still has of a card's money."""
        return max(0, self.charged_minor - self.refunded_minor - self.disputed_minor)

    @property
    def taken_minor(self) -> int:
        """What the card was charged, or else what was invoiced or paid elsewhere."""
        return self.charged_minor if self.method == "card" else self.amount_minor


def payment_id(order_id: str, run: int) -> str:
    return f"{order_id}/{run}"


provider_events = table("provider_events", column("id", Key, primary_key=True))
