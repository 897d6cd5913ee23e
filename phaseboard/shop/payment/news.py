"""Books what has happened to a payment at the provider: refunds made there, and disputes."""

import sqlalchemy as sa
from msgspec.structs import replace

from phaseboard.ext.cases import Outbox
from phaseboard.ext.sql import LockedRows, load
from phaseboard.ext.values import from_minor
from phaseboard.shop.books.account import Account, account_of
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.orders.money import format_minor
from phaseboard.shop.orders.parts import (
    Part,
    combined,
    decode_parts,
    negated,
    take_amount,
    total_of,
)
from phaseboard.shop.orders.register import order_key
from phaseboard.shop.payment.providers.provider import Intent
from phaseboard.shop.payment.tables import PaymentRow, payments
from phaseboard.shop.refunds.credits import add_note, open_credit
from phaseboard.shop.refunds.notes import book_note
from phaseboard.shop.refunds.requests import Refund

ACTOR = "provider"
DISPUTED = "disputed"


def lock_payment(
    conn: sa.Connection, outbox: Outbox, payment_id: str
) -> tuple[Warehouse, LockedRows[PaymentRow]]:
    """And first the order that has its money, which a revision may change meanwhile."""
    while True:
        [seen] = load(conn, PaymentRow, payments.c.id, [payment_id])
        warehouse = Warehouse(conn, outbox, [seen.holder])
        locked = LockedRows(conn, PaymentRow, payments.c.id, [payment_id])
        if locked.rows[payment_id].holder == seen.holder:
            return warehouse, locked


def follow_refunds(
    conn: sa.Connection, outbox: Outbox, payment_id: str, intent: Intent, name: str
) -> bool:
    """Make a paid credit of what has gone back beyond our own. True if the amount has changed."""
    _, locked = lock_payment(conn, outbox, payment_id)
    before = locked.rows[payment_id]
    locked.put(row := replace(before, refunded_minor=intent.refunded_minor))
    locked.save()
    account, is_news = account_of(conn, row.holder, row.holder_run), False
    if account and account.payment.reversed:
        if not account.under_way:
            account.reverse(conn, outbox.now_ms)
    elif account and (beyond := row.refunded_minor - account.refunded_minor(row)) > 0:
        refund = Refund(id=name, amount=from_minor(beyond, row.currency))
        parts = _gone(account, beyond)
        note = add_note(conn, outbox, account, refund, ACTOR, parts, {row.id: beyond}, {})
        book_note(conn, outbox, account, note)
        is_news = True
    # An event about a refund of our own may come before the provider's answer does.
    if (change := row.refunded_minor - before.refunded_minor) < 0 or (change and is_news):
        told = {
            "type": "refund_reported" if change > 0 else "refund_failed",
            "amount": format_minor(abs(change), row.currency),
            "refunded": format_minor(row.refunded_minor, row.currency),
            "currency": row.currency,
        }
        outbox.note(order_key(row.holder), ACTOR, told)
    return bool(change)


def follow_dispute(conn: sa.Connection, outbox: Outbox, payment_id: str, intent: Intent) -> bool:
    """True if it is news."""
    warehouse, locked = lock_payment(conn, outbox, payment_id)
    before = locked.rows[payment_id]
    row = replace(before, dispute=intent.dispute, disputed_minor=intent.disputed_minor)
    if row == before:
        return False
    locked.put(row)
    locked.save()
    amount, key = format_minor(row.disputed_minor, row.currency), order_key(row.holder)
    event = {"type": "dispute", "state": row.dispute, "amount": amount, "currency": row.currency}
    outbox.wake(key, ACTOR, event | {"payment_id": row.provider_id})
    if not (account := account_of(conn, row.holder, row.holder_run)):
        return True
    _book_dispute(conn, outbox, account, row, row.disputed_minor - before.disputed_minor)

    # Each turn for the worse holds it anew, even if someone has released it before.
    order, name = warehouse.order(row.holder, row.holder_run), f"{DISPUTED}:{row.provider_id}:"
    if earlier := [hold for hold in order.holds or () if hold.startswith(name)]:
        order = warehouse.lift(order, earlier)
    if row.dispute in ("inquiry", "open", "lost") and not account.payment.reversed:
        message = f"Its payment is disputed ({row.dispute})."
        warehouse.hold(order, f"{name}{row.dispute}", DISPUTED, message)
    warehouse.save()
    undone = account.payment.reversed and order.released and order.run == row.holder_run
    if undone and (kept := account.refundable_minor()):  # its cancel could not give that back
        name = f"after-dispute-{len(account.entries)}-{len(account.notes)}"
        refund = Refund(id=name, amount=from_minor(kept, row.currency))
        open_credit(conn, outbox, row.holder, row.holder_run, refund, ACTOR)
    return True


def _book_dispute(
    conn: sa.Connection, outbox: Outbox, account: Account, row: PaymentRow, change: int
) -> None:
    if change > 0:
        gone = negated(_gone(account, change))
        account.add(conn, outbox.now_ms, "dispute", gone, through=[row.id])
    elif change:
        booked = (e for e in account.entries if e.kind in ("dispute", "dispute_won"))
        taken = negated(combined(*(decode_parts(entry.parts) for entry in booked)))
        back = take_amount(taken, -change)
        account.add(conn, outbox.now_ms, "dispute_won", back, through=[row.id])


def _gone(account: Account, amount_minor: int) -> list[Part]:
    """Money that has gone is a fact, whatever credits have claimed, and even beyond the sale."""
    within, free = max(0, min(amount_minor, account.money_minor)), account.unclaimed()
    parts = take_amount(free if within <= total_of(free) else account.sale_left(), within)
    return combined(parts, take_amount([], amount_minor - within))
