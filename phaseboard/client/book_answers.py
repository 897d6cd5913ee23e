"""The answers of the HTTP API for the books and for invoices."""

from typing_extensions import TypedDict


class Finding(TypedDict):
    """A disagreement in the `ledger` of that name. `subject` is a SKU or an order's id."""

    ledger: str
    subject: str
    message: str


class Findings(TypedDict):
    """What a reconciliation found. It is empty if the books agree."""

    findings: list[Finding]
