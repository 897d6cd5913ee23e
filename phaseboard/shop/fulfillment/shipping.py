"""The warehouse's notice that an order, or part of one, has left."""

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict

from phaseboard import Case, Conflict, Undo
from phaseboard.client import Shipment
from phaseboard.ext.cases import Outbox
from phaseboard.ext.sql import select
from phaseboard.shop.fulfillment.tables import ShipmentRow, shipments
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.inventory.units import Parcels, as_lines, units_in
from phaseboard.shop.orders.model import Id, Text
from phaseboard.shop.orders.tables import POSSIBLY_SHIPPED


class Notice(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: Id
    carrier: Text | None = None
    tracking: Text | None = None
    lines: Parcels | None = None


def shipments_of(conn: sa.Connection, order_id: str) -> list[ShipmentRow]:
    query = sa.select(shipments).filter_by(order_id=order_id).order_by(shipments.c.at_ms)
    return select(conn, ShipmentRow, query)


def record_notice(
    conn: sa.Connection, outbox: Outbox, case: Case, notice: Notice, actor: str
) -> Shipment:
    warehouse = Warehouse(conn, outbox, [case.id])
    lines = units_in(notice.lines)
    for earlier in shipments_of(conn, case.id):
        if earlier.id == notice.id:
            if lines and lines != earlier.lines:
                raise Conflict("id_taken", f"The shipment {notice.id!r} had other lines.")
            return shipment_answer(earlier)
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
    shipped = warehouse.ship(order, notice.id, lines or None, notice.carrier, notice.tracking)
    warehouse.save()
    shown = shipment_answer(shipped)
    outbox.wake(case.key, actor, {"type": "shipment", **shown})
    return shown


def shipment_answer(row: ShipmentRow) -> Shipment:
    lines = as_lines(row.lines)
    return {"id": row.id, "carrier": row.carrier, "tracking": row.tracking, "lines": lines}
