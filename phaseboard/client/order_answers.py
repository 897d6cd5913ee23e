"""The answers of the HTTP API for orders. The shop builds and describes the same types.

An amount is decimal text such as "12.50", and `next` is the cursor of the page that follows.
"""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from phaseboard.client.answers import Progress, Reason
from phaseboard.client.catalog_answers import Goods
from phaseboard.client.warehouse_answers import DatedShipment, ShipTo


class Payment(TypedDict):
    """How an order is paid. Only a card's money is `charged` and `refunded`, over all runs."""

    method: str
    charged: str
    refunded: str


class Order(Progress):
    """Where an order stands, as `client.order(id)` gives it. `total` comes with validation."""

    currency: str | None
    total: str | None
    dispatch_date: str | None
    payment: Payment | None


class Orders(TypedDict):
    """Some orders. Only a listing has `next`."""

    orders: list[Order]
    next: NotRequired[str | None]


class Retried(TypedDict):
    """The ids of a page of orders that were retried."""

    retried: list[str]
    next: str | None


class Buyer(TypedDict, total=False):
    """An order's customer, with only the parts that were given."""

    id: str
    name: str
    email: str


class OrderLine(Goods):
    """One line. `unit_price` and `discount` are as stated, and `amount` comes with validation."""

    name: str | None
    amount: str | None
    unit_price: str | None
    discount: str | None


class OrderUnits(TypedDict):
    """What has become of an order's units of one product."""

    sku: str
    ordered: int
    reserved: int
    awaited: int
    shipped: int
    cancelled: int
    returned: int


class OrderMoney(TypedDict):
    """An order's amounts. `credited` has gone back, and `refundable` still can."""

    subtotal: str
    discount: str
    shipping: str
    tax: str
    total: str
    credited: str
    refundable: str
    taxes_included: bool


class Credit(TypedDict):
    """A refund, a return or a cancelled rest. `at` is when its `state` last changed.

    Follow it with `client.case(credit["workflow"], credit["case_id"])`.
    """

    id: str
    order_id: str
    kind: Literal["refund", "return", "rest"]
    state: Literal["pending", "paying", "paid", "withdrawn"]
    workflow: str
    case_id: str
    at: str
    amount: str
    currency: str
    lines: list[Goods]
    restock: bool | None  # None unless it is a return


class OrderDetail(Order):
    """All that is known of an order. `actions` names what can be done to it, such as "refund"."""

    customer: Buyer | None
    placed_at: str | None
    ship_to: ShipTo | None
    address_corrected: bool
    lines: list[OrderLine]
    units: list[OrderUnits]
    money: OrderMoney | None
    holds: list[Reason]
    source_status: Literal["shipped", "cancelled", "test"] | None
    replaces: str | None
    replaced_by: str | None
    shipments: list[DatedShipment]
    credits: list[Credit]
    actions: list[str]


# News from elsewhere


class ReportOutcome(TypedDict):
    """What came of a report on one order. Only a conflict has an `error`."""

    id: str
    outcome: Literal["duplicate", "updated", "conflict", "unknown"]
    error: NotRequired[Reason]


class ReportOutcomes(TypedDict):
    """One for each of a batch, in its order."""

    results: list[ReportOutcome]


class WebhookOutcome(TypedDict):
    """What came of a web shop's or a payment provider's webhook, such as "ignored"."""

    outcome: str


# Uses of a model


class Draft(Progress):
    """The `lines` that were read from a customer's text. `order_id` comes once it is placed."""

    lines: list[Goods] | None
    confidence: float | None
    doubts: list[str]
    order_id: str | None


class Question(Progress):
    """A question about an order. `source` says whether a model chose the `answer`'s sentences."""

    answer: str | None
    source: Literal["model", "record"] | None
