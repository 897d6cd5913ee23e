"""Compares the payments ledger with what the provider says."""

import asyncio
from collections.abc import AsyncIterator

import sqlalchemy as sa

from phaseboard import Outage
from phaseboard.ext.cases import Engine
from phaseboard.ext.sql import load, page_by_key
from phaseboard.ext.values import describe
from phaseboard.shop.books.findings import MAX_FINDINGS, PAGE, Finding, describe_amount
from phaseboard.shop.orders.workflow import ORDER, PAYING
from phaseboard.shop.payment.ledger import payments_by_order
from phaseboard.shop.payment.providers.provider import Provider
from phaseboard.shop.payment.tables import PaymentRow, payments
from phaseboard.shop.refunds.notes import notes_of
from phaseboard.shop.settings import ShopSettings

# Stripe allows 25 calls a second in test mode, and shoppers' payments need their share.
ASKED_AT_ONCE = 8
DAY_MS = 86_400_000


async def check_provider(engine: Engine, provider_days: int | None) -> list[Finding]:
    findings: list[Finding] = []
    since_ms = 0 if provider_days is None else engine.now_ms() - provider_days * DAY_MS
    query = sa.select(payments).where(
        payments.c.provider_id.is_not(None), payments.c.at_ms >= since_ms
    )
    cursor = None
    while len(findings) < MAX_FINDINGS:
        page = await engine.read(page_by_key, PaymentRow, query, payments.c.id, cursor, PAGE)
        for start in range(0, len(page.items), ASKED_AT_ONCE):
            asked = (_ask(engine, row) for row in page.items[start : start + ASKED_AT_ONCE])
            findings += filter(None, await asyncio.gather(*asked))
        if not (cursor := page.next):
            break
    if provider_days != 0 and engine.use(ShopSettings).payments:
        findings += [each async for each in _strays(engine, max(0, since_ms))]
    return findings[:MAX_FINDINGS]


async def _strays(engine: Engine, since_ms: int) -> AsyncIterator[Finding]:
    """A payment's id is stored before it can succeed, so one under way is never a stray."""
    provider = engine.use(Provider)
    async for page in provider.charges(since_ms):
        found = await engine.cases(ORDER.name, list({each.order_id for each in page}))
        ours = await engine.read(payments_by_order, {case.id: case.run for case in found})
        known = {row.provider_id for runs in ours.values() for row in runs}
        for stray in [await provider.look_up(each.id) for each in page if each.id not in known]:
            if kept := stray.amount_minor - stray.refunded_minor:
                amount = describe_amount(kept, stray.currency)
                message = f"It holds {amount} on {stray.id}, of which we have no record."
                yield Finding("provider", stray.order_id, message)


async def _ask(engine: Engine, payment: PaymentRow) -> Finding | None:
    """A difference counts only if nothing was under way, before or after a second look."""
    if not await _difference(engine, payment):
        return None
    before = await _at_rest(engine, payment)
    found = await _difference(engine, before) if before else None
    if found and await _at_rest(engine, payment) == before:
        return Finding("provider", payment.order_id, found)
    return None


async def _difference(engine: Engine, payment: PaymentRow) -> str | None:
    try:
        intent = await engine.use(Provider).look_up(str(payment.provider_id))
    except Outage:
        raise
    except Exception as error:
        return f"It cannot find {payment.provider_id}: {describe(error)}"
    theirs = _moved(intent.charged_minor, intent.refunded_minor, intent.currency)
    ours = _moved(payment.charged_minor, payment.refunded_minor, payment.currency)
    return None if theirs == ours else f"It has {theirs} on {intent.id}, and we have {ours}."


async def _at_rest(engine: Engine, payment: PaymentRow) -> PaymentRow | None:
    """The payment as it is now, unless it is being charged, refunded or reversed."""
    order_id = payment.order_id
    if any(case.current_phase in PAYING for case in await engine.cases(ORDER.name, [order_id])):
        return None
    if any(note.state == "paying" for note in await engine.read(notes_of, order_id)):
        return None
    return (await engine.read(load, PaymentRow, payments.c.id, [payment.id]))[0]


def _moved(charged_minor: int, refunded_minor: int, currency: str) -> str:
    charged, refunded = (
        describe_amount(charged_minor, currency),
        describe_amount(refunded_minor, currency),
    )
    return f"{charged} charged and {refunded} refunded"
