"""The moment at which a revision is certain: it takes over the sale's stock, money and credits."""

import sqlalchemy as sa
from msgspec.structs import replace

from phaseboard import Case, Conflict, Undo, Wait
from phaseboard.ext.cases import Outbox
from phaseboard.ext.sql import LockedRows
from phaseboard.ext.values import from_minor
from phaseboard.shop.books.account import Account, account_of, provider_ids
from phaseboard.shop.books.entries import book_sales
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.orders.money import exact_minor
from phaseboard.shop.orders.parts import (
    Part,
    combined,
    decode_parts,
    negated,
    take_amount,
    total_of,
)
from phaseboard.shop.orders.register import order_key
from phaseboard.shop.orders.tables import OrderRow
from phaseboard.shop.orders.workflow import GIVEN_UP, order_brief, priced
from phaseboard.shop.payment.sales import due_on, sale_entry
from phaseboard.shop.payment.tables import PaymentRow, payment_id, payments
from phaseboard.shop.refunds.credits import open_credit
from phaseboard.shop.refunds.notes import difference_id
from phaseboard.shop.refunds.requests import Difference
from phaseboard.shop.settings import ShopSettings

ACTOR = "payment"


def take_over(
    conn: sa.Connection, outbox: Outbox, case: Case, settings: ShopSettings
) -> Undo | Wait | None:
    """Once any more is paid. Its refusal is returned, since a credit that it opens must stay."""
    warehouse, order = Warehouse(conn, outbox, [case.id]), order_brief(case)
    new = warehouse.order(case.id, case.run)
    if not new.takes_over:
        return None
    old = warehouse.partner_of(new)
    if new.cancelled or new.released or not old or old.released:
        return Undo("cancelled", f"It no longer replaces order {new.takes_over}.")
    account = account_of(conn, old.id, old.run)
    assert account, "only a sale is held for its revision"
    if account.disputes() & {"open", "lost"}:
        return Undo("disputed", f"The payment of order {old.id} is disputed, so that order stands.")
    back_minor = -exact_minor(order.difference, order.currency)
    if back_minor > 0 and (delay := _give_back(conn, outbox, old, case, back_minor)):
        return delay
    _pass_on(conn, outbox, account, case, decode_parts(new.carried or "[]"), settings)
    warehouse.take_over(new, old)
    warehouse.save()
    outbox.cancel(order_key(old.id), ACTOR, GIVEN_UP)
    outbox.note(case.key, ACTOR, {"type": "took_over", "order": old.id})
    return None


def _give_back(
    conn: sa.Connection, outbox: Outbox, old: OrderRow, case: Case, minor: int
) -> Undo | Wait | None:
    amount = from_minor(minor, order_brief(case).currency)
    asked = Difference.model_construct(id=difference_id(case.id), amount=amount, by=case.id)
    try:
        note = open_credit(conn, outbox, old.id, old.run, asked, ACTOR)
    except Conflict as conflict:
        return Undo(conflict.code, conflict.message)
    if note.state == "withdrawn":
        return Undo("credit_withdrawn", f"Its credit was withdrawn, so order {old.id} stands.")
    return None if note.state == "paid" else Wait("credit")


def _pass_on(
    conn: sa.Connection,
    outbox: Outbox,
    old: Account,
    case: Case,
    carried: list[Part],
    settings: ShopSettings,
) -> None:
    """Under another method of payment, the old order keeps its money, to give it back."""
    order, now_ms, own_id = order_brief(case), outbox.now_ms, payment_id(case.id, case.run)
    locked = LockedRows(conn, PaymentRow, payments.c.id, [own_id, *(p.id for p in old.payments)])
    own, sale = locked.rows[own_id], sale_entry(case, priced(case), settings)
    own.gift_minor, kept_minor = sale.gift_minor, 0
    if own.method == old.payment.method:
        kept_minor, gift_minor = total_of(old.left), old.gift_minor
        old.payment.passed_to = case.id
        old.add(conn, now_ms, "revised", negated(old.left), id=case.id, gift_minor=-gift_minor)
        for each in old.payments:
            locked.put(replace(locked.rows[each.id], passed_to=case.id, owed_minor=0))
        own.kept = [each.id for each in old.payments]
        own.invoiced_on, own.due_on = old.payment.invoiced_on, old.payment.due_on
        sale.gift_minor += gift_minor
    else:
        old.cancel(conn, now_ms)
    if own.method == "invoice" and (not own.kept or own.due_on):
        own.invoiced_on = own.invoiced_on or sale.date[:10]
        if not own.due_on or order.payment.due_on or order.payment.terms_days is not None:
            own.due_on = due_on(order, own.invoiced_on, settings)
    locked.put(own)
    locked.save()
    sale.provider_id = provider_ids([*(old.payments if own.kept else ()), own])
    book_sales(conn, [sale], now_ms, settings.timezone)

    new = account_of(conn, case.id, case.run)
    assert new, "its sale is booked"
    # The provider may have refunded more of the old order since the difference was worked out.
    left = combined(new.sold, negated(carried))
    since = total_of(left) - kept_minor - own.taken_minor - own.gift_minor
    carried = combined(carried, take_amount(left, max(0, since)))
    new.add(conn, now_ms, "carried", negated(carried), id=old.payment.order_id)
    new.save_owed(conn)
