"""Names each disagreement among orders, stock, payments and the provider.

The ledgers are compared in one snapshot, a page at a time. An order's money is judged only once
its case has ended or reached the warehouse, so work under way raises no alarm.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice

import msgspec
import sqlalchemy as sa

from phaseboard.ext.cases import CaseKey, Engine, Status, cases, page_of_cases
from phaseboard.ext.sql import every_page, load
from phaseboard.shop.books.account import Account, accounts_of
from phaseboard.shop.books.check_money import (
    Problems,
    check_entries,
    check_given_up,
    check_months,
    check_sale,
)
from phaseboard.shop.books.check_provider import check_provider
from phaseboard.shop.books.check_stock import check_stock
from phaseboard.shop.books.findings import MAX_FINDINGS, PAGE, Finding
from phaseboard.shop.books.tables import entries
from phaseboard.shop.fulfillment.tables import ShipmentRow, shipments
from phaseboard.shop.inventory.units import Units, add_up
from phaseboard.shop.orders.register import order_key
from phaseboard.shop.orders.tables import OrderRow, orders
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.payment.ledger import payments_by_holder
from phaseboard.shop.payment.tables import PaymentRow, payment_id, payments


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
    for column in (payments.c.order_id, shipments.c.order_id, entries.c.order_id):
        known = sa.exists().where(cases.c.key == order_key("") + column)
        for order_id in conn.scalars(sa.select(column).where(~known).limit(MAX_FINDINGS)):
            yield Finding(str(column.table.name), order_id, "There is no such order.")
    yield from check_stock(conn, sums)
    yield from check_months(conn)


def _orders(
    conn: sa.Connection, page: list[_Case], sums: dict[str, Counter[str]]
) -> Iterator[Finding]:
    found = {CaseKey.parse(case.key).id: case for case in page}
    goods = {row.id: row for row in load(conn, OrderRow, orders.c.id, found)}
    sent = defaultdict[str, list[Units]](list)
    for shipment in load(conn, ShipmentRow, shipments.c.order_id, found):
        sent[shipment.order_id].append(shipment.lines)
    runs = {id: case.run for id, case in found.items()}
    paid, accounts = payments_by_holder(conn, runs), accounts_of(conn, runs)
    for id, case in found.items():
        row = goods.get(id) or OrderRow(id, case.run)
        sums["held"].update(row.held)
        sums["awaits"].update(row.awaits)
        problems = (
            *_goods(case, row, add_up(sent[id])),
            *_money(case, id, paid[id], accounts.get(id)),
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


def _money(case: _Case, id: str, runs: list[PaymentRow], account: Account | None) -> Problems:
    sold, current = case.phase in ("fulfillment", "confirmation"), payment_id(id, case.run)
    given_up = case.status == "done" and not sold
    if sold and not account:
        lacking = "sale in the books" if any(row.id == current for row in runs) else "payment"
        yield "payments", f"It is in '{case.phase}', but has no {lacking}."
    chain = account.payments if account and not account.payment.passed_to else []
    if not (account and account.under_way):
        for payment in runs:
            if given_up or (payment.id != current and payment not in chain):
                yield from check_given_up(payment)
    if account:
        yield from check_entries(account, given_up)
        if sold and chain:
            yield from check_sale(account, case.amount, case.status == "done")


def _units(units: Units) -> str:
    return ", ".join(f"{n} {sku}" for sku, n in islice(units.items(), 5)) or "nothing"
