"""The answers of the HTTP API for orders. The shop builds and describes the same types."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from phaseboard.client.answers import Json, Progress, Reason


class Payment(TypedDict):
    method: str
    charged: str
    refunded: str


class Order(Progress):
    currency: str | None
    total: str | None
    dispatch_date: str | None
    payment: Payment | None


class Orders(TypedDict):
    orders: list[Order]
    next: NotRequired[str | None]


class Stock(TypedDict):
    on_hand: int | None
    reserved: int | None
    available: int | None
    awaited: int | None


class Product(Stock):
    sku: str
    name: str
    price: str
    currency: str
    tracked: bool


class ProductOutcome(TypedDict):
    sku: str
    outcome: Literal["created", "updated", "unchanged", "stale", "invalid"]
    error: NotRequired[Reason]


class Credit(TypedDict):
    id: str
    order_id: str
    kind: Literal["refund", "return", "rest"]
    state: Literal["pending", "paying", "paid", "withdrawn"]
    amount: str
    currency: str
    lines: list[Json]
    workflow: str
    case_id: str
