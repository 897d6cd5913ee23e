"""The client's calls for the shop: its catalog, its orders, and what follows a sale."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Literal, cast

import httpx

from phaseboard.client.answers import Outcome
from phaseboard.client.connection import Connection, Document, given, path
from phaseboard.client.order_answers import (
    Credit,
    CustomerStanding,
    Draft,
    Finding,
    HeldOrder,
    Order,
    OrderDetail,
    Pick,
    Product,
    ProductOutcome,
    Question,
    ReleasedHolds,
    ReportOutcome,
    Shipment,
    ShipTo,
    Stock,
)
from phaseboard.contracts.errors import Invalid, Outage

Amount = Decimal | str | int


class ShopCalls(Connection):
    """The part of `Client` that serves the shop."""

    # The catalog

    def put_product(
        self, sku: str, *, name: str, price: Amount, currency: str, tracked: bool | None = None
    ) -> Product:
        """Add a product, or change its description. One that is not `tracked` never runs out.

        client.put_product("MUG", name="Mug", price="12.50", currency="USD")
        """
        body = given(name=name, price=price, currency=currency, tracked=tracked)
        return cast(Product, self.request("PUT", path("products", sku), body))

    def put_products(
        self, products: Sequence[Document], *, force: bool = False
    ) -> list[ProductOutcome]:
        """Save up to 1,000. `force` takes a stock count that is older than the last movement.

        mug = {"sku": "MUG", "name": "Mug", "price": "12.50", "currency": "USD", "on_hand": 40}
        [saved] = client.put_products([mug])
        """
        body = {"products": products, "force": force}
        return list(self._post(path("products", "batch"), body)["results"])

    def lookup_products(self, skus: Iterable[str]) -> list[Product]:
        """The products that exist among up to 1,000 SKUs.

        known = {product["sku"] for product in client.lookup_products(["MUG", "TEA"])}
        """
        return list(self._post(path("products", "lookup"), {"skus": list(skus)})["products"])

    def stock(self, sku: str) -> Stock:
        """A product's units on hand, reserved and available.

        client.stock("MUG")["available"]
        """
        return cast(Stock, self.request("GET", path("stock", sku)))

    def adjust_stock(self, sku: str, quantity: int, *, id: str, reason: str) -> Stock:
        """Add a signed quantity to what is on hand, once per `id`.

        client.adjust_stock("MUG", -2, id="damage-17", reason="Dropped")
        """
        body = {"id": id, "quantity": quantity, "reason": reason}
        return cast(Stock, self._post(path("stock", sku, "adjustments"), body))

    def products(self, *, q: str | None = None, short: bool = False) -> Iterator[Product]:
        """The catalog by SKU. `q` is part of a SKU or a name.

        `short` keeps the products that are sold out or waited for:

            to_buy = [product["sku"] for product in client.products(short=True)]
        """
        return self.pages(path("products"), "products", {"q": q, "short": short})

    def receive(self, lines: Sequence[Document], *, id: str) -> list[Product]:
        """Add a delivery of `{sku, quantity}` lines to the stock, once per `id`.

        client.receive([{"sku": "MUG", "quantity": 40}], id="delivery-88")
        """
        return list(self._post(path("receipts"), {"id": id, "lines": lines})["products"])

    def count_stock(
        self, sku: str, on_hand: int, *, counted_at: datetime | None = None, force: bool = False
    ) -> Product:
        """Set what is on hand. Refused as `stale` if the stock has moved since `counted_at`.

        client.count_stock("MUG", 38)
        """
        body = given(on_hand=on_hand, counted_at=counted_at, force=force)
        return cast(Product, self.request("POST", path("stock", sku, "counts"), body))

    def put_customer(self, id: str, *, blocked: bool) -> CustomerStanding:
        """Block a customer's orders, or allow them again. `id` may be an email address.

        client.put_customer("c7", blocked=True)
        """
        body = {"blocked": blocked}
        return cast(CustomerStanding, self.request("PUT", path("customers", id), body))

    # Orders

    def submit_order(self, order: Document, *, wait: float | None = None) -> Order:
        """Submit an order. Sending the same one again is harmless.

        `wait` holds the answer up to that many seconds, until it is done, waiting or parked:

            lines, payment = [{"sku": "MUG", "quantity": 2}], {"method": "invoice"}
            order = {"id": "1001", "currency": "USD", "lines": lines, "payment": payment}
            client.submit_order(order, wait=5)["current_phase"]
        """
        return cast(Order, self._post(path("orders"), order, wait=wait))

    def submit_orders(self, orders: Sequence[Document]) -> list[Outcome]:
        """Submit up to 1,000, and get an outcome for each, in the same order.

        refused = [each for each in client.submit_orders(orders) if "error" in each]
        """
        return list(self._post(path("orders", "batch"), {"orders": orders})["results"])

    def order(self, id: str, *, wait: float | None = None) -> Order:
        """Where an order stands. With `wait`, once it is done, waiting or parked.

        client.order("1001", wait=5)["current_phase"]
        """
        return cast(Order, self.request("GET", path("orders", id), params={"wait": wait}))

    def lookup_orders(self, ids: Iterable[str], *, wait: float | None = None) -> list[Order]:
        """The orders that exist among up to 1,000 ids.

        totals = {order["id"]: order["total"] for order in client.lookup_orders(["1001", "1002"])}
        """
        ids = list(ids)
        try:
            return list(self._post(path("orders", "lookup"), given(ids=ids, wait=wait))["orders"])
        except Invalid as error:
            if error.code != "too_large" or len(ids) < 2:
                raise
        half = len(ids) // 2
        return self.lookup_orders(ids[:half], wait=wait) + self.lookup_orders(ids[half:], wait=wait)

    def orders(self, **filters: str | int | None) -> Iterator[Order]:
        """Newest first, by `phase`, `status`, `customer`, `sku` or `q`, `limit` to a page.

        parked = [order["id"] for order in client.orders(status="parked")]
        """
        return self.pages(path("orders"), "orders", filters)

    def ship(
        self,
        order_id: str,
        *,
        id: str,
        carrier: str | None = None,
        tracking: str | None = None,
        lines: Sequence[Document] | None = None,
    ) -> Shipment:
        """Record that these `{sku, quantity}` lines, or all that remain, left. Once per `id`.

        client.ship("1001", id="parcel-1", carrier="DHL", tracking="JD0146")
        """
        body = given(id=id, carrier=carrier, tracking=tracking, lines=lines)
        return cast(Shipment, self._post(path("orders", order_id, "shipments"), body))

    def order_detail(self, id: str) -> OrderDetail:
        """The order with its lines, address, money, holds, shipments and credits.

        client.order_detail("1001")["shipments"]
        """
        return cast(OrderDetail, self.request("GET", path("orders", id, "detail")))

    def picks(self) -> Iterator[Pick]:
        """The orders that have goods to ship, oldest first.

        ready = [pick for pick in client.picks() if not pick["holds"]]
        """
        return self.pages(path("picks"), "orders")

    def holds(self) -> Iterator[HeldOrder]:
        """The orders that must not ship until a person has looked, by id.

        why = {order["id"]: order["holds"] for order in client.holds()}
        """
        return self.pages(path("holds"), "orders")

    def release(self, order_id: str) -> ReleasedHolds:
        """Take an order's holds off, so that it ships as it stands.

        client.release("1001")
        """
        return cast(ReleasedHolds, self.request("POST", path("orders", order_id, "release")))

    def correct_address(self, order_id: str, address: Document) -> ShipTo:
        """Replace the whole address, for whatever has yet to ship.

        client.correct_address("1001", {"name": "Ada", "line1": "1 Mill Lane", "city": "Leeds"})
        """
        return cast(ShipTo, self.request("PUT", path("orders", order_id, "address"), address))

    def mark_paid(self, order_id: str) -> Order:
        """Say that a prepaid order's money has come, so that it goes on.

        client.mark_paid("1001")
        """
        return cast(Order, self._post(path("orders", order_id, "paid")))

    def revise(self, order_id: str, lines: Sequence[Document], *, id: str, **changes: Any) -> Order:
        """Replace an order by the new order `id`. `changes` are its payment or its amounts.

        client.revise("1001", [{"sku": "MUG", "quantity": 3}], id="1001-r", shipping="4.00")
        """
        body = given(id=id, lines=lines, **changes)
        return cast(Order, self._post(path("orders", order_id, "revisions"), body))

    def retry_all(self, reason: str) -> list[str]:
        """Retry the orders that failed or parked with this code, and return their ids.

        client.retry_all("out_of_stock")
        """
        retried, body = [], {"reason": reason}
        while True:
            page = self.request("POST", path("orders", "retry"), body)
            retried += page["retried"]
            if not page["next"]:
                return retried
            body["cursor"] = page["next"]

    def report_orders(
        self, orders: Sequence[Document], *, source: bool = False, changed: Sequence[str] = ()
    ) -> list[ReportOutcome]:
        """Say that up to 1,000 known orders are paid, cancelled or shipped at their source.

        With `source`, they come from the shop that their ids name, and any other change holds an
        order for a person. So does naming it in `changed`.

            client.report_orders([order | {"source_status": "shipped"}])
        """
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
        """Refund an amount, or what these `{sku, quantity}` lines cost.

        client.refund("1001", "5.00", id="late-delivery")
        """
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
        """Take back these lines, or all that has shipped.

        client.take_return("1001", [{"sku": "MUG", "quantity": 1}], id="rma-4", restock=True)
        """
        body = given(id=id, lines=lines, restock=restock, refund=refund, reason=reason)
        return cast(Credit, self._post(path("orders", order_id, "returns"), body))

    def cancel_rest(self, order_id: str, *, id: str, reason: str | None = None) -> Credit:
        """Cancel and refund what is left of an order that has partly shipped.

        client.cancel_rest("1001", id="rest-1")
        """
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

    # Uses of a model, which the server must have been given.

    def submit_draft(self, draft: Document, *, wait: float | None = None) -> Draft:
        """Have an order read from a customer's `text`, or from a whole `email`.

        draft = {"id": "7", "text": "Two mugs, please", "payment": {"method": "invoice"}}
        client.submit_draft(draft, wait=60)["lines"]
        """
        return cast(Draft, self._post(path("drafts"), draft, wait=wait))

    def ask_question(self, question: Document, *, wait: float | None = None) -> Question:
        """Have a customer's question answered from an order's record. It waits 30 s by default.

        client.ask_question({"order_id": "1001", "text": "Has it shipped?"})["answer"]
        """
        return cast(
            Question, self.request("POST", path("questions"), question, params={"wait": wait})
        )
