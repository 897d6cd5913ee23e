"""The shapes of the answers, for the API's description. Routes encode theirs directly."""

from datetime import date, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from phaseboard.phases.case import Reason

Status = Literal["ready", "working", "waiting", "parked", "done"]


class CaseDocument(BaseModel):
    id: str
    workflow: str
    workflow_version: int
    run: int
    version: int
    current_phase: str
    status: Status
    waiting_on: str | None
    attempt: int
    approved_tools: list[str]
    results: dict[str, Any]
    reason: Reason | None


class CaseWithInput(CaseDocument):
    input: Any
    state: Any


class Cases(BaseModel):
    cases: list[CaseWithInput]
    next: str | None = None


class Money(BaseModel):
    method: str
    charged: str
    refunded: str


class OrderDocument(CaseDocument):
    currency: str | None
    total: str | None
    dispatch_date: date | None
    payment: Money | None


class Orders(BaseModel):
    orders: list[OrderDocument]
    next: str | None = None


class Outcome(BaseModel):
    id: str | None
    outcome: Literal["accepted", "duplicate", "conflict", "invalid"]
    error: Reason | None = None


class Outcomes(BaseModel):
    results: list[Outcome]


class Event(BaseModel):
    model_config = ConfigDict(extra="allow")

    at: datetime
    actor: str
    type: str


class Events(BaseModel):
    events: list[Event]


class Summary(BaseModel):
    phases: dict[str, int]
    statuses: dict[str, int]
    amounts: dict[str, dict[str, str]]


class OrderSummary(Summary):
    confirmed_totals: dict[str, str]


class Stock(BaseModel):
    sku: str
    name: str
    price: str
    currency: str
    tracked: bool
    on_hand: int | None
    reserved: int | None
    available: int | None
    awaited: int | None
