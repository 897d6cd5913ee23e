"""The client's calls for the shop: its catalog, its orders, and what follows a sale."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Literal, cast

import httpx

from phaseboard.client.answers import Json, Outcome
from phaseboard.client.connection import Connection, Document, given, path
from phaseboard.client.order_answers import Credit, Order, Product, ProductOutcome, Stock
from phaseboard.contracts.errors import Outage

Amount = Decimal | str | int


class ShopCalls(Connection):
    # The catalog

    def put_product(
        self, sku: str, *, name: str, price: Amount, currency: str, tracked: bool | None = None
    ) -> Product:
        body = given(name=name, price=price, currency=currency, tracked=tracked)
        return cast(Product, self.request("PUT", path("products", sku), body))

    def put_products(
        self, products: Sequence[Document], *, force: bool = False
    ) -> list[ProductOutcome]:
        """Save up to 1,000. `force` takes a stock count that is older than the last movement."""
        body = {"products": products, "force": force}
        return list(self._post(path("products", "batch"), body)["results"])

    def lookup_products(self, skus: Iterable[str]) -> list[Product]:
        """The products that exist among up to 1,000 SKUs."""
        return list(self._post(path("products", "lookup"), {"skus": list(skus)})["products"])

    def stock(self, sku: str) -> Stock:
        return cast(Stock, self.request("GET", path("stock", sku)))

    def adjust_stock(self, sku: str, quantity: int, *, id: str, reason: str) -> Stock:
        """Add a signed quantity to what is on hand, once per `id`."""
        body = {"id": id, "quantity": quantity, "reason": reason}
        return cast(Stock, self._post(path("stock", sku, "adjustments"), body))

    def products(self, *, q: str | None = None, short: bool = False) -> Iterator[Product]:
        """By SKU. `short` keeps those that are sold out or waited for."""
        return self.pages(path("products"), "products", {"q": q, "short": short})

    def receive(self, lines: Sequence[Document], *, id: str) -> list[Product]:
        """Add a delivery of `{sku, quantity}` lines to the stock, once per `id`."""
        return list(self._post(path("receipts"), {"id": id, "lines": lines})["products"])

    def count_stock(
        self, sku: str, on_hand: int, *, counted_at: datetime | None = None, force: bool = False
    ) -> Product:
        """Refused as `stale` if the stock has moved since `counted_at`."""
        body = given(on_hand=on_hand, counted_at=counted_at, force=force)
        return cast(Product, self.request("POST", path("stock", sku, "counts"), body))

    def put_customer(self, id: str, *, blocked: bool) -> None:
        self.request("PUT", path("customers", id), {"blocked": blocked})

    # Orders

    def submit_order(self, order: Document, *, wait: float | None = None) -> Order:
        """`wait` holds the answer up to that many seconds, until it is done, waiting or parked."""
        return cast(Order, self._post(path("orders"), order, wait=wait))

    def submit_orders(self, orders: Sequence[Document]) -> list[Outcome]:
        """Submit up to 1,000, and get an outcome for each, in the same order."""
        return list(self._post(path("orders", "batch"), {"orders": orders})["results"])

    def order(self, id: str, *, wait: float | None = None) -> Order:
        return cast(Order, self.request("GET", path("orders", id), params={"wait": wait}))

    def lookup_orders(self, ids: Iterable[str], *, wait: float | None = None) -> list[Order]:
        """The orders that exist among up to 1,000 ids."""
        body = given(ids=list(ids), wait=wait)
        return list(self._post(path("orders", "lookup"), body)["orders"])

    def orders(self, **filters: str | int | None) -> Iterator[Order]:
        """Newest first, by `phase`, `status`, `customer`, `sku` or `q`, `limit` to a page."""
        return self.pages(path("orders"), "orders", filters)

    def ship(
        self,
        order_id: str,
        *,
        id: str,
        carrier: str | None = None,
        tracking: str | None = None,
        lines: Sequence[Document] | None = None,
    ) -> Json:
        """Record that these `{sku, quantity}` lines, or all that remain, left. Once per `id`."""
        body = given(id=id, carrier=carrier, tracking=tracking, lines=lines)
        return self._post(path("orders", order_id, "shipments"), body)

    def order_detail(self, id: str) -> Json:
        """The order with its lines, address, money, holds, shipments and credits."""
        return self.request("GET", path("orders", id, "detail"))

    def picks(self) -> Iterator[Json]:
        """The orders that have goods to ship, oldest first."""
        return self.pages(path("picks"), "orders")

    def holds(self) -> Iterator[Json]:
        return self.pages(path("holds"), "orders")

    def release(self, order_id: str) -> None:
        self.request("POST", path("orders", order_id, "release"))

    def correct_address(self, order_id: str, address: Document) -> Json:
        return self.request("PUT", path("orders", order_id, "address"), address)

    def mark_paid(self, order_id: str) -> Order:
        return cast(Order, self._post(path("orders", order_id, "paid")))

    def revise(self, order_id: str, lines: Sequence[Document], *, id: str, **changes: Any) -> Order:
        """Replace an order by the new order `id`. `changes` are its payment or its amounts."""
        body = given(id=id, lines=lines, **changes)
        return cast(Order, self._post(path("orders", order_id, "revisions"), body))

    def retry_all(self, reason: str) -> list[str]:
        """Retry the orders that failed or parked with this code, and return their ids."""
        retried, body = [], {"reason": reason}
        while True:
            page = self.request("POST", path("orders", "retry"), body)
            retried += page["retried"]
            if not page["next"]:
                return retried
            body["cursor"] = page["next"]

    def report_orders(
        self, orders: Sequence[Document], *, source: bool = False, changed: Sequence[str] = ()
    ) -> list[Json]:
        """Say that up to 1,000 known orders are now paid, cancelled or shipped at their source."""
        body = {"orders": orders, "source": source, "changed": changed}
        return list(self._post(path("orders", "reports"), body)["results"])

    # After the sale. Each acts once per order and `id`.

    def refund(
        self,
        order_id: str,
        amount: Amount | None = None,
        *,
        id: str,
        lines: Sequence[Document] | None = None,
        reason: str | None = None,
    ) -> Credit:
        """Refund an amount, or what these `{sku, quantity}` lines cost."""
        body = given(id=id, amount=amount, lines=lines, reason=reason)
        return cast(Credit, self._post(path("orders", order_id, "refunds"), body))

    def take_return(
        self,
        order_id: str,
        lines: Sequence[Document] | None = None,
        *,
        id: str,
        restock: bool = False,
        refund: bool = True,
        reason: str | None = None,
    ) -> Credit:
        """Take back these lines, or all that has shipped."""
        body = given(id=id, lines=lines, restock=restock, refund=refund, reason=reason)
        return cast(Credit, self._post(path("orders", order_id, "returns"), body))

    def cancel_rest(self, order_id: str, *, id: str, reason: str | None = None) -> Credit:
        body = given(id=id, reason=reason)
        return cast(Credit, self._post(path("orders", order_id, "cancel-rest"), body))

    def export(
        self,
        kind: Literal["orders", "payments", "stock"],
        *,
        format: str = "csv",
        since: date | None = None,
        until: date | None = None,
    ) -> Iterator[bytes]:
        """The file as it arrives. Both days count."""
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

    def reconcile(self, *, provider_days: int | None = None) -> list[Json]:
        """Each disagreement, as `{ledger, subject, message}`."""
        query = {"provider_days": provider_days}
        return list(self.request("GET", path("reconciliation"), params=query)["findings"])
