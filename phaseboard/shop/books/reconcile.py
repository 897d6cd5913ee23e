"""Names each disagreement among orders, stock, payments and the provider.

The ledgers are compared in one snapshot, a page at a time. An order's money is judged only once
its case has ended or reached the warehouse, so work under way raises no alarm.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice

import msgspec
import sqlalchemy as sa

from phaseboard.ext.cases import CaseKey, Engine, Status, cases, page_of_cases
from phaseboard.ext.sql import every_page, load
from phaseboard.shop.books.check_provider import check_provider
from phaseboard.shop.books.check_stock import check_stock
from phaseboard.shop.books.findings import MAX_FINDINGS, PAGE, Finding, describe_amount
from phaseboard.shop.fulfillment.tables import ShipmentRow, shipments
from phaseboard.shop.inventory.units import Units, add_up
from phaseboard.shop.orders.register import order_key
from phaseboard.shop.orders.tables import OrderRow, orders
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.payment.ledger import payment_id, payments_by_order
from phaseboard.shop.payment.tables import PaymentRow, payments
from phaseboard.shop.refunds.notes import committed_minor, not_withdrawn, notes_by_order
from phaseboard.shop.refunds.tables import CreditNoteRow


class _Case(msgspec.Struct, gc=False):
    key: str
    run: int
    phase: str
    status: Status
    amount: str | None


async def reconcile(engine: Engine, provider_days: int | None = None) -> list[Finding]:
    """At most MAX_FINDINGS. `provider_days` asks the provider only about payments that recent."""

    def compare() -> list[Finding]:
        with engine.database.snapshot() as conn:
            return list(islice(_ledgers(conn), MAX_FINDINGS))

    await engine.catch_up()
    findings = await asyncio.to_thread(compare)
    return (findings + await check_provider(engine, provider_days))[:MAX_FINDINGS]


def _ledgers(conn: sa.Connection) -> Iterator[Finding]:
    sums = defaultdict[str, Counter[str]](Counter)  # by what is summed, then by SKU
    for page in every_page(lambda cursor: page_of_cases(conn, _Case, ORDER.name, cursor, PAGE)):
        yield from _orders(conn, page, sums)
    for column in (payments.c.order_id, shipments.c.order_id):
        known = sa.exists().where(cases.c.key == order_key("") + column)
        for order_id in conn.scalars(sa.select(column).where(~known).limit(MAX_FINDINGS)):
            yield Finding(str(column.table.name), order_id, "There is no such order.")
    yield from check_stock(conn, sums)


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
        shown = partial(describe_amount, currency=payment.currency)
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


def _units(units: Units) -> str:
    return ", ".join(f"{n} {sku}" for sku, n in islice(units.items(), 5)) or "nothing"
