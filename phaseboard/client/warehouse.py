"""The client's calls for picking and shipping."""

from collections.abc import Iterator, Sequence
from typing import cast

from phaseboard.client.connection import Connection, Document, given, path
from phaseboard.client.warehouse_answers import HeldOrder, Pick, ReleasedHolds, Shipment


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
