"""The App's own table: the claims that were approved, and the payout that paid each."""

from typing import TYPE_CHECKING

import msgspec
import sqlalchemy as sa

from phaseboard.ext.cases import CaseKey
from phaseboard.ext.sql import Key, Schema, column, table

if TYPE_CHECKING:
    from alembic.operations import Operations

claims = table(
    "expense_claims",
    column("key", Key, primary_key=True),
    column("cents", sa.BigInteger),
    column("iban", sa.Text, nullable=True),
    column("payout", sa.Text, nullable=True),
)


class ClaimRow(msgspec.Struct):
    key: str
    cents: int
    iban: str | None
    payout: str | None = None

    @property
    def id(self) -> str:
        return CaseKey.parse(self.key).id


def create_claims(op: "Operations") -> None:
    op.create_table(
        "expense_claims",
        column("key", Key, primary_key=True),
        column("cents", sa.BigInteger),
        column("iban", sa.Text, nullable=True),
        column("payout", sa.Text, nullable=True),
    )


SCHEMA = Schema("expenses", [create_claims])
