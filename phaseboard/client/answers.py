"""The shapes of the HTTP API's answers, as the client returns them."""

from typing import Any, Literal, NotRequired, TypedDict

Json = dict[str, Any]


class Reason(TypedDict):
    code: str
    message: str


class Case(TypedDict):
    id: str
    current_phase: str
    status: Literal["ready", "working", "waiting", "parked", "done"]
    waiting_on: str | None
    approved_tools: list[str]
    results: Json
    reason: Reason | None


class Order(Case):
    currency: str
    total: str | None
    dispatch_date: str | None
    payment: dict[Literal["method", "charged", "refunded"], str]


class Outcome(TypedDict):
    id: str
    outcome: Literal["accepted", "duplicate", "conflict", "invalid"]
    error: NotRequired[Reason]


class Stock(TypedDict):
    on_hand: int
    reserved: int
    available: int
    awaited: int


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


class Approval(TypedDict):
    id: str
    case_id: str
    tool: str
    arguments: Json
    reason: str


class Summary(TypedDict):
    phases: dict[str, int]
    statuses: dict[str, int]
    confirmed_totals: NotRequired[dict[str, str]]
