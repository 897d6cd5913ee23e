"""The answers of the HTTP API for picking and shipping."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from phaseboard.client.answers import Reason
from phaseboard.client.catalog_answers import Goods, NamedGoods


class ShipTo(TypedDict, total=False):
    """An address, with only the parts that were given."""

    name: str
    company: str
    line1: str
    line2: str
    city: str
    region: str
    postal_code: str
    country: str
    phone: str


class PickLine(NamedGoods):
    """What is left to ship of one line, under the line's own name if it has one."""

    options: dict[str, str]
    # None for a custom line.
    catalog_name: str | None


class Shipment(TypedDict):
    """Goods that have left the warehouse."""

    id: str
    carrier: str | None
    tracking: str | None
    lines: list[Goods]


class DatedShipment(Shipment):
    """A shipment, with when it was recorded."""

    at: str


class ShipmentOutcome(TypedDict):
    """What became of one of a batch of labels.

    "updated": a shipment without tracking gained it. "voided": its shipment lost it. "skipped":
    it is voided and on no shipment, or its order is erased. `replaced_by` names the revision
    that stood in for the order.
    """

    order_id: str
    outcome: Literal["recorded", "updated", "voided", "duplicate", "skipped", "refused"]
    replaced_by: NotRequired[str]
    error: NotRequired[Reason]


class ShipmentOutcomes(TypedDict):
    """One for each of a batch, in its order."""

    results: list[ShipmentOutcome]


class ReleaseOutcome(TypedDict):
    """The holds that were taken off one of a batch of orders, or why none was."""

    id: str
    released: list[Reason]
    error: NotRequired[Reason]


class ReleaseOutcomes(TypedDict):
    """One for each of a batch, in its order."""

    results: list[ReleaseOutcome]


class Pick(TypedDict):
    """An order with the `lines` that are left to ship. It must not ship while it has `holds`."""

    id: str
    dispatch_date: str
    lines: list[PickLine]
    ship_to: ShipTo | None
    shipping_method: str | None
    note: str | None
    reference: str | None
    missing_address: bool
    partly_shipped: bool
    possibly_shipped: bool
    holds: list[Reason]


class Picks(TypedDict):
    """A page of orders to pick, oldest first. `totals` adds up those that are not on hold."""

    orders: list[Pick]
    totals: list[NamedGoods]
    next: str | None


class HeldOrder(TypedDict):
    """An order that waits for a person, and why."""

    id: str
    holds: list[Reason]


class HeldOrders(TypedDict):
    """A page of orders on hold, by id."""

    orders: list[HeldOrder]
    next: str | None


class ReleasedHolds(TypedDict):
    """The holds that were taken off an order."""

    released: list[Reason]
