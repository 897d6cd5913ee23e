"""The client's calls for the books and for invoices."""

from collections.abc import Iterator
from datetime import date
from typing import Literal

import httpx

from phaseboard.client.book_answers import Finding
from phaseboard.client.connection import Connection, given, path
from phaseboard.contracts.errors import Outage


class BookCalls(Connection):
    """A part of `Client`."""

    def export(
        self,
        kind: Literal["orders", "payments", "stock"],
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
