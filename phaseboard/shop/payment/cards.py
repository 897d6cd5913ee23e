"""The steps at the provider from which charging, refunding and reversing a card are made."""

import dataclasses
from datetime import timedelta
from functools import partial
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from phaseboard import Call, Case, Outage, Park, Refused, Undo, Wait
from phaseboard.ext.cases import Engine, Outbox
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.register import accepted_us
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.payment.ledger import PaymentLedger, objection, payments_of
from phaseboard.shop.payment.news import DISPUTED, follow_dispute
from phaseboard.shop.payment.providers.provider import Intent, Provider, is_saved
from phaseboard.shop.payment.tables import PaymentRow

# A provider's webhook wakes the order sooner. This is for when none comes.
LOOK_AGAIN_SECONDS = 60
PROVIDER_TIMEOUT = timedelta(minutes=3)
# How long a customer is taken to stay at the checkout.
AT_CHECKOUT = timedelta(minutes=5)
# How long stock stays held for a challenge, if its customer is there and if they must be fetched.
CUSTOMER_WAIT, AWAY_WAIT = timedelta(minutes=30), timedelta(days=3)

_UNDER_WAY = ("needs_customer", "processing", "succeeded")
_AFTER_A_WAIT = {"decision", "stock_arrived", "retry_requested"}


async def open_payment(
    call: Call[Any], amount_minor: int, currency: str
) -> tuple[PaymentRow, Intent]:
    """The run's one payment. It is stored under the undo mark's lock, so an undo finds it."""
    case, provider, ledger = call.case, call.use(Provider), call.use(PaymentLedger)
    row, fresh = await ledger.change(case, lambda row: row), None
    known_id = row.provider_id
    if restored := await ledger.restored(case):
        row = await adopt_stray(call, row)
    if not (row.provider_id or row.reversed):
        fresh = await provider.prepare(
            call.key, case.id, amount_minor, currency, case.input.payment.token
        )
        row = await ledger.change(case, partial(_attach, fresh.id, amount_minor))
        if row.provider_id != fresh.id:
            await provider.void(fresh.id)
    if refusal := objection(row, amount_minor):
        raise refusal
    assert row.provider_id, "only a reversed payment is left without one"
    # After a restore, `fresh` may be the replayed answer for a payment that has long moved on.
    if fresh and fresh.id == row.provider_id and not restored:
        return row, fresh
    intent = await provider.look_up(row.provider_id)
    if restored and intent.id != known_id and intent.charged_minor > intent.refunded_minor:
        await call.use(Engine).write(_hold_as_resent, case, await ledger.restored_ms() or 0)
    return row, intent


def _hold_as_resent(conn: sa.Connection, outbox: Outbox, case: Case, restored_ms: int) -> None:
    warehouse = Warehouse(conn, outbox, [case.id])
    warehouse.hold_if_resent(warehouse.order(case.id, case.run), restored_ms)
    warehouse.save()


def _attach(provider_id: str, amount_minor: int, row: PaymentRow) -> PaymentRow:
    """Unless another try, or an undo, has come first."""
    if row.provider_id or row.reversed:
        return row
    return replace(row, provider_id=provider_id, amount_minor=amount_minor)


async def adopt_stray(call: Call[Any], row: PaymentRow) -> PaymentRow:
    """Take over a payment that was made after the backup, instead of making a second."""
    case, provider = call.case, call.use(Provider)
    known = {run.provider_id for run in await call.use(Engine).read(payments_of, case)}
    found = [each for each in await provider.find(case.id) if each.state in _UNDER_WAY]
    if not (strays := [each for each in found if each.id not in known]):
        return row
    holding = [each for each in strays if each.refunded_minor < each.amount_minor]
    if row.provider_id and not holding:
        return row
    ours = await provider.void(row.provider_id) if row.provider_id else None
    stray = (holding or strays)[0]
    clash = ours and ours.state != "voided" and ours.refunded_minor < ours.amount_minor
    if clash or len(holding) > 1 or stray.currency != row.currency:
        ids = ", ".join(each.id for each in holding or strays)
        message = f"The provider has other payments for this order: {ids}. Refund them, and retry."
        raise Park("stray_payment", message)

    def adopt(row: PaymentRow) -> PaymentRow:
        row = replace(row, provider_id=stray.id, amount_minor=stray.amount_minor)
        return replace(row, charged_minor=0, refunded_minor=0)

    return await call.use(PaymentLedger).change(case, adopt)


def look_later(case: Case, row: PaymentRow) -> Wait:
    """A bank may take days, so the pauses grow."""
    waited_seconds = (case.now_ms - row.at_ms) / 1000
    return Wait("payment", min(max(LOOK_AGAIN_SECONDS, waited_seconds / 4), 3600))


async def confirm(call: Call[Any], intent: Intent) -> Intent:
    provider, token = call.use(Provider), call.case.input.payment.token
    away = await _is_away(call.use(Engine), call.case)
    try:
        return await provider.confirm(intent.id, token, call.key, away)
    except Outage:
        found = await provider.look_up(intent.id)
        if found.state == "prepared":
            raise
        return found


async def await_customer(call: Call[Any], row: PaymentRow) -> Wait | Undo:
    """The shop is told once that its customer must answer a challenge."""
    case, engine = call.case, call.use(Engine)
    if not (told := case.signal("needs_customer")):
        event = {"type": "needs_customer", "payment_id": row.provider_id}
        told = "away" if await _is_away(engine, case) else "present"
        await engine.write(
            lambda _, outbox: outbox.wake(
                case.key, "payment", event, name="needs_customer", payload=told
            )
        )
    waited = timedelta(milliseconds=case.now_ms - row.at_ms)
    if waited >= (AWAY_WAIT if told == "away" else CUSTOMER_WAIT):
        return Undo("payment_expired", "The customer did not complete the payment in time.")
    return look_later(case, row) if told == "away" else Wait("payment", LOOK_AGAIN_SECONDS)


async def refund_card(call: Call[Any], payment: PaymentRow, amount_minor: int) -> Intent:
    """A refusal may be the first that we hear of a dispute."""
    provider, intent_id = call.use(Provider), str(payment.provider_id)
    try:
        return await provider.refund(intent_id, amount_minor, call.key)
    except Refused as refusal:
        if refusal.code == DISPUTED:
            if (intent := await provider.look_up(intent_id)).dispute in (None, "inquiry"):
                intent = dataclasses.replace(intent, dispute="open")  # of an amount not yet known
            await call.use(Engine).write(follow_dispute, payment.id, intent)
        raise


async def _is_away(engine: Engine, case: Case[Order]) -> bool:
    order = case.input
    if not is_saved(order.payment.token or ""):
        return False
    if order.payment.off_session is not None:
        return order.payment.off_session
    if order.replaces or case.run > 1:
        return True
    placed = order.placed_at.timestamp() if order.placed_at else case.now.timestamp()
    accepted = (await engine.read(accepted_us, case.id) or 0) / 1e6
    if case.now.timestamp() - min(placed, accepted) > AT_CHECKOUT.total_seconds():
        return True
    return any(each["type"] in _AFTER_A_WAIT for each in await engine.events(ORDER.name, case.id))
