"""The order workflow's table, and what each of its phases reports."""

from datetime import date
from decimal import Decimal
from typing import Any

import msgspec
from pydantic import BaseModel

from phaseboard.contracts.interrupts import Park
from phaseboard.ext.values import from_minor
from phaseboard.phases.case import Case, Reason
from phaseboard.phases.workflow import PARK, Edge, Final, Phase, Workflow
from phaseboard.shop.orders.model import Method, Order, SourceStatus
from phaseboard.shop.orders.pricing import Priced


class Validated(BaseModel):
    priced: Priced | None = None
    dispatch_date: date | None = None
    reason: Reason | None = None


class Reserved(BaseModel):
    units: int = 0
    reason: Reason | None = None


class Paid(BaseModel):
    method: Method
    charged_minor: int = 0
    reason: Reason | None = None


class Fulfilled(BaseModel):
    units: int


class Reversed(BaseModel):
    refunded_minor: int


class Released(BaseModel):
    units: int
    reason: Reason | None = None


class _Units(msgspec.Struct, gc=False):
    sku: str
    quantity: int


class _Payment(msgspec.Struct, gc=False):
    method: Method
    paid: bool = True


class OrderBrief(msgspec.Struct, gc=False):
    """What the later phases need of an order. It is far quicker to read than the whole."""

    currency: str
    lines: list[_Units]
    payment: _Payment
    source_status: SourceStatus | None = None


_decode_brief = msgspec.json.Decoder(OrderBrief).decode


def order_brief(case: Case) -> OrderBrief:
    try:
        return _decode_brief(case.input_json)
    except msgspec.DecodeError as error:
        raise Park("unreadable", f"The stored input cannot be read: {error}") from None


def priced(case: Case) -> Priced:
    found = case.result(Validated).priced
    assert found, "only a priced order passes validation"
    return found


def _went_well(result: Any) -> bool:
    return result.reason is None


def _cancelled(result: Any) -> bool:
    return result.reason is not None and result.reason.code == "cancelled"


def _labels(order: Order) -> dict[str, list[str]]:
    customer = order.customer and (order.customer.id or order.customer.email)
    return {"sku": [line.sku for line in order.lines], "customer": [customer] if customer else []}


def _amount(case: Case) -> tuple[Decimal, str] | None:
    found = case.result(Validated).priced
    return (from_minor(found.total_minor, found.currency), found.currency) if found else None


# Every phase parks on error: an exception is our fault, and no reason to lose a sale.
ORDER = Workflow(
    "order",
    input=Order,
    labels=_labels,
    amount=_amount,
    phases=[
        Phase(
            "validating",
            tools=["check_order", "apply_discount"],
            result=Validated,
            edges=[
                Edge("inventory_check", when=_went_well),
                Edge("cancelled", when=_cancelled),
                "failed",
            ],
            undo="cancelled",
            on_error=PARK,
        ),
        Phase(
            "inventory_check",
            tools=["reserve_stock"],
            result=Reserved,
            edges=[Edge("payment_processing", when=_went_well), "stock_release"],
            undo="stock_release",
            on_error=PARK,
        ),
        Phase(
            "payment_processing",
            tools=["charge_card", "record_payment"],
            result=Paid,
            edges=[Edge("fulfillment", when=_went_well), Edge("stock_release", label="declined")],
            undo="payment_reversal",
            on_error=PARK,
        ),
        Phase(
            "fulfillment",
            tools=["ship_order", "get_order_status"],
            result=Fulfilled,
            edges=["confirmation"],
            undo="payment_reversal",
            on_error=PARK,
        ),
        Phase(
            "payment_reversal",
            tools=["count_refunds_in_flight", "reverse_payment"],
            result=Reversed,
            edges=["stock_release"],
            on_error=PARK,
        ),
        Phase(
            "stock_release",
            tools=["release_stock"],
            result=Released,
            edges=[Edge("cancelled", when=_cancelled), "failed"],
            on_error=PARK,
        ),
        Final("confirmation"),
        Final("failed", failed=True),
        Final("cancelled"),
    ],
)
