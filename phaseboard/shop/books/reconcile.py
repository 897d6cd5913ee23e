"""Names each disagreement among orders, stock, payments and the provider.

The ledgers are compared in one snapshot, a page at a time. An order's money is judged only once
its case has ended or reached the warehouse, so work under way raises no alarm.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import sqlalchemy as sa

from phaseboard.blackboard.records import CaseKey
from phaseboard.blackboard.tables import cases
from phaseboard.contracts.errors import Outage
from phaseboard.contracts.rules import describe
from phaseboard.engine.engine import Engine
from phaseboard.shop import tables
from phaseboard.shop.inventory.ledger import remaining
from phaseboard.shop.orders.money import format_minor
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.payment.ledger import payment_id
from phaseboard.shop.payment.providers.provider import Provider
from phaseboard.shop.refunds import tools as credits
from phaseboard.shop.settings import ShopSettings
from phaseboard.storage import rows
from phaseboard.storage.rows import Row, page_of

MAX_FINDINGS = 1000
# Stripe allows 25 calls a second in test mode, and shoppers' payments need their share.
ASKED_AT_ONCE = 8
DAY_MS = 86_400_000

_PREFIX = CaseKey(ORDER.name, "").text
_CASE = ("key", "run", "phase", "status", "amount")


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
    table = tables.payments.c
    since_ms = 0 if provider_days is None else engine.board.now_ms() - provider_days * DAY_MS
    query = sa.select(tables.payments).where(
        table.provider_id.is_not(None), table.at_ms >= since_ms
    )
    after = ""
    while len(findings) < MAX_FINDINGS and (
        page := await engine.database.read(page_of, query, table.id, after)
    ):
        after = page[-1]["id"]
        for start in range(0, len(page), ASKED_AT_ONCE):
            asked = (_ask(engine, row) for row in page[start : start + ASKED_AT_ONCE])
            findings += filter(None, await asyncio.gather(*asked))
    if provider_days != 0 and engine.resources.use(ShopSettings).payments:
        findings += [each async for each in _strays(engine, max(0, since_ms))]
    return findings[:MAX_FINDINGS]


async def _strays(engine: Engine, since_ms: int) -> AsyncIterator[Finding]:
    """A payment's id is stored before it can succeed, so one under way is never taken for these."""
    provider, read = engine.resources.use(Provider), engine.database.read
    async for page in provider.charges(since_ms):
        found = await engine.cases(ORDER.name, list({each.order_id for each in page}))
        runs = [payment_id(case.id, run + 1) for case in found for run in range(case.run)]
        known = {row["provider_id"] for row in await read(rows.fetch, tables.payments.c.id, runs)}
        for stray in [await provider.look_up(each.id) for each in page if each.id not in known]:
            if kept := stray.amount_minor - stray.refunded_minor:
                amount = _amount(kept, {"currency": stray.currency})
                message = f"It holds {amount} on {stray.id}, of which we have no record."
                yield Finding("provider", stray.order_id, message)


def _pages(conn: sa.Connection, query: sa.Select[Any], key: sa.Column[Any]) -> Iterator[list[Row]]:
    after = ""
    while page := page_of(conn, query, key, after):
        yield page
        after = page[-1][key.name]


