"""Correcting a shipment's carrier and tracking, whether or not its order has ended."""

import sqlalchemy as sa
from msgspec.structs import replace
from pydantic import BaseModel, ConfigDict, Field

from phaseboard import Case, Conflict, Invalid, NotFound
from phaseboard.client import Shipment
from phaseboard.ext.cases import Outbox
from phaseboard.ext.sql import existing, load, upsert
from phaseboard.shop.fulfillment.shipping import Sent, sent_by_order, shipment_answer
from phaseboard.shop.fulfillment.tables import ShipmentRow, erased_orders, shipments
from phaseboard.shop.orders.model import Order, Text
from phaseboard.shop.orders.tables import OrderRow, orders


class Correction(BaseModel):
    """What is left out stays as it is, and "" takes it off."""

    model_config = ConfigDict(extra="forbid")

    shipment: Text | None = Field(None, description="Its id or tracking, if there are several.")
    carrier: Text | None = None
    tracking: Text | None = None


def correct_shipment(
    conn: sa.Connection, outbox: Outbox, case: Case[Order], correction: Correction, actor: str
) -> Shipment:
    if correction.carrier is None and correction.tracking is None:
        raise Invalid("nothing_to_correct", "Give a tracking number, a carrier or both.")
    load(conn, OrderRow, orders.c.id, [case.id], lock=True)
    if existing(conn, erased_orders.c.id, [case.id]):
        raise Conflict("erased", f"Order {case.id} has been erased, so it keeps no tracking.")
    old = _chosen(case.id, sent_by_order(conn, [case.id])[case.id], correction.shipment)
    new = corrected(old, correction.carrier, correction.tracking)
    if new != old:
        upsert(conn, shipments, [new])
        announce_correction(outbox, case, new, actor)
    return shipment_answer(new)


def corrected(row: ShipmentRow, carrier: str | None, tracking: str | None) -> ShipmentRow:
    """None leaves a field as it is, and "" empties it."""
    if carrier is not None and carrier != (row.carrier or ""):
        row = replace(row, carrier=carrier or None)
    if tracking is not None and tracking != (row.tracking or ""):
        former = sorted(filter(None, {*(row.former_tracking or ()), row.tracking}))
        row = replace(row, tracking=tracking or None, former_tracking=former or None)
    return row


def announce_correction(outbox: Outbox, case: Case[Order], row: ShipmentRow, actor: str) -> None:
    # Not as "id", which an erasure keeps: a caller may have named the shipment by its tracking.
    event = {"shipment_id": row.id, "carrier": row.carrier, "tracking": row.tracking}
    outbox.note(case.key, actor, {"type": "tracking_corrected", **event})


def _chosen(order_id: str, sent: Sent, name: str | None) -> ShipmentRow:
    rows = list(sent.by_id.values())
    if not rows:
        raise Conflict("not_shipped", f"Order {order_id} has no shipment to correct.")
    if name and (found := sent.by_id.get(name) or sent.by_tracking(name)):
        return found
    if not name and len(rows) == 1:
        return rows[0]
    known = ", ".join(f"{row.id} ({row.tracking or 'no tracking'})" for row in rows[:10])
    if name:
        message = f"Order {order_id} has no shipment {name!r}. It has {known}."
        raise NotFound("unknown_shipment", message)
    message = f"Order {order_id} has several shipments. Name one by its id or tracking: {known}."
    raise Invalid("several_shipments", message)
