"""What is checked before an order is accepted, and before it is cancelled."""

import sqlalchemy as sa

from phaseboard import Case, Invalid
from phaseboard.ext.cases import Outbox
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.tables import OrderRow
from phaseboard.shop.orders.workflow import GIVEN_UP
from phaseboard.shop.refunds.notes import notes_of, withdraw_note
from phaseboard.shop.settings import ShopSettings


def admit_order(settings: ShopSettings, case_id: str, order: Order) -> None:
    if case_id != order.id:
        raise Invalid("invalid_id", "An order's case must have the order's own id.")
    if order.replaces:
        message = "To replace an order, post to its /revisions, which also cancels it."
        raise Invalid("use_revisions", message)
    if order.payment.method == "card" and not settings.payments:
        message = "No payment provider is set, so cards cannot be charged."
        raise Invalid("no_provider", f"{message} Set PHASEBOARD_PAYMENTS.")


def cancel_unless_shipped(conn: sa.Connection, outbox: Outbox, case: Case) -> list[str]:
    warehouse = Warehouse(conn, outbox, [case.id])
    mark_cancelled(conn, outbox, warehouse, warehouse.order(case.id, case.run))
    warehouse.save()
    return list(GIVEN_UP)  # one that is being given up already goes on, and ends as cancelled


def mark_cancelled(
    conn: sa.Connection, outbox: Outbox, warehouse: Warehouse, order: OrderRow
) -> None:
    """A cancel gives all back, so refunds that are yet to be paid are called off."""
    warehouse.cancel(order.id, order.run)
    for note in notes_of(conn, order.id):
        if note.state == "pending":
            withdraw_note(conn, outbox, warehouse, note)
            outbox.cancel(note.key, "payment")