def _ledgers(conn: sa.Connection) -> Iterator[Finding]:
    sums = defaultdict[str, Counter[str]](Counter)  # by what is summed, then by SKU
    query = sa.select(*(cases.c[name] for name in _CASE))
    orders = query.where(cases.c.key > _PREFIX, cases.c.key < _PREFIX + "\U0010ffff")
    for page in _pages(conn, orders, cases.c.key):
        yield from _orders(conn, page, sums)
    for column in (tables.payments.c.order_id, tables.shipments.c.order_id):
        known = sa.exists().where(cases.c.key == _PREFIX + column)
        for order_id in conn.scalars(sa.select(column).where(~known).limit(MAX_FINDINGS)):
            yield Finding(column.table.name, order_id, "There is no such order.")

    movements = tables.movements.c
    for page in _pages(conn, sa.select(movements.id, movements.lines), movements.id):
        for movement in page:
            for sku, (on_hand, reserved) in movement["lines"].items():
                sums["on_hand"][sku] += on_hand
                sums["reserved"][sku] += reserved
    claims = tables.backorders.c
    by_sku = sa.select(claims.sku, claims.covered, sa.func.sum(claims.units))
    for sku, covered, units in conn.execute(by_sku.group_by(claims.sku, claims.covered)):
        sums["awaited"][sku] += int(units)
        sums["earmarked"][sku] += int(units) * covered
    for page in _pages(conn, sa.select(tables.products), tables.products.c.sku):
        for product in page:
            yield from _product(product, sums)
    for sku in sorted({sku for units in sums.values() for sku in +units}):
        yield Finding("stock", sku, "It has stock in the ledger, but is not in the catalog.")


def _product(product: Row, sums: dict[str, Counter[str]]) -> Iterator[Finding]:
    for column, summed, source in (
        ("on_hand", "on_hand", "its movements"),
        ("reserved", "reserved", "its movements"),
        ("reserved", "held", "what orders hold"),
        ("awaited", "awaited", "its queue"),
        ("awaited", "awaits", "what orders wait for"),
        ("earmarked", "earmarked", "its queue"),
    ):
        if (units := sums[summed].pop(product["sku"], 0)) != product[column]:
            message = f"{column} is {product[column]}, but {units} by {source}."
            yield Finding("stock", product["sku"], message)


def _orders(
    conn: sa.Connection, page: list[Row], sums: dict[str, Counter[str]]
) -> Iterator[Finding]:
    def by_order(key: sa.Column[Any], values: list[str], name: str) -> dict[str, list[Row]]:
        found = defaultdict[str, list[Row]](list)
        for row in rows.fetch(conn, key, values):
            found[row[name]].append(row)
        return found

    found = {case["key"].removeprefix(_PREFIX): case for case in page}
    runs = [payment_id(id, run + 1) for id, case in found.items() for run in range(case["run"])]
    goods = by_order(tables.orders.c.id, list(found), "id")
    shipments = by_order(tables.shipments.c.order_id, list(found), "order_id")
    payments = by_order(tables.payments.c.id, runs, "order_id")
    notes = by_order(tables.credit_notes.c.order_id, list(found), "order_id")
    for id, case in found.items():
        row = next(iter(goods[id]), None)
        if row:
            sums["held"].update(row["held"])
            sums["awaits"].update(row["awaits"])
        problems = (
            *_goods(case, row, shipments[id]),
            *_money(case, payment_id(id, case["run"]), payments[id], notes[id]),
        )
        yield from (Finding(ledger, id, message) for ledger, message in problems)


def _goods(case: Row, row: Row | None, shipments: list[Row]) -> Iterator[tuple[str, str]]:
    phase, shipped = case["phase"], Counter(row and row["shipped"])
    if (sent := credits.added(each["lines"] for each in shipments)) != shipped:
        yield "shipments", f"They add up to {_units(sent)}, but {_units(shipped)} left the stock."
    if row and (extra := shipped - Counter(row["wanted"])):
        yield "orders", f"It shipped {_units(extra)} more than was ordered."
    if case["status"] != "done":
        return
    if row and (kept := row["held"] or row["awaits"]):
        yield "orders", f"It ended in '{phase}', but still holds {_units(kept)}."
    if phase != "confirmation":
        if shipped:
            yield "orders", f"It ended in '{phase}', but shipped {_units(shipped)}."
    elif not row or row["wanted"] is None or row["cancelled"]:
        yield "orders", "It is confirmed, but has no reservation that stands."
    elif left := remaining(row):
        yield "orders", f"It is confirmed, but {_units(left)} never shipped."


