"""What is checked before an order is accepted, and before it is cancelled."""

import sqlalchemy as sa

from phaseboard import Case, Conflict, Invalid
from phaseboard.ext.cases import Outbox
from phaseboard.shop.books.account import account_of
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.register import order_key
from phaseboard.shop.orders.tables import OrderRow
from phaseboard.shop.orders.workflow import GIVEN_UP
from phaseboard.shop.refunds.notes import difference_id, notes_of, withdraw_note
from phaseboard.shop.refunds.tables import CreditNoteRow
from phaseboard.shop.settings import ShopSettings

ACTOR = "payment"


def admit_order(settings: ShopSettings, case_id: str, order: Order) -> None:
    if case_id != order.id:
        raise Invalid("invalid_id", "An order's case must have the order's own id.")
    if order.replaces or order.difference is not None:
        message = "To replace an order, post to its /revisions, which also gives that up."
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
    conn: sa.Connection, outbox: Outbox, warehouse: Warehouse, order: OrderRow, actor: str = ACTOR
) -> None:
    """With the other order of a revision that is under way, since the two are one purchase."""
    partner = warehouse.partner_of(order)
    _cancel(conn, outbox, warehouse, order)
    if partner:
        _cancel(conn, outbox, warehouse, partner)
        outbox.cancel(order_key(partner.id), actor, GIVEN_UP)


def call_off_revision(
    conn: sa.Connection, outbox: Outbox, warehouse: Warehouse, old: OrderRow, actor: str
) -> None:
    """Let a sale that is held for its revision stand as it is."""
    for note in notes_of(conn, old.id):
        if note.id == difference_id(str(old.replaced_by)):
            if note.committed:
                message = f"The difference has gone back, so order {old.replaced_by} replaces it."
                raise Conflict("already_paying", message)
            _withdraw(conn, outbox, warehouse, note)
    new = warehouse.partner_of(old)
    if new:
        warehouse.reinstate(old, new)
        _cancel(conn, outbox, warehouse, new)
        outbox.cancel(order_key(new.id), actor, GIVEN_UP)


def _cancel(conn: sa.Connection, outbox: Outbox, warehouse: Warehouse, order: OrderRow) -> None:
    """A cancel gives all back, so refunds that are yet to be paid are called off."""
    warehouse.cancel(order.id, order.run)
    if not (account := account_of(conn, order.id, order.run)):
        return
    for note in account.under_way:
        _withdraw(conn, outbox, warehouse, note)
    account.cancel(conn, outbox.now_ms)


def _withdraw(
    conn: sa.Connection, outbox: Outbox, warehouse: Warehouse, note: CreditNoteRow
) -> None:
    if note.state == "pending":
        withdraw_note(conn, outbox, warehouse, note)
        outbox.cancel(note.key, ACTOR, ["receiving", "withdrawing"])
