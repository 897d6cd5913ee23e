"""What can be asked for after a sale."""

from typing import Annotated, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, StrictBool, model_validator

from phaseboard.shop.inventory.units import Parcel
from phaseboard.shop.orders.brief import ChargeKind
from phaseboard.shop.orders.model import MAX_LINES, Id, LineNumber, Text
from phaseboard.shop.orders.money import Amount
from phaseboard.shop.refunds.tables import CreditKind


class CreditLine(Parcel):
    line: LineNumber | None = Field(None, description="From 1, where several have this SKU.")


_Lines = Annotated[list[CreditLine], Field(min_length=1, max_length=MAX_LINES)]
_Charges = Annotated[list[ChargeKind], Field(min_length=1, max_length=5)]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")
    kind: ClassVar[CreditKind]

    id: Id
    reason: Text | None = None


class Refund(_Request):
    kind = "refund"

    amount: Amount | None = Field(None, description="From the `charges`, or else from everything.")
    lines: _Lines | None = Field(None, description="Instead of an amount: what these cost.")
    charges: _Charges | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        named = self.lines or self.charges
        if self.amount == 0 or (self.amount and self.lines) or not (self.amount or named):
            raise ValueError("a refund needs either an amount above zero or lines, or else charges")
        return self


class Return(_Request):
    kind = "return"

    lines: _Lines | None = Field(None, description="All that has shipped, if left out.")
    charges: _Charges | None = Field(None, description="To refund along with the goods.")
    restock: StrictBool = Field(False, description="The goods are fit to sell again.")
    refund: StrictBool = True

    @model_validator(mode="after")
    def _refunds_its_charges(self) -> Self:
        if self.charges and not self.refund:
            raise ValueError("a return with no refund names no charges")
        return self


class Rest(_Request):
    kind = "rest"


class Difference(_Request):
    """What a revision costs less. Only that revision asks for it."""

    kind = "revision"

    amount: Amount
    by: str


Request = Refund | Return | Rest | Difference
