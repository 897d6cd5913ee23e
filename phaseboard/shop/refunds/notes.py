"""An order's credit notes, and what they leave to refund or return."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import sqlalchemy as sa
from msgspec.structs import replace

from phaseboard import client
from phaseboard.ext.cases import CaseKey, Outbox, timestamp
from phaseboard.ext.sql import load, upsert
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.inventory.units import add_up, as_lines
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.money import format_minor
from phaseboard.shop.orders.register import order_key
from phaseboard.shop.orders.tables import CANCELLING, OrderRow
from phaseboard.shop.payment.tables import PaymentRow
from phaseboard.shop.refunds.tables import CreditNoteRow, CreditState, credit_notes


def note_of(conn: sa.Connection, case_key: str) -> CreditNoteRow:
    [note] = load(conn, CreditNoteRow, credit_notes.c.key, [case_key])
    return note


def notes_of(conn: sa.Connection, order_id: str) -> list[CreditNoteRow]:
    return sorted(notes_by_order(conn, [order_id])[order_id], key=lambda note: note.at_ms)


def notes_by_order(
    conn: sa.Connection, order_ids: Iterable[str]
) -> defaultdict[str, list[CreditNoteRow]]:
    found = defaultdict[str, list[CreditNoteRow]](list)
    for note in load(conn, CreditNoteRow, credit_notes.c.order_id, order_ids):
        found[note.order_id].append(note)
    return found


def set_state(conn: sa.Connection, outbox: Outbox, note: CreditNoteRow, state: CreditState) -> None:
    """The caller must hold the lock of the note's order."""
    upsert(conn, credit_notes, [replace(note, state=state, at_ms=outbox.now_ms)])


def withdraw_note(
    conn: sa.Connection, outbox: Outbox, warehouse: Warehouse, note: CreditNoteRow
) -> None:
    if note.state == "pending":
        set_state(conn, outbox, note, "withdrawn")
        if note.kind == "rest":
            warehouse.lift(warehouse.orders.rows[note.order_id], [CANCELLING])
            outbox.wake(order_key(note.order_id), "payment", {"type": "rest_kept"})


def not_withdrawn(notes: list[CreditNoteRow]) -> list[CreditNoteRow]:
    return [note for note in notes if note.state != "withdrawn"]


def committed_minor(notes: list[CreditNoteRow]) -> int:
    return sum(note.amount_minor for note in notes if note.committed)


def refundable_minor(payment: PaymentRow, notes: list[CreditNoteRow]) -> int:
    """What is left, counting credits under way and refunds made directly at the provider."""
    pending = sum(note.amount_minor for note in notes if note.state == "pending")
    left = payment.taken_minor - max(committed_minor(notes), payment.refunded_minor) - pending
    return 0 if payment.reversed else max(0, left)


def ordered(order: Order) -> Counter[str]:
    return add_up({line.sku: line.quantity} for line in order.lines)


def shipped(order: Order, row: OrderRow) -> Counter[str]:
    """An order that reserved nothing was shipped whole by its source."""
    return ordered(order) if row.wanted == {} else Counter(row.shipped)


def returned(notes: list[CreditNoteRow]) -> Counter[str]:
    return add_up(note.lines for note in notes if note.kind == "return")


def returnable(order: Order, row: OrderRow, notes: list[CreditNoteRow]) -> Counter[str]:
    return shipped(order, row) - returned(notes)


def credit_answer(note: CreditNoteRow, currency: str) -> client.Credit:
    case = CaseKey.parse(note.key)
    return {
        "id": note.id,
        "order_id": note.order_id,
        "kind": note.kind,
        "state": note.state,
        "workflow": case.workflow,
        "case_id": case.id,
        "at": timestamp(note.at_ms),
        "amount": format_minor(note.amount_minor, currency),
        "currency": currency,
        "lines": as_lines(note.lines),
        "restock": note.request.get("restock"),
    }
