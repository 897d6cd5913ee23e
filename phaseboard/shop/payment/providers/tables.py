"""The sandbox's own books."""

import msgspec
import sqlalchemy as sa

from phaseboard.ext.sql import Key, column, table
from phaseboard.shop.payment.providers.provider import Dispute, State

sandbox_payments = table(
    "sandbox_payments",
    column("id", Key, primary_key=True),
    column("order_id", sa.Text, index=True),
    column("state", sa.Text),
    column("amount_minor", sa.BigInteger),
    column("currency", sa.Text),
    column("refunds", sa.JSON),
    column("dispute", sa.Text, nullable=True),
    column("disputed_minor", sa.BigInteger, server_default="0"),
)


class SandboxRow(msgspec.Struct, gc=False):
    id: str
    order_id: str
    state: State
    amount_minor: int
    currency: str
    refunds: dict[str, int]  # minor units, by idempotency key
    dispute: Dispute | None = None
    disputed_minor: int = 0
