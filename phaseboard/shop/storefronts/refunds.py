"""Writes down the refunds that a web shop has made. No card is ever refunded on its word."""

from contextlib import suppress
from decimal import Decimal

import sqlalchemy as sa

from phaseboard import Case, Conflict, Invalid
from phaseboard.ext.cases import Engine, Outbox
from phaseboard.ext.sql import load
from phaseboard.ext.values import from_minor
from phaseboard.shop.books.account import account_of
from phaseboard.shop.orders.money import exact_minor
from phaseboard.shop.orders.tables import OrderRow, orders
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.refunds.credits import open_credit
from phaseboard.shop.refunds.requests import Refund
from phaseboard.shop.storefronts.statuses import as_invalid_order

# Shopify waits five seconds for an answer.
SETTLE_SECONDS = 2


async def record_refunds(
    engine: Engine, order_id: str, refunds: dict[str, str], actor: str
) -> None:
    """`refunds` has "amount currency" by id. One not taken yet is tried with the next."""
    latest = await engine.read(_latest, order_id)
    for case in await engine.cases(ORDER.name, [latest], SETTLE_SECONDS):
        await engine.write(_record, case, refunds, actor)


def _latest(conn: sa.Connection, order_id: str) -> str:
    for row in load(conn, OrderRow, orders.c.id, [order_id]):
        if row.cancelled and row.replaced_by:
            return _latest(conn, row.replaced_by)
    return order_id


def _record(
    conn: sa.Connection, outbox: Outbox, case: Case, refunds: dict[str, str], actor: str
) -> None:
    account = account_of(conn, case.id, case.run)
    if not account or account.payment.method == "card":
        return
    known = {note.id: note.amount_minor for note in account.notes}
    # A revision has credited its difference already, and the shop's refund is that money moving.
    ahead = sum(n.amount_minor for n in account.notes if n.kind == "revision" and n.committed)
    for id, stated in refunds.items():
        amount, _, currency = stated.partition(" ")
        if currency != account.payment.currency:
            continue
        with suppress(Conflict, Invalid), as_invalid_order():
            minor, name = exact_minor(Decimal(amount), currency), f"source-{id}"
            ahead -= (covered := min(ahead, minor - known.get(name, 0)))
            if name not in known and minor > covered:
                refund = Refund(id=name, amount=from_minor(minor - covered, currency))
                open_credit(conn, outbox, case.id, case.run, refund, actor)
