"""The credit notes: one for each refund, return or cancelled rest. Its order's lock guards it."""

from typing import Any, Literal

import msgspec
import sqlalchemy as sa

from phaseboard.ext.sql import Key, column, table
from phaseboard.shop.inventory.units import Units

CreditKind = Literal["refund", "return", "rest"]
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
    column("credited", sa.JSON),
    column("amount_minor", sa.BigInteger),
    column("tax_minor", sa.BigInteger),
    column("shipping_minor", sa.BigInteger),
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
    credited: Units  # those of `lines` that the amount pays for
    amount_minor: int
    tax_minor: int
    shipping_minor: int

    @property
    def committed(self) -> bool:
        """The provider may have acted, so the credit cannot be withdrawn."""
        return self.state in ("paying", "paid")
