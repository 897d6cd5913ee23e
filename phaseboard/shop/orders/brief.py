"""What the later phases need of a stored order. It is far quicker to read than the whole."""

from datetime import date, datetime
from decimal import Decimal
from typing import Literal

import msgspec

Method = Literal["card", "invoice", "prepaid"]
SourceStatus = Literal["shipped", "cancelled", "test"]
ChargeKind = Literal["shipping", "tip", "duty", "fee", "rounding"]


class LineBrief(msgspec.Struct, gc=False):
    sku: str
    quantity: int
    unit_price: str | None = None
    discount: Decimal | None = None
    discount_share: Decimal | None = None
    tax: Decimal | None = None
    tax_percent: Decimal | None = None
    ships: bool = True


class ChargeBrief(msgspec.Struct, gc=False):
    kind: ChargeKind
    amount: Decimal
    discount: Decimal | None = None
    tax: Decimal | None = None
    tax_percent: Decimal | None = None


class PaymentBrief(msgspec.Struct, gc=False):
    method: Method
    paid: bool = True
    paid_at: datetime | None = None
    gift_card: Decimal | None = None
    terms_days: int | None = None
    due_on: date | None = None


class CustomerBrief(msgspec.Struct, gc=False):
    id: str | None = None
    name: str | None = None
    email: str | None = None
    country: str | None = None


class AddressBrief(msgspec.Struct, gc=False):
    company: str | None = None
    country: str | None = None


class OrderBrief(msgspec.Struct, gc=False):
    currency: str
    lines: list[LineBrief]
    payment: PaymentBrief
    customer: CustomerBrief | None = None
    placed_at: datetime | None = None
    ship_to: AddressBrief | None = None
    taxes_included: bool = False
    discount: Decimal | None = None
    shipping: Decimal | None = None
    charges: list[ChargeBrief] = []
    tax: Decimal | None = None
    total: Decimal | None = None
    source_status: SourceStatus | None = None
    replaces: str | None = None
    difference: Decimal | None = None


decode_brief = msgspec.json.Decoder(OrderBrief).decode
