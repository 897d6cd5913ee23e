"""The answers of the HTTP API for orders. The shop builds and describes the same types.

An amount is decimal text such as "12.50", and `next` is the cursor of the page that follows.
"""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from phaseboard.client.answers import Progress, Reason
from phaseboard.client.book_answers import Invoice
from phaseboard.client.catalog_answers import Goods
from phaseboard.client.warehouse_answers import DatedShipment, ShipTo


class Dispute(TypedDict):
    """A card's holder disputes the charge. `amount` is what the bank has taken back."""

    state: Literal["inquiry", "open", "won", "lost"]
    amount: str


class Payment(TypedDict):
    """How an order is paid. Only a card's money is `charged` and `refunded`, over all runs."""

    method: str
    charged: str
    refunded: str
    dispute: NotRequired[Dispute]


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
    country: str


class OrderLine(Goods):
    """One line. `unit_price` and `discount` are as stated, and `amount` comes with validation."""

    name: str | None
    options: dict[str, str]
    ships: bool
    amount: str | None
    unit_price: str | None
    discount: str | None
    tax: str | None
    tax_percent: str | None


class OrderCharge(TypedDict):
    """`amount` is after its discount. `left` is what no credit has taken of it, with its tax."""

    kind: Literal["shipping", "tip", "duty", "fee", "rounding"]
    name: str | None
    amount: str
    tax: str | None
    left: str | None


class OrderUnits(TypedDict):
    """What has become of an order's units of one product."""

    sku: str
    ordered: int
    reserved: int
    awaited: int
    shipped: int
    cancelled: int
    returned: int


class OrderSums(TypedDict):
    """How an order adds up. With `taxes_included`, its `tax` is within the other amounts."""

    subtotal: str
    discount: str
    shipping: str
    other_charges: str
    tax: str
    total: str
    taxes_included: bool


class OrderMoney(OrderSums):
    """`credited` has gone back, and `refundable` still can."""

    gift_card: str  # what gift cards paid of the total
    gift_card_back: str  # and what credits or a cancel leave for you to put back on them
    credited: str
    refundable: str


class RevisionPlan(OrderSums):
    """What a revision comes to. `was` is the old total, and `credited` the credits that it keeps.

    `difference` is due on top or, below zero, goes back. It is None if nothing was paid or
    invoiced yet.
    """

    id: str
    currency: str
    method: str
    lines: list[OrderLine]
    was: str | None
    credited: str
    difference: str | None
    gift_card_back: str  # what it leaves for you to put back on the gift card


class Credit(TypedDict):
    """A refund, return, cancelled rest or revision's difference, as of `at`.

    Follow it with `client.case(credit["workflow"], credit["case_id"])`.
    """

    id: str
    order_id: str
    kind: Literal["refund", "return", "rest", "revision"]
    state: Literal["pending", "paying", "paid", "withdrawn"]
    workflow: str
    case_id: str
    at: str
    amount: str
    tax: str  # within the amount
    gift_card: str  # likewise, and for you to put back on the gift card
    currency: str
    lines: list[Goods]
    restock: bool | None  # None unless it is a return


class OrderDetail(Order):
    """All that is known of an order. `actions` names what can be done to it, such as "refund"."""

    customer: Buyer | None
    placed_at: str | None
    ship_to: ShipTo | None
    address_corrected: bool
    shipping_method: str | None
    note: str | None
    reference: str | None
    lines: list[OrderLine]
    charges: list[OrderCharge]
    units: list[OrderUnits]
    money: OrderMoney | None
    invoice: Invoice | None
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
