"""The client's calls for orders, and for what follows a sale."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

from phaseboard.client.answers import Outcome
from phaseboard.client.connection import Amount, Connection, Document, given, path
from phaseboard.client.order_answers import (
    Credit,
    Draft,
    Order,
    OrderDetail,
    Question,
    ReportOutcome,
    RevisionPlan,
)
from phaseboard.client.warehouse_answers import ShipTo
from phaseboard.contracts.errors import Invalid


class OrderCalls(Connection):
    """A part of `Client`."""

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

    def order_detail(self, id: str) -> OrderDetail:
        """The order with its lines, address, money, holds, shipments and credits.

        client.order_detail("1001")["shipments"]
        """
        return cast(OrderDetail, self.request("GET", path("orders", id, "detail")))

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

    def revise(
        self,
        order_id: str,
        lines: Sequence[Document],
        *,
        id: str,
        wait: float | None = None,
        **changes: Any,
    ) -> Order:
        """Replace an order by the new order `id`. `changes` are its payment or its amounts.

        client.revise("1001", [{"sku": "MUG", "quantity": 3}], id="1001-r", shipping="4.00")
        """
        body = given(id=id, lines=lines, **changes)
        return cast(Order, self._post(path("orders", order_id, "revisions"), body, wait=wait))

    def preview_revision(
        self, order_id: str, lines: Sequence[Document], *, id: str, **changes: Any
    ) -> RevisionPlan:
        """What `revise` would come to. It changes nothing, and refuses what that would.

        client.preview_revision("1001", [{"sku": "MUG", "quantity": 3}], id="1001-r")["difference"]
        """
        body, where = given(id=id, lines=lines, **changes), path("orders", order_id, "revisions")
        return cast(RevisionPlan, self._post(f"{where}/preview", body))

    def dismiss_order(self, order_id: str) -> Order:
        """End a failed order as cancelled, so that no retry takes it.

        client.dismiss_order("1003")
        """
        return cast(Order, self._post(path("orders", order_id, "dismiss")))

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
        charges: Sequence[str] | None = None,
        reason: str | None = None,
    ) -> Credit:
        """Refund an amount, or what these `{sku, quantity}` lines and kinds of charge cost.

        client.refund("1001", "5.00", id="late-delivery")
        """
        body = given(id=id, amount=amount, lines=lines, charges=charges, reason=reason)
        return cast(Credit, self._post(path("orders", order_id, "refunds"), body))

    def take_return(
        self,
        order_id: str,
        lines: Sequence[Document] | None = None,
        *,
        id: str,
        restock: bool = False,
        refund: bool = True,
        charges: Sequence[str] | None = None,
        reason: str | None = None,
    ) -> Credit:
        """Take back these lines, or all that has shipped.

        client.take_return("1001", [{"sku": "MUG", "quantity": 1}], id="rma-4", restock=True)
        """
        body = given(
            id=id, lines=lines, restock=restock, refund=refund, charges=charges, reason=reason
        )
        return cast(Credit, self._post(path("orders", order_id, "returns"), body))

    def cancel_rest(self, order_id: str, *, id: str, reason: str | None = None) -> Credit:
        """Cancel and refund what is left of an order that has partly shipped.

        client.cancel_rest("1001", id="rest-1")
        """
        body = given(id=id, reason=reason)
        return cast(Credit, self._post(path("orders", order_id, "cancel-rest"), body))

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
