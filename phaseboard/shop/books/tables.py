"""The books: entries that are only ever added, and the months that are closed.

An order's lock guards its entries. The calendar is locked after all other rows.
"""

from typing import Literal

import msgspec
import sqlalchemy as sa

from phaseboard.ext.sql import Key, column, table
from phaseboard.shop.orders.brief import Method

EntryKind = Literal[
    "sale",
    # Credits. A revision's is the difference that goes back.
    "refund", "return", "rest", "revision",
    # What was left of an order that is cancelled, or that a revision takes over.
    "reversal", "revised",
    # On a revision, the credits of the order that it took over.
    "carried",
    "dispute", "dispute_won",
    # Money for an invoice. It has no parts, and is no sale.
    "received",
]  # fmt: skip
CREDIT_KINDS = ("refund", "return", "rest", "revision", "carried")

entries = table(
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
    sa.Index("book_entries_by_order", "order_id", "run", "number", unique=True),
)


class EntryRow(msgspec.Struct, gc=False):
    # The date that it is booked under, by the shop's clock, and then what makes it unique.
    place: str
    order_id: str
    run: int
    number: int  # 0 is the sale
    kind: EntryKind
    id: str | None
    own_date: str | None  # only if that month was closed
    method: Method
    provider_id: str | None
    currency: str
    total_minor: int
    tax_minor: int
    gift_minor: int  # of the total, what came from gift cards or goes back to them
    parts: str  # JSON
    country: str | None
    # Personal data, and all that ever changes: an erasure blanks it.
    customer_id: str | None
    customer_name: str | None

    @property
    def date(self) -> str:
        return self.place[: len("2026-03-31 17:00:00")]


calendar = table(
    "book_calendar",
    column("id", Key, primary_key=True),
    column("zone", sa.Text),
    column("closed", sa.Text),
    column("opened", sa.Text, nullable=True),
    column("lapsed", sa.Text),
)


class CalendarRow(msgspec.Struct, gc=False):
    """The one row. A month is text such as "2026-03", and "" is before any."""

    id: str
    zone: str
    closed: str  # with all before it
    # From the month of the first sale on, months close by themselves, and have up to `lapsed`.
    opened: str | None
    lapsed: str

    def is_closed(self, month: str) -> bool:
        return month <= self.closed or bool(self.opened and self.opened <= month <= self.lapsed)


months = table(
    "book_months",
    column("month", Key, primary_key=True),
    column("currency", Key, primary_key=True),
    column("entries", sa.BigInteger),
    column("total_minor", sa.BigInteger),
    column("tax_minor", sa.BigInteger),
    column("received_minor", sa.BigInteger),
)


class MonthRow(msgspec.Struct, gc=False):
    """What a month came to. It is stored as the month closes."""

    month: str
    currency: str
    entries: int
    total_minor: int
    tax_minor: int
    received_minor: int