def _money(
    case: Row, current: str, payments: list[Row], notes: list[Row]
) -> Iterator[tuple[str, str]]:
    sold = case["phase"] in ("fulfillment", "confirmation")
    if sold and all(payment["id"] != current for payment in payments):
        yield "payments", f"It is in '{case['phase']}', but has no payment."
    for payment in payments:
        amount, charged, refunded = (
            _amount(payment[f"{name}_minor"], payment) for name in ("amount", "charged", "refunded")
        )
        by_card = payment["method"] == "card"
        if payment["id"] != current or (case["status"] == "done" and not sold):
            if charged != refunded:
                yield (
                    "payments",
                    f"It got no goods, but {charged} was charged and {refunded} refunded.",
                )
            continue
        if not sold:
            continue
        if amount != case["amount"]:
            yield "payments", f"Its total is {case['amount']}, but its payment is for {amount}."
        if payment["charged_minor"] != payment["amount_minor"] * by_card:
            yield (
                "payments",
                f"Its {payment['method']} payment is for {amount}, with {charged} charged.",
            )
        if payment["charged_minor"] and not payment["provider_id"]:
            yield "payments", f"{charged} was charged, but the provider's id for that is missing."
        if payment["refunded_minor"] > payment["charged_minor"]:
            yield "payments", f"{refunded} was refunded of {charged} charged."
        if payment["reversed"] and case["status"] == "done":
            yield "payments", "It is confirmed, but its payment is reversed."
        claimed = sum(note["amount_minor"] for note in credits.live(notes))
        paid = sum(note["amount_minor"] for note in notes if note["state"] == "paid")
        if claimed > payment["amount_minor"]:
            yield "credits", f"They come to {_amount(claimed, payment)}, of {amount} paid or owed."
        if by_card and paid > payment["refunded_minor"]:
            yield "credits", f"{_amount(paid, payment)} is credited, but {refunded} was refunded."
        gone = sum(note["amount_minor"] for note in notes if note["state"] in credits.COMMITTED)
        if payment["refunded_minor"] > gone and not payment["reversed"]:
            yield "credits", f"{refunded} was refunded, but {_amount(gone, payment)} is credited."


async def _ask(engine: Engine, payment: Row) -> Finding | None:
    """A difference counts only if nothing was under way, before or after a second look."""
    if not await _difference(engine, payment):
        return None
    before = await _at_rest(engine, payment)
    found = before and await _difference(engine, before)
    if found and await _at_rest(engine, payment) == before:
        return Finding("provider", payment["order_id"], found)
    return None


async def _difference(engine: Engine, payment: Row) -> str | None:
    try:
        intent = await engine.resources.use(Provider).look_up(payment["provider_id"])
    except Outage:
        raise
    except Exception as error:
        return f"It cannot find {payment['provider_id']}: {describe(error)}"
    charged = intent.amount_minor if intent.state == "succeeded" else 0
    theirs, ours = (
        f"{_amount(minor[0], money)} charged and {_amount(minor[1], money)} refunded"
        for minor, money in (
            ((charged, intent.refunded_minor), {"currency": intent.currency}),
            ((payment["charged_minor"], payment["refunded_minor"]), payment),
        )
    )
    return None if theirs == ours else f"It has {theirs} on {intent.id}, and we have {ours}."


async def _at_rest(engine: Engine, payment: Row) -> Row | None:
    """The payment as it is now, unless it is being charged, refunded or reversed."""
    order_id, read = payment["order_id"], engine.database.read
    moving = ("payment_processing", "payment_reversal")
    if any(case.current_phase in moving for case in await engine.cases(ORDER.name, [order_id])):
        return None
    if any(note["state"] == "paying" for note in await read(credits.notes_of, order_id)):
        return None
    return (await read(rows.fetch, tables.payments.c.id, [payment["id"]]))[0]


def _amount(minor: int, of: Row) -> str:
    return f"{format_minor(minor, of['currency'])} {of['currency']}"


def _units(units: dict[str, int]) -> str:
    return ", ".join(f"{n} {sku}" for sku, n in islice(units.items(), 5)) or "nothing"
