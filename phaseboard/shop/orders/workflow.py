"""The order workflow's table, and what each of its phases reports."""

from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import msgspec
from pydantic import BaseModel, ConfigDict

from phaseboard import PARK, Case, Edge, Final, Park, Phase, Reason, Workflow
from phaseboard.ext.values import from_minor
from phaseboard.shop.orders.brief import Method, OrderBrief, decode_brief
from phaseboard.shop.orders.model import Customer, Order
from phaseboard.shop.orders.pricing import Priced

T = TypeVar("T")

# The phases in which money may be moving, and those of an order that has failed or is failing.
PAYING = ("payment_processing", "payment_reversal")
GIVEN_UP = ("payment_reversal", "stock_release", "failed")


class ThisOrder(BaseModel):
    """No arguments: the tool acts on the case that calls it, and can be aimed at no other."""

    model_config = ConfigDict(extra="forbid")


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


def read_brief(case: Case) -> OrderBrief:
    try:
        return decode_brief(case.input_json)
    except msgspec.DecodeError as error:
        raise Park("unreadable", f"The stored input cannot be read: {error}") from None


def _read_priced(case: Case) -> Priced:
    found = case.result(Validated).priced
    assert found, "only a priced order passes validation"
    return found


def _once_per_case(read: Callable[[Case], T]) -> Callable[[Case], T]:
    """An agent, its tools and their gates share one Case for a turn, and so one reading of it."""
    known = WeakKeyDictionary[Case, T]()

    def cached(case: Case) -> T:
        if (found := known.get(case)) is None:
            found = known[case] = read(case)
        return found

    return cached


order_brief = _once_per_case(read_brief)
priced = _once_per_case(_read_priced)


def customer_label(customer: Customer | None) -> dict[str, list[str]]:
    """The label by which a customer's cases are found, and erased."""
    known_as = customer and (customer.id or customer.email)
    return {"customer": [known_as] if known_as else []}


def _went_well(result: Any) -> bool:
    return result.reason is None


def _cancelled(result: Any) -> bool:
    return result.reason is not None and result.reason.code == "cancelled"


def _labels(order: Order) -> dict[str, list[str]]:
    return {"sku": [line.sku for line in order.lines]} | customer_label(order.customer)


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
