"""The credit notes: one for each credit, which its order's lock guards."""

from typing import Any, Literal

import msgspec
import sqlalchemy as sa

from phaseboard.ext.sql import Key, column, table
from phaseboard.shop.inventory.units import Units

CreditKind = Literal["refund", "return", "rest", "revision"]
# pending, then paying and paid, or else withdrawn.
CreditState = Literal["pending", "paying", "paid", "withdrawn"]

credit_notes = table(
    "credit_notes",
    column("key", Key, primary_key=True),
    column("order_id", Key, index=True),
    column("id", sa.Text),
    column("kind", sa.Text),
    column("request", sa.JSON),
    column("state", sa.Text),
    column("at_ms", sa.BigInteger),
    column("lines", sa.JSON),
    column("amount_minor", sa.BigInteger),
    column("parts", sa.Text, server_default="[]"),
    column("gift_minor", sa.BigInteger, server_default="0"),
    column("payouts", sa.JSON, server_default="{}"),
)


class CreditNoteRow(msgspec.Struct, gc=False):
    key: str  # its case's
    order_id: str
    id: str
    kind: CreditKind
    # The request's JSON, by which a repeat is told from another request under the same id.
    request: dict[str, Any]
    state: CreditState
    at_ms: int  # when `state` last changed
    lines: Units
    amount_minor: int
    parts: str  # JSON: what it takes from each line and charge
    # How the amount goes back: to gift cards, and the rest by each payment's id.
    gift_minor: int
    payouts: dict[str, int]

    @property
    def committed(self) -> bool:
        """The provider may have acted, so the credit cannot be withdrawn."""
        return self.state in ("paying", "paid")
