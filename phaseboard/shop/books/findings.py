"""What the checks of a reconciliation report."""

from dataclasses import dataclass

MAX_FINDINGS = 1000
PAGE = 500


@dataclass(frozen=True)
class Finding:
    ledger: str  # stock, orders, shipments, payments, credits, books, invoices or provider
    subject: str  # a SKU, an order's id or a month
    message: str

    def __str__(self) -> str:
        return f"{self.ledger} {self.subject}: {self.message}"
