"""The client's calls for picking and shipping."""

from collections.abc import Iterator, Sequence
from typing import cast

from phaseboard.client.connection import Connection, Document, given, path
from phaseboard.client.warehouse_answers import (
    HeldOrder,
    Pick,
    ReleasedHolds,
    ReleaseOutcome,
    Shipment,
    ShipmentOutcome,
)


class WarehouseCalls(Connection):
    """A part of `Client`."""

    def picks(self) -> Iterator[Pick]:
        """The orders that have goods to ship, oldest first.

        ready = [pick for pick in client.picks() if not pick["holds"]]
        """
        return self.pages(path("picks"), "orders")

    def ship(
        self,
        order_id: str,
        *,
        id: str | None = None,
        carrier: str | None = None,
        tracking: str | None = None,
        lines: Sequence[Document] | None = None,
    ) -> Shipment:
        """Record that these `{sku, quantity}` lines, or all that remain, left.

        It is recorded once per `id` or, without one, once per tracking number.

        client.ship("1001", id="parcel-1", carrier="DHL", tracking="JD0146")
        """
        body = given(id=id, carrier=carrier, tracking=tracking, lines=lines)
        return cast(Shipment, self._post(path("orders", order_id, "shipments"), body))

    def ship_orders(
        self, labels: Sequence[Document], *, dry_run: bool = False
    ) -> list[ShipmentOutcome]:
        """Record up to 1,000 labels, each `{order_id, tracking, carrier?, lines?, voided?}`.

        [result] = client.ship_orders([{"order_id": "1001", "tracking": "JD0146"}])
        """
        body = {"shipments": labels, "dry_run": dry_run}
        return list(self._post(path("shipments", "batch"), body)["results"])

    def correct_tracking(
        self,
        order_id: str,
        *,
        tracking: str | None = None,
        carrier: str | None = None,
        shipment: str | None = None,
    ) -> Shipment:
        """What is left out stays, and "" takes it off. `shipment` is an id or a tracking number.

        client.correct_tracking("1001", tracking="JD0164", shipment="JD0146")
        """
        body = given(shipment=shipment, carrier=carrier, tracking=tracking)
        return cast(Shipment, self._post(path("orders", order_id, "tracking"), body))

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

    def release_orders(
        self, ids: Sequence[str] | None = None, *, code: str | None = None
    ) -> list[ReleaseOutcome]:
        """Release up to 1,000 orders, or all that have a hold with this `code`, and only that hold.

        refused = [r for r in client.release_orders(code="possibly_shipped") if "error" in r]
        """
        body = given(ids=ids, code=code)
        return list(self.request("POST", path("holds", "release"), body)["results"])
