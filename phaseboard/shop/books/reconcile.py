"""Names each disagreement among orders, stock, payments and the provider.

The ledgers are compared in one snapshot, a page at a time. An order's money is judged only once
its case has ended or reached the warehouse, so work under way raises no alarm.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import msgspec
import sqlalchemy as sa

from phaseboard import Outage
from phaseboard.ext.cases import CaseKey, Engine, Status, cases, page_of_cases
from phaseboard.ext.sql import every_page, load, page_by_key
from phaseboard.ext.values import describe
from phaseboard.shop.fulfillment.tables import ShipmentRow, shipments
from phaseboard.shop.inventory.catalog import page_of_products
from phaseboard.shop.inventory.tables import ProductRow, backorders, movements
from phaseboard.shop.inventory.units import Units, add_up
from phaseboard.shop.orders.money import format_minor
from phaseboard.shop.orders.register import order_key
from phaseboard.shop.orders.tables import OrderRow, orders
from phaseboard.shop.orders.workflow import ORDER, PAYING
from phaseboard.shop.payment.ledger import payment_id, payments_by_order
from phaseboard.shop.payment.providers.provider import Provider
from phaseboard.shop.payment.tables import PaymentRow, payments
from phaseboard.shop.refunds.notes import committed_minor, not_withdrawn, notes_by_order, notes_of
from phaseboard.shop.refunds.tables import CreditNoteRow
from phaseboard.shop.settings import ShopSettings

MAX_FINDINGS = 1000
# Stripe allows 25 calls a second in test mode, and shoppers' payments need their share.
ASKED_AT_ONCE = 8
DAY_MS = 86_400_000
PAGE = 500


class _Case(msgspec.Struct, gc=False):
    key: str
    run: int
    phase: str
    status: Status
    amount: str | None


class _Movement(msgspec.Struct, gc=False):
    id: str
    lines: dict[str, list[int]]


@dataclass(frozen=True)
class Finding:
    ledger: str  # stock, orders, shipments, payments, credits or provider
    subject: str  # a SKU or an order's id
    message: str

    def __str__(self) -> str:
        return f"{self.ledger} {self.subject}: {self.message}"


async def reconcile(engine: Engine, provider_days: int | None = None) -> list[Finding]:
    """At most MAX_FINDINGS. `provider_days` asks the provider only about payments that recent."""

    def compare() -> list[Finding]:
        with engine.database.snapshot() as conn:
            return list(islice(_ledgers(conn), MAX_FINDINGS))

    await engine.catch_up()
    findings = await asyncio.to_thread(compare)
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
                amount = _amount(kept, stray.currency)
                message = f"It holds {amount} on {stray.id}, of which we have no record."
                yield Finding("provider", stray.order_id, message)


def _ledgers(conn: sa.Connection) -> Iterator[Finding]:
    sums = defaultdict[str, Counter[str]](Counter)  # by what is summed, then by SKU
    for page in every_page(lambda cursor: page_of_cases(conn, _Case, ORDER.name, cursor, PAGE)):
        yield from _orders(conn, page, sums)
    for column in (payments.c.order_id, shipments.c.order_id):
        known = sa.exists().where(cases.c.key == order_key("") + column)
        for order_id in conn.scalars(sa.select(column).where(~known).limit(MAX_FINDINGS)):
            yield Finding(str(column.table.name), order_id, "There is no such order.")

    query, key = sa.select(movements), movements.c.id
    for moved in every_page(lambda cursor: page_by_key(conn, _Movement, query, key, cursor, PAGE)):
        for movement in moved:
            for sku, (on_hand, reserved) in movement.lines.items():
                sums["on_hand"][sku] += on_hand
                sums["reserved"][sku] += reserved
    claims = backorders.c
    by_sku = sa.select(claims.sku, claims.covered, sa.func.sum(claims.units))
    for sku, covered, units in conn.execute(by_sku.group_by(claims.sku, claims.covered)):
        sums["awaited"][sku] += int(units)
        sums["earmarked"][sku] += int(units) * covered
    for products in every_page(lambda cursor: page_of_products(conn, cursor, PAGE)):
        for product in products:
            yield from _product(product, sums)
    for sku in sorted({sku for units in sums.values() for sku in +units}):
        yield Finding("stock", sku, "It has stock in the ledger, but is not in the catalog.")


def _product(product: ProductRow, sums: dict[str, Counter[str]]) -> Iterator[Finding]:
    for column, summed, source in (
        ("on_hand", "on_hand", "its movements"),
        ("reserved", "reserved", "its movements"),
        ("reserved", "held", "what orders hold"),
        ("awaited", "awaited", "its queue"),
        ("awaited", "awaits", "what orders wait for"),
        ("earmarked", "earmarked", "its queue"),
    ):
        stored, units = getattr(product, column), sums[summed].pop(product.sku, 0)
        if units != stored:
            message = f"{column} is {stored}, but {units} by {source}."
            yield Finding("stock", product.sku, message)


def _orders(
    conn: sa.Connection, page: list[_Case], sums: dict[str, Counter[str]]
) -> Iterator[Finding]:
    found = {CaseKey.parse(case.key).id: case for case in page}
    goods = {row.id: row for row in load(conn, OrderRow, orders.c.id, found)}
    sent = defaultdict[str, list[Units]](list)
    for shipment in load(conn, ShipmentRow, shipments.c.order_id, found):
        sent[shipment.order_id].append(shipment.lines)
    paid = payments_by_order(conn, {id: case.run for id, case in found.items()})
    notes = notes_by_order(conn, found)
    for id, case in found.items():
        row = goods.get(id) or OrderRow(id, case.run)
        sums["held"].update(row.held)
        sums["awaits"].update(row.awaits)
        problems = (
            *_goods(case, row, add_up(sent[id])),
            *_money(case, payment_id(id, case.run), paid[id], notes[id]),
        )
        yield from (Finding(ledger, id, message) for ledger, message in problems)


def _goods(case: _Case, row: OrderRow, sent: Counter[str]) -> Iterator[tuple[str, str]]:
    phase, shipped = case.phase, Counter(row.shipped)
    if sent != shipped:
        yield "shipments", f"They add up to {_units(sent)}, but {_units(shipped)} left the stock."
    if extra := shipped - Counter(row.wanted):
        yield "orders", f"It shipped {_units(extra)} more than was ordered."
    if case.status != "done":
        return
    if kept := row.held or row.awaits:
        yield "orders", f"It ended in '{phase}', but still holds {_units(kept)}."
    if phase != "confirmation":
        if shipped:
            yield "orders", f"It ended in '{phase}', but shipped {_units(shipped)}."
    elif row.wanted is None or row.cancelled:
        yield "orders", "It is confirmed, but has no reservation that stands."
    elif left := row.remaining():
        yield "orders", f"It is confirmed, but {_units(left)} never shipped."


def _money(
    case: _Case, current: str, runs: list[PaymentRow], notes: list[CreditNoteRow]
) -> Iterator[tuple[str, str]]:
    sold = case.phase in ("fulfillment", "confirmation")
    if sold and all(payment.id != current for payment in runs):
        yield "payments", f"It is in '{case.phase}', but has no payment."
    for payment in runs:
        shown = partial(_amount, currency=payment.currency)
        amount, charged = shown(payment.amount_minor), shown(payment.charged_minor)
        refunded = shown(payment.refunded_minor)
        by_card = payment.method == "card"
        if payment.id != current or (case.status == "done" and not sold):
            if charged != refunded:
                yield (
                    "payments",
                    f"It got no goods, but {charged} was charged and {refunded} refunded.",
                )
            continue
        if not sold:
            continue
        if amount != case.amount:
            yield "payments", f"Its total is {case.amount}, but its payment is for {amount}."
        if payment.charged_minor != payment.amount_minor * by_card:
            yield (
                "payments",
                f"Its {payment.method} payment is for {amount}, with {charged} charged.",
            )
        if payment.charged_minor and not payment.provider_id:
            yield "payments", f"{charged} was charged, but the provider's id for that is missing."
        if payment.refunded_minor > payment.charged_minor:
            yield "payments", f"{refunded} was refunded of {charged} charged."
        if payment.reversed and case.status == "done":
            yield "payments", "It is confirmed, but its payment is reversed."
        claimed = sum(note.amount_minor for note in not_withdrawn(notes))
        paid = sum(note.amount_minor for note in notes if note.state == "paid")
        if claimed > payment.amount_minor:
            yield "credits", f"They come to {shown(claimed)}, of {amount} paid or owed."
        if by_card and paid > payment.refunded_minor:
            yield "credits", f"{shown(paid)} is credited, but {refunded} was refunded."
        gone = committed_minor(notes)
        if payment.refunded_minor > gone and not payment.reversed:
            yield "credits", f"{refunded} was refunded, but {shown(gone)} is credited."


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
    charged, refunded = _amount(charged_minor, currency), _amount(refunded_minor, currency)
    return f"{charged} charged and {refunded} refunded"


def _amount(minor: int, currency: str) -> str:
    return f"{format_minor(minor, currency)} {currency}"


def _units(units: Units) -> str:
    return ", ".join(f"{n} {sku}" for sku, n in islice(units.items(), 5)) or "nothing"
