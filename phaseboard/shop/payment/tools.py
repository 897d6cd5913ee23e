"""Tools that take an order's money, record that it is owed or paid, and give it back."""

from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from phaseboard import (
    Call,
    Case,
    Park,
    Refused,
    Undo,
    Verdict,
    batch_tool,
    tool,
)
from phaseboard.ext.cases import Engine, Outbox
from phaseboard.ext.sql import load
from phaseboard.shop.books.account import account_of
from phaseboard.shop.books.tables import EntryRow
from phaseboard.shop.orders.brief import Method
from phaseboard.shop.orders.rules import needs_approval
from phaseboard.shop.orders.tables import OrderRow, orders
from phaseboard.shop.orders.workflow import ThisOrder, order_brief, priced
from phaseboard.shop.payment.cards import (
    PROVIDER_TIMEOUT,
    adopt_stray,
    await_customer,
    confirm,
    look_later,
    open_payment,
    refund_card,
)
from phaseboard.shop.payment.ledger import PaymentLedger, apply_changes, objection, undone
from phaseboard.shop.payment.news import DISPUTED, follow_dispute
from phaseboard.shop.payment.providers.provider import Provider
from phaseboard.shop.payment.sales import due_minor, recording, sale_entry
from phaseboard.shop.payment.tables import PaymentRow, payments
from phaseboard.shop.revisions.takeover import take_over
from phaseboard.shop.settings import ShopSettings


class Owed(BaseModel):
    method: Method
    amount_minor: int
    currency: str


class Moved(BaseModel):
    charged_minor: int
    refunded_minor: int


def owed_on(case: Case) -> Owed:
    order = order_brief(case)
    amount_minor = due_minor(order, priced(case))
    return Owed(method=order.payment.method, amount_minor=amount_minor, currency=order.currency)


@tool(idempotent=True, timeout=PROVIDER_TIMEOUT)
async def charge_card(owed: Owed, call: Call[Owed]) -> Moved:
    """Charge the order's card. Refuses with `declined` if the provider does."""
    case, provider, ledger = call.case, call.use(Provider), call.use(PaymentLedger)
    async with provider.turn(call, "charges"):
        row, intent = await open_payment(call, owed.amount_minor, owed.currency)
        if intent.state == "prepared":
            intent = await confirm(call, intent)
        said = intent.message
        if intent.state == "declined":  # left open, it could still be completed with another card
            intent = await provider.void(intent.id)
    if intent.state == "voided":
        raise Refused("declined", said or "The card was declined.")
    if intent.state == "succeeded":
        row = await ledger.follow(row, intent, sale := _card_sale(call))
        if row.refunded_minor >= row.charged_minor:
            raise Undo("refunded", "The payment has been refunded at the provider.")
        settings = call.use(ShopSettings)
        if not sale and (stop := await call.use(Engine).write(take_over, case, settings)):
            raise stop
        return Moved(charged_minor=row.charged_minor, refunded_minor=row.refunded_minor)
    if intent.state == "needs_customer":
        raise await await_customer(call, row)
    raise look_later(case, row)


@batch_tool(local=True)
async def record_payment(calls: list[Call[Owed]]) -> list[BaseException | None]:
    """Record what is invoiced or was paid elsewhere. Moves no money."""
    engine, settings = calls[0].use(Engine), calls[0].use(ShopSettings)
    changes = [recording(call.case, priced(call.case), settings) for call in calls]

    def record(conn: sa.Connection, outbox: Outbox) -> list[BaseException | None]:
        outcomes: list[BaseException | None] = []
        rows = apply_changes(conn, changes, outbox.now_ms, settings.timezone)
        for call, row in zip(calls, rows, strict=True):
            outcomes.append(objection(row, call.args.amount_minor))
            if not outcomes[-1] and order_brief(call.case).difference is not None:
                outcomes[-1] = take_over(conn, outbox, call.case, settings)
        return outcomes

    return await engine.write(record)


@charge_card.require
def is_a_card_payment(owed: Owed) -> Verdict:
    return owed.method == "card" or "Only a card order is charged."


@record_payment.require
def needs_no_charge(owed: Owed) -> Verdict:
    return owed.method != "card" or not owed.amount_minor or "A card order must be charged."


@charge_card.check_gate
@record_payment.check_gate
async def matches_the_order(_: Owed, call: Call[Owed]) -> dict[str, object]:
    return owed_on(call.case).model_dump()


@charge_card.authority_gate
@record_payment.authority_gate
async def within_the_limit(owed: Owed, call: Call[Owed]) -> Verdict:
    # Nobody need approve money already paid, or an invoice that its source has already shipped.
    if owed.method == "prepaid" or (
        owed.method == "invoice" and order_brief(call.case).source_status
    ):
        return True
    amount_minor, limits = owed.amount_minor, call.use(ShopSettings).approval_limits
    if amount_minor and order_brief(call.case).difference:  # or revisions could step past the limit
        amount_minor = priced(call.case).total_minor
    return needs_approval(amount_minor, owed.currency, limits) or True


@tool(idempotent=True, timeout=PROVIDER_TIMEOUT)
async def reverse_payment(_: ThisOrder, call: Call[ThisOrder]) -> Moved:
    """Void or refund the order's payment, and refuse any charge that comes late."""
    case, ledger, engine = call.case, call.use(PaymentLedger), call.use(Engine)
    row = await ledger.change(case, undone)
    if row.passed_to:
        return Moved(charged_minor=0, refunded_minor=0)
    if row.method == "card" and await ledger.restored(case):
        row = await adopt_stray(call, row)
    kept = await engine.read(load, PaymentRow, payments.c.id, row.kept) if row.kept else []
    if rows := [each for each in (*kept, row) if each.provider_id]:
        async with call.use(Provider).turn(call, "refunds"):
            rows = [await _give_back(call, each) for each in rows]
    await engine.write(_book_reversal, case)
    return Moved(
        charged_minor=sum(each.charged_minor for each in rows),
        refunded_minor=sum(each.refunded_minor for each in rows),
    )


PAYMENT_TOOLS = (charge_card, record_payment, reverse_payment)


async def _give_back(call: Call[ThisOrder], row: PaymentRow) -> PaymentRow:
    """All of one payment that can go back. A dispute keeps the rest until it ends."""
    case, ledger = call.case, call.use(PaymentLedger)
    intent = await call.use(Provider).void(str(row.provider_id))
    if intent.state not in ("succeeded", "voided"):
        raise look_later(case, row)
    # The charge is on our books even if its refund fails.
    row = await ledger.follow(row, intent, _card_sale(call) if row.order_id == case.id else None)
    if intent.dispute:
        await call.use(Engine).write(follow_dispute, row.id, intent)
    kept = intent.charged_minor - intent.refunded_minor - intent.disputed_minor
    if kept <= 0 or intent.dispute == "open":
        return row
    try:
        return await ledger.follow(row, await refund_card(call, row, kept))
    except Refused as refusal:
        if refusal.code == DISPUTED:
            return row
        raise Park(refusal.code, refusal.message) from None


def _card_sale(call: Call[Any]) -> EntryRow | None:
    """None for the revision of a sale, which is booked as it takes over."""
    if order_brief(call.case).difference is not None:
        return None
    return sale_entry(call.case, priced(call.case), call.use(ShopSettings))


def _book_reversal(conn: sa.Connection, outbox: Outbox, case: Case) -> None:
    load(conn, OrderRow, orders.c.id, [case.id], lock=True)
    if account := account_of(conn, case.id, case.run):
        account.reverse(conn, outbox.now_ms)
