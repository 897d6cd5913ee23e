"""The client's calls for the books and for invoices."""

from collections.abc import Iterator
from datetime import date
from typing import cast

import httpx

from phaseboard.client.book_answers import Debts, ExportKind, Finding, Invoice, Month, Receivable
from phaseboard.client.connection import Amount, Connection, given, path
from phaseboard.contracts.errors import Outage


class BookCalls(Connection):
    """A part of `Client`."""

    def receive_payment(
        self, order_id: str, amount: Amount, *, id: str, received_on: date | None = None
    ) -> Invoice:
        """Record money that came for an invoice, once per `id`. Below zero, it was paid back.

        client.receive_payment("1001", "20.00", id="bank-0412")["owed"]
        """
        body = given(id=id, amount=amount, received_on=received_on)
        return cast(Invoice, self._post(path("orders", order_id, "payments"), body))

    def receivables(
        self, *, standing: str = "owed", customer: str | None = None
    ) -> Iterator[Receivable]:
        """The invoices that are "owed", "overdue" or "overpaid", by due date.

        late = [each["id"] for each in client.receivables(standing="overdue")]
        """
        query = {"standing": standing, "customer": customer}
        return self.pages(path("receivables"), "orders", query)

    def debts(self) -> Debts:
        """What is owed in all, and by each customer.

        client.debts()["customers"]
        """
        return cast(Debts, self.request("GET", path("receivables", "summary")))

    def months(self) -> list[Month]:
        """What each month of the books came to, newest first.

        still_open = [each["month"] for each in client.months() if each["state"] == "open"]
        """
        return list(self.request("GET", path("months"))["months"])

    def close_month(self, month: str) -> list[Month]:
        """Close a month that has ended, with all before it. It cannot be opened again.

        client.close_month("2026-03")
        """
        return list(self._post(path("months", month, "close"))["months"])

    def export(
        self,
        kind: ExportKind,
        *,
        format: str = "csv",
        since: date | None = None,
        until: date | None = None,
    ) -> Iterator[bytes]:
        """The file as it arrives. Both days count.

        Path("orders.csv").write_bytes(b"".join(client.export("orders", since=date(2031, 1, 1))))
        """
        query = given(format=format, since=since, until=until)
        where, timeout = path("exports", kind), self.timeout_seconds
        try:
            with self._http.stream("GET", where, params=query, timeout=timeout) as response:
                if not response.is_success:
                    response.read()
                    raise self._error(response)
                yield from response.iter_bytes()
        except httpx.TransportError as error:
            raise Outage("unreachable", f"The export from {self.url} broke off: {error}") from error

    def reconcile(self, *, provider_days: int | None = None) -> list[Finding]:
        """Each disagreement among the ledgers and the payment provider.

        `provider_days` asks the provider only about payments that recent:

            assert client.reconcile(provider_days=7) == []
        """
        query = {"provider_days": provider_days}
        return list(self.request("GET", path("reconciliation"), params=query)["findings"])
