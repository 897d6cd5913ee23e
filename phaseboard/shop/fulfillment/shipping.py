"""The warehouse's notice that an order, or part of one, has left."""

from collections import defaultdict
from collections.abc import Collection
from itertools import count
from typing import Self

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field, model_validator

from phaseboard import Case, Conflict, Undo
from phaseboard.client import Shipment
from phaseboard.ext.cases import Outbox
from phaseboard.ext.sql import load
from phaseboard.shop.fulfillment.tables import ShipmentRow, shipments
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.inventory.units import Parcels, Units, as_lines, units_in
from phaseboard.shop.orders.model import Id, Order, Text
from phaseboard.shop.orders.tables import POSSIBLY_SHIPPED, OrderRow


class Notice(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: Id | None = Field(None, description="Without it, the tracking tells a repeat.")
    carrier: Text | None = None
    tracking: Text | None = None
    lines: Parcels | None = None

    @model_validator(mode="after")
    def _is_named(self) -> Self:
        if not (self.id or self.tracking):
            raise ValueError("a shipment needs an id or a tracking number")
        return self


class Sent:
    """An order's shipments, oldest first, found by id or by any tracking number they have had."""

    def __init__(self) -> None:
        self.by_id: dict[str, ShipmentRow] = {}
        self._ids: dict[str, str] = {}

    def put(self, row: ShipmentRow) -> None:
        self.by_id[row.id] = row
        for number in row.former_tracking or ():
            self._ids.setdefault(plain_tracking(number), row.id)
        if row.tracking:
            self._ids[plain_tracking(row.tracking)] = row.id

    def by_tracking(self, tracking: str) -> ShipmentRow | None:
        return self.by_id.get(self._ids.get(plain_tracking(tracking), ""))

    def new_id(self) -> str:
        """Never the tracking number, since an erasure keeps ids."""
        ids = (f"label-{number}" for number in count(len(self.by_id) + 1))
        return next(each for each in ids if each not in self.by_id)


def plain_tracking(tracking: str) -> str:
    """One spelling for a number as a label prints it, a person types it and Excel saves it."""
    return tracking.replace(" ", "").upper().lstrip("0")


def sent_by_order(conn: sa.Connection, order_ids: Collection[str]) -> dict[str, Sent]:
    sent = defaultdict[str, Sent](Sent)
    rows = load(conn, ShipmentRow, shipments.c.order_id, order_ids)
    # The length puts label-10 after label-9.
    for row in sorted(rows, key=lambda row: (row.at_ms, len(row.id), row.id)):
        sent[row.order_id].put(row)
    return sent


def shipments_of(conn: sa.Connection, order_id: str) -> list[ShipmentRow]:
    return list(sent_by_order(conn, [order_id])[order_id].by_id.values())


def record_notice(
    conn: sa.Connection, outbox: Outbox, case: Case[Order], notice: Notice, actor: str
) -> Shipment:
    warehouse = Warehouse(conn, outbox, [case.id])
    sent = sent_by_order(conn, [case.id])[case.id]
    earlier = sent.by_id.get(notice.id) if notice.id else sent.by_tracking(notice.tracking or "")
    if earlier:
        require_same_lines(case, earlier, units_in(notice.lines))
        return shipment_answer(earlier)
    order = shippable(warehouse, case)
    lines, name = units_in(notice.lines) or None, notice.id or sent.new_id()
    shipped = warehouse.ship(order, name, lines, notice.carrier, notice.tracking)
    warehouse.save()
    announce(outbox, case, shipped, actor)
    return shipment_answer(shipped)


def shippable(warehouse: Warehouse, case: Case[Order]) -> OrderRow:
    """The order's row, or a Conflict that says why nothing more of it may leave."""
    try:
        order = warehouse.open_order(case.id, case.run)
    except Undo as undone:
        raise Conflict(undone.code, f"{undone.message} It must not ship.") from None
    if order.all_shipped():
        raise Conflict("beyond_order", f"All of order {case.id} has already shipped.")
    if case.current_phase != "fulfillment":
        message = f"Order {case.id} is in '{case.current_phase}', so it must not ship."
        raise Conflict("not_ready", message)
    for name, hold in (order.holds or {}).items():
        if name != POSSIBLY_SHIPPED:
            raise Conflict("on_hold", f"Order {case.id} must not ship. {hold['message']}")
    return order


def same_lines(case: Case[Order], shipment: ShipmentRow, lines: Units) -> bool:
    """Lines that need no shipping go with the last parcel, whether or not it names them."""
    skus = shipment.lines.keys() | lines.keys()
    differ = {sku for sku in skus if shipment.lines.get(sku) != lines.get(sku)}
    return not differ or differ <= {line.sku for line in case.input.lines if not line.ships}


def require_same_lines(case: Case[Order], earlier: ShipmentRow, lines: Units) -> None:
    if lines and not same_lines(case, earlier, lines):
        raise Conflict("id_taken", f"The shipment {earlier.id!r} had other lines.")


def announce(outbox: Outbox, case: Case[Order], shipment: ShipmentRow, actor: str) -> None:
    outbox.wake(case.key, actor, {"type": "shipment", **shipment_answer(shipment)})


def shipment_answer(row: ShipmentRow) -> Shipment:
    lines = as_lines(row.lines)
    return {"id": row.id, "carrier": row.carrier, "tracking": row.tracking, "lines": lines}
