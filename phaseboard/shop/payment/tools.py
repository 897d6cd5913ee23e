"""Tools that take an order's money, record that it is owed or paid, and give it back."""

from datetime import timedelta
from functools import partial
from typing import Any

from msgspec.structs import replace
from pydantic import BaseModel

from phaseboard import (
    Call,
    Case,
    Database,
    Outage,
    Park,
    Refused,
    Undo,
    Verdict,
    Wait,
    batch_tool,
    tool,
)
from phaseboard.ext.cases import Engine
from phaseboard.shop.orders.brief import Method
from phaseboard.shop.orders.rules import needs_approval
from phaseboard.shop.orders.workflow import ThisOrder, order_brief, priced
from phaseboard.shop.payment.ledger import (
    Change,
    PaymentLedger,
    apply_changes,
    objection,
    payments_of,
)
from phaseboard.shop.payment.providers.provider import Intent, Provider
from phaseboard.shop.payment.tables import PaymentRow
from phaseboard.shop.settings import ShopSettings

# A provider's webhook wakes the order sooner. This is for when none comes.
LOOK_AGAIN_SECONDS = 60
# How long stock stays held for a customer who has yet to complete a card's challenge.
CUSTOMER_WAIT = timedelta(minutes=30)
PROVIDER_TIMEOUT = timedelta(minutes=3)

_UNDER_WAY = ("needs_customer", "processing", "succeeded")


class Owed(BaseModel):
    method: Method
    amount_minor: int
    currency: str


class Moved(BaseModel):
    charged_minor: int
    refunded_minor: int


@tool(idempotent=True, timeout=PROVIDER_TIMEOUT)
async def charge_card(owed: Owed, call: Call[Owed]) -> Moved:
    """Charge the order's card. Refuses with `declined` if the provider does."""
    case, provider, ledger = call.case, call.use(Provider), call.use(PaymentLedger)
    row, intent = await _payment(owed, call)
    if intent.state == "prepared":
        intent = await _confirm(provider, intent, case.input.payment.token, call.key)
    said = intent.message
    if intent.state == "declined":  # left open, it could still be completed with another card
        intent = await provider.void(intent.id)
    if intent.state == "voided":
        raise Refused("declined", said or "The card was declined.")
    if intent.state == "succeeded":
        row = await ledger.follow(row, intent)
        if row.refunded_minor >= row.charged_minor:
            raise Undo("refunded", "The payment has been refunded at the provider.")
        return Moved(charged_minor=row.charged_minor, refunded_minor=row.refunded_minor)

    waited = timedelta(milliseconds=case.now_ms - row.at_ms)
    if intent.state == "needs_customer":
        if waited >= CUSTOMER_WAIT:
            raise Undo("payment_expired", "The customer did not complete the payment in time.")
        if not case.signal("needs_customer"):  # so that the shop is told once
            event = {"type": "needs_customer", "payment_id": intent.id}
            await call.use(Engine).write(
                lambda _, outbox: outbox.wake(
                    case.key, "payment", event, name="needs_customer", payload=True
                )
            )
        raise Wait("payment", LOOK_AGAIN_SECONDS)
    raise _look_later(case, row)


@batch_tool(local=True)
async def record_payment(calls: list[Call[Owed]]) -> list[BaseException | None]:
    """Record what is invoiced or was paid elsewhere. Moves no money."""

    def record(owed: Owed, row: PaymentRow) -> PaymentRow:
        refused = objection(row, owed.amount_minor)
        return row if refused else replace(row, amount_minor=owed.amount_minor)

    changes = [Change.of(call.case, partial(record, call.args)) for call in calls]
    recorded = await calls[0].use(Database).write(apply_changes, changes)
    return [objection(row, c.args.amount_minor) for c, row in zip(calls, recorded, strict=True)]


@charge_card.require
def is_a_card_payment(owed: Owed) -> Verdict:
    return owed.method == "card" or "Only a card order is charged."


@record_payment.require
def needs_no_charge(owed: Owed) -> Verdict:
    return owed.method != "card" or not owed.amount_minor or "A card order must be charged."


