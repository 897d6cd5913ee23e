"""The answers of the HTTP API for the books and for invoices."""

from typing import Literal

from typing_extensions import TypedDict

ExportKind = Literal["payments", "lines", "tax", "received", "orders", "stock"]


class MonthSum(TypedDict):
    """`total` is sales less credits, with their `tax`. `received` came for invoices."""

    currency: str
    entries: int
    total: str
    tax: str
    received: str


class Month(TypedDict):
    """A month of the books, such as "2026-03". An open one has ended, and can be closed."""

    month: str
    state: Literal["running", "open", "closed"]
    closes_on: str | None  # by itself
    sums: list[MonthSum]


class Months(TypedDict):
    """Newest first."""

    months: list[Month]


class InvoicePayment(TypedDict):
    """Money that came for an invoice or, below zero, was paid back."""

    id: str
    received_on: str
    amount: str


class Invoice(TypedDict):
    """Where an invoice stands. One that 0.1.0 recorded has no dates, and no `owed`."""

    order_id: str
    currency: str
    invoiced_on: str | None
    due_on: str | None
    received: str
    owed: str | None  # below zero, it is owed to the customer
    payments: list[InvoicePayment]


class Receivable(TypedDict):
    """An invoice that is not settled. `id` is its order's, and `total` is before credits."""

    id: str
    customer_id: str | None
    customer_name: str | None
    currency: str
    total: str
    owed: str
    invoiced_on: str
    due_on: str
    days_overdue: int


class Receivables(TypedDict):
    """A page of invoices, by due date."""

    orders: list[Receivable]
    next: str | None


class Debt(TypedDict):
    """What is owed on some invoices, the oldest of which is from the day `since`."""

    currency: str
    invoices: int
    owed: str
    overdue: str
    since: str


class CustomerDebt(Debt):
    """What one customer owes."""

    customer_id: str | None
    customer_name: str | None


class Debts(TypedDict):
    """What is owed in each currency, and by the 200 customers who owe most."""

    totals: list[Debt]
    customers: list[CustomerDebt]


class Finding(TypedDict):
    """A disagreement in the `ledger` of that name. `subject` is a SKU, an order or a month."""

    ledger: str
    subject: str
    message: str


class Findings(TypedDict):
    """What a reconciliation found. It is empty if the books agree."""

    findings: list[Finding]
