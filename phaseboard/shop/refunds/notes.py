"""An order's credit notes, and the goods that they leave to return."""

from collections import Counter

import sqlalchemy as sa
from msgspec.structs import replace

from phaseboard import client
from phaseboard.ext.cases import CaseKey, Outbox, timestamp
from phaseboard.ext.sql import load, upsert
from phaseboard.shop.books.account import Account
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.inventory.units import Units, add_up, as_lines
from phaseboard.shop.orders.money import format_minor
from phaseboard.shop.orders.parts import decode_parts, negated, tax_of
from phaseboard.shop.orders.register import order_key
from phaseboard.shop.orders.tables import CANCELLING, OrderRow
from phaseboard.shop.refunds.tables import CreditNoteRow, CreditState, credit_notes


def note_of(conn: sa.Connection, case_key: str) -> CreditNoteRow:
    [note] = load(conn, CreditNoteRow, credit_notes.c.key, [case_key])
    return note


def notes_of(conn: sa.Connection, order_id: str) -> list[CreditNoteRow]:
    found = load(conn, CreditNoteRow, credit_notes.c.order_id, [order_id])
    return sorted(found, key=lambda note: note.at_ms)


def difference_id(revision_id: str) -> str:
    """That of the credit which gives back what a revision costs less."""
    return f"revision-{revision_id}"


def set_state(conn: sa.Connection, outbox: Outbox, note: CreditNoteRow, state: CreditState) -> None:
    """The caller must hold the lock of the note's order."""
    upsert(conn, credit_notes, [replace(note, state=state, at_ms=outbox.now_ms)])
    if note.kind == "revision" and state in ("paid", "withdrawn"):
        outbox.wake(order_key(note.request["by"]), "payment", {"type": f"credit_{state}"})


def book_note(conn: sa.Connection, outbox: Outbox, account: Account, note: CreditNoteRow) -> None:
    """It is paid."""
    set_state(conn, outbox, note, "paid")
    parts, gift, moved = negated(decode_parts(note.parts)), -note.gift_minor, list(note.payouts)
    account.add(conn, outbox.now_ms, note.kind, parts, id=note.id, gift_minor=gift, through=moved)


def withdraw_note(
    conn: sa.Connection, outbox: Outbox, warehouse: Warehouse, note: CreditNoteRow
) -> None:
    if note.state == "pending":
        set_state(conn, outbox, note, "withdrawn")
        if note.kind == "rest":
            warehouse.lift(warehouse.orders.rows[note.order_id], [CANCELLING])
            outbox.wake(order_key(note.order_id), "payment", {"type": "rest_kept"})


def shipped(ordered: Units, row: OrderRow) -> Counter[str]:
    """An order that reserved nothing was shipped whole by its source."""
    return Counter(ordered if row.wanted == {} else row.shipped)


def returned(notes: list[CreditNoteRow]) -> Counter[str]:
    return add_up(note.lines for note in notes if note.kind == "return")


def returnable(ordered: Units, row: OrderRow, notes: list[CreditNoteRow]) -> Counter[str]:
    return shipped(ordered, row) - returned(notes)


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
        "tax": format_minor(tax_of(decode_parts(note.parts)), currency),
        "gift_card": format_minor(note.gift_minor, currency),
        "currency": currency,
        "lines": as_lines(note.lines),
        "restock": note.request.get("restock"),
    }