@charge_card.check_gate
@record_payment.check_gate
async def matches_the_order(_: Owed, call: Call[Owed]) -> dict[str, object]:
    total, method = priced(call.case), order_brief(call.case).payment.method
    return {"method": method, "amount_minor": total.total_minor, "currency": total.currency}


@charge_card.authority_gate
@record_payment.authority_gate
async def within_the_limit(owed: Owed, call: Call[Owed]) -> Verdict:
    # Nobody need approve money already paid, or an invoice that its source has already shipped.
    if owed.method == "prepaid" or (
        owed.method == "invoice" and order_brief(call.case).source_status
    ):
        return True
    limits = call.use(ShopSettings).approval_limits
    return needs_approval(owed.amount_minor, owed.currency, limits) or True


@tool(idempotent=True, timeout=PROVIDER_TIMEOUT)
async def reverse_payment(_: ThisOrder, call: Call[ThisOrder]) -> Moved:
    """Void or refund the order's payment, and refuse any charge that comes late."""
    case, ledger = call.case, call.use(PaymentLedger)
    row = await ledger.change(case, lambda row: replace(row, reversed=True))
    if row.method == "card" and await ledger.restored(case):
        row = await _adopt_stray(call, row)
    if row.provider_id:
        provider = call.use(Provider)
        intent = await provider.void(row.provider_id)
        if intent.state not in ("succeeded", "voided"):
            raise _look_later(case, row)
        row = await ledger.follow(row, intent)  # the charge is on our books even if a refund fails
        if intent.state == "succeeded" and (kept := intent.amount_minor - intent.refunded_minor):
            try:
                row = await ledger.follow(row, await provider.refund(intent.id, kept, call.key))
            except Refused as refusal:
                raise Park(refusal.code, refusal.message) from None
    return Moved(charged_minor=row.charged_minor, refunded_minor=row.refunded_minor)


PAYMENT_TOOLS = (charge_card, record_payment, reverse_payment)


async def _payment(owed: Owed, call: Call[Owed]) -> tuple[PaymentRow, Intent]:
    """The run's one payment. It is stored under the undo mark's lock, so an undo finds it."""
    case, provider, ledger = call.case, call.use(Provider), call.use(PaymentLedger)
    row, fresh = await ledger.change(case, lambda row: row), None
    if restored := await ledger.restored(case):
        row = await _adopt_stray(call, row)
    if not (row.provider_id or row.reversed):
        fresh = await provider.prepare(call.key, case.id, owed.amount_minor, owed.currency)
        row = await ledger.change(case, partial(_attach, fresh.id, owed.amount_minor))
        if row.provider_id != fresh.id:
            await provider.void(fresh.id)
    if refusal := objection(row, owed.amount_minor):
        raise refusal
    assert row.provider_id, "only a reversed payment is left without one"
    # After a restore, `fresh` may be the replayed answer for a payment that has long moved on.
    if fresh and fresh.id == row.provider_id and not restored:
        return row, fresh
    return row, await provider.look_up(row.provider_id)


def _attach(provider_id: str, amount_minor: int, row: PaymentRow) -> PaymentRow:
    """Unless another try, or an undo, has come first."""
    if row.provider_id or row.reversed:
        return row
    return replace(row, provider_id=provider_id, amount_minor=amount_minor)


async def _adopt_stray(call: Call[Any], row: PaymentRow) -> PaymentRow:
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


def _look_later(case: Case, row: PaymentRow) -> Wait:
    """A bank may take days, so the pauses grow."""
    waited_seconds = (case.now_ms - row.at_ms) / 1000
    return Wait("payment", min(max(LOOK_AGAIN_SECONDS, waited_seconds / 4), 3600))


async def _confirm(provider: Provider, intent: Intent, token: str, key: str) -> Intent:
    try:
        return await provider.confirm(intent.id, token, key)
    except Outage:
        found = await provider.look_up(intent.id)
        if found.state == "prepared":
            raise
        return found
