"""Tools that give money back after a sale, and take goods back or let them go."""

import sqlalchemy as sa
from pydantic import BaseModel

from phaseboard import Call, Case, Park, Refused, Undo, Verdict, tool
from phaseboard.ext.cases import Engine, Outbox
from phaseboard.ext.sql import load
from phaseboard.shop.books.account import Account, account_of
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.orders.parts import decode_parts, encode_parts, take_amount
from phaseboard.shop.orders.register import order_key
from phaseboard.shop.orders.rules import needs_approval
from phaseboard.shop.orders.tables import OrderRow, orders
from phaseboard.shop.orders.workflow import ThisOrder
from phaseboard.shop.payment.cards import PROVIDER_TIMEOUT, refund_card
from phaseboard.shop.payment.ledger import PaymentLedger
from phaseboard.shop.payment.providers.provider import Provider
from phaseboard.shop.payment.tables import PaymentRow
from phaseboard.shop.refunds.notes import book_note, note_of, notes_of, set_state, withdraw_note
from phaseboard.shop.refunds.tables import CreditNoteRow
from phaseboard.shop.refunds.workflows import Credit, Refunded, Restocked
from phaseboard.shop.settings import ShopSettings


class Repayment(BaseModel):
    order_id: str
    amount_minor: int
    currency: str


@tool(idempotent=True, timeout=PROVIDER_TIMEOUT)
async def pay_credit(repayment: Repayment, call: Call[Repayment]) -> Refunded:
    """Refund a card, or record a credit for an order that was invoiced or paid elsewhere."""
    engine, case, done = call.use(Engine), call.case, dict[str, int]()
    for payment, minor in await engine.write(_begin_paying, case):
        try:
            async with call.use(Provider).turn(call, "refunds"):
                intent = await refund_card(call, payment, minor)
        except Refused as refusal:
            await engine.write(_end_paying, case, done)
            some = " Only a part went back, so ask for the rest anew." if done else ""
            raise Park(refusal.code, f"The provider refused: {refusal.message}{some}") from None
        await call.use(PaymentLedger).follow(payment, intent)
        done[payment.id] = minor
    if done:
        await engine.write(_end_paying, case, done)
    return Refunded(amount_minor=repayment.amount_minor)


@pay_credit.check_gate
async def matches_the_credit(_: Repayment, call: Call[Repayment]) -> dict[str, object]:
    return {name: getattr(call.case.input, name) for name in Repayment.model_fields}


@pay_credit.authority_gate
async def credits_within_the_limit(_: Repayment, call: Call[Repayment]) -> Verdict:
    credit: Credit = call.case.input
    if credit.method == "prepaid" or not credit.amount_minor:
        return True
    in_all = credit.earlier_minor + credit.amount_minor
    reason = needs_approval(in_all, credit.currency, call.use(ShopSettings).approval_limits)
    return f"Credits on order {credit.order_id}: {reason}" if reason else True


@tool(local=True)
async def withdraw_credit(_: ThisOrder, call: Call[ThisOrder]) -> None:
    """Free the amount for other credits, and let a rest that was to be cancelled ship."""

    def withdraw(conn: sa.Connection, outbox: Outbox) -> None:
        warehouse = Warehouse(conn, outbox, [call.case.input.order_id])
        note = note_of(conn, call.case.key)
        if note.committed:
            raise Park("already_paying", "The refund has gone to the provider.")
        withdraw_note(conn, outbox, warehouse, note)
        warehouse.save()

    await call.use(Engine).write(withdraw)


@tool(local=True)
async def receive_return(_: ThisOrder, call: Call[ThisOrder]) -> Restocked:
    """Put the returned goods back on hand, if they are fit to sell."""
    credit: Credit = call.case.input

    def restock(conn: sa.Connection, outbox: Outbox) -> int:
        warehouse = Warehouse(conn, outbox, (), credit.lines)
        units = warehouse.tracked(credit.lines)
        if not warehouse.earlier_movement("return", call.case.id):
            lines = {sku: (quantity, 0) for sku, quantity in units.items()}
            warehouse.move("return", call.case.id, lines, credit.order_id)
            warehouse.save()
        return sum(units.values())

    return Restocked(units=await call.use(Engine).write(restock) if credit.restock else 0)


@tool(local=True)
async def release_rest(_: ThisOrder, call: Call[ThisOrder]) -> Restocked:
    """Free the stock of what has not shipped, so that the order can end."""
    credit: Credit = call.case.input

    def release(conn: sa.Connection, outbox: Outbox) -> None:
        warehouse = Warehouse(conn, outbox, [credit.order_id])
        if not (order := warehouse.orders.rows[credit.order_id]).dropped:
            warehouse.drop_rest(order)
            warehouse.save()
            outbox.wake(order_key(order.id), "inventory", {"type": "rest_cancelled"})

    await call.use(Engine).write(release)
    return Restocked(units=sum(credit.lines.values()))


@tool(read_only=True)
async def count_refunds_in_flight(_: ThisOrder, call: Call[ThisOrder]) -> int:
    """How many of the order's refunds are with the provider and not yet answered."""
    notes = await call.use(Engine).read(notes_of, call.case.id)
    return sum(note.state == "paying" for note in notes)


REFUND_TOOLS = (pay_credit, withdraw_credit, receive_return, release_rest, count_refunds_in_flight)


def _begin_paying(
    conn: sa.Connection, outbox: Outbox, case: Case[Credit]
) -> list[tuple[PaymentRow, int]]:
    """Decide between this and a cancel. Returns what to refund of each card payment."""
    note, account = _locked(conn, case)
    if note.state == "withdrawn":
        raise Undo("cancelled", "The credit, or its whole order, was cancelled.")
    if note.state == "paid":
        return []
    if case.input.method != "card" or not note.payouts:
        book_note(conn, outbox, account, note)
        return []
    if note.state == "pending":
        set_state(conn, outbox, note, "paying")
    return [(each, note.payouts[each.id]) for each in account.payments if each.id in note.payouts]


def _end_paying(
    conn: sa.Connection, outbox: Outbox, case: Case[Credit], done: dict[str, int]
) -> None:
    """If the provider has refunded only some of its payments, the credit shrinks to those."""
    note, account = _locked(conn, case)
    if note.state != "paying":
        return
    if not done:
        set_state(conn, outbox, note, "pending")
        return
    if done != note.payouts:
        note.payouts, note.amount_minor = done, sum(done.values()) + note.gift_minor
        note.parts = encode_parts(take_amount(decode_parts(note.parts), note.amount_minor))
    book_note(conn, outbox, account, note)


def _locked(conn: sa.Connection, case: Case[Credit]) -> tuple[CreditNoteRow, Account]:
    load(conn, OrderRow, orders.c.id, [case.input.order_id], lock=True)
    account = account_of(conn, case.input.order_id, case.input.order_run)
    assert account, "a credit is opened only on a sale"
    return note_of(conn, case.key), account
