"""The warehouse's notice that an order, or part of one, has left."""

from collections.abc import Sequence
from typing import Annotated

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field

from phaseboard.blackboard.outbox import Outbox
from phaseboard.contracts.errors import Conflict
from phaseboard.contracts.interrupts import Undo
from phaseboard.engine.engine import Engine
from phaseboard.phases.case import Case
from phaseboard.shop.inventory.ledger import POSSIBLY_SHIPPED, Units, Warehouse, all_gone
from phaseboard.shop.orders.model import MAX_LINES, Id, Quantity, Sku, Text
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.tables import shipments
from phaseboard.storage.rows import Row


class Parcel(BaseModel):
    model_config = ConfigDict(extra="forbid")

    sku: Sku
    quantity: Quantity


Parcels = Annotated[list[Parcel], Field(min_length=1, max_length=MAX_LINES)]


class Notice(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: Id
    carrier: Text | None = None
    tracking: Text | None = None
    lines: Parcels | None = None


def units_in(parcels: Sequence[Parcel] | None) -> Units:
    units: Units = {}
    for parcel in parcels or ():
        units[parcel.sku] = units.get(parcel.sku, 0) + parcel.quantity
    return units


def as_lines(units: Units) -> list[Row]:
    return [{"sku": sku, "quantity": quantity} for sku, quantity in units.items()]


async def record_shipment(engine: Engine, order_id: str, notice: Notice, actor: str) -> Row:
    """Once per notice's id."""
    case = await engine.case(ORDER.name, order_id)
    return await engine.board.write(_record, case, notice, actor)


def shipments_of(conn: sa.Connection, order_id: str) -> list[Row]:
    query = sa.select(shipments).where(shipments.c.order_id == order_id)
    return [dict(row) for row in conn.execute(query.order_by(shipments.c.at_ms)).mappings()]


def _record(conn: sa.Connection, outbox: Outbox, case: Case, notice: Notice, actor: str) -> Row:
    warehouse = Warehouse(conn, outbox, [case.id])
    lines = units_in(notice.lines)
    for earlier in shipments_of(conn, case.id):
        if earlier["id"] == notice.id:
            if lines and lines != earlier["lines"]:
                raise Conflict("id_taken", f"The shipment {notice.id!r} had other lines.")
            return view(earlier)
    try:
        order = warehouse.open_order(case.id, case.run)
    except Undo as undone:
        raise Conflict(undone.code, f"{undone.message} It must not ship.") from None
    if all_gone(order):
        raise Conflict("beyond_order", f"All of order {case.id} has already shipped.")
    if case.current_phase != "fulfillment":
        message = f"Order {case.id} is in '{case.current_phase}', so it must not ship."
        raise Conflict("not_ready", message)
    for name, hold in (order["holds"] or {}).items():
        if name != POSSIBLY_SHIPPED:
            raise Conflict("on_hold", f"Order {case.id} must not ship. {hold['message']}")
    shipped = warehouse.ship(order, notice.id, lines or None, notice.carrier, notice.tracking)
    warehouse.save()
    shown = view(notice.model_dump() | {"lines": shipped})
    outbox.wake(case.key, actor, {"type": "shipment"} | shown)
    return shown


def view(shipment: Row) -> Row:
    lines = as_lines(shipment["lines"])
    return {name: shipment[name] for name in ("id", "carrier", "tracking")} | {"lines": lines}
