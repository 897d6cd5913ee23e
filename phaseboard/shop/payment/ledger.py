"""The payments ledger. Changes made at the same moment share one SQL transaction."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from phaseboard.blackboard.batching import Batcher
from phaseboard.blackboard.tables import cases, facts
from phaseboard.contracts.interrupts import Park, Undo
from phaseboard.phases.case import Case
from phaseboard.shop import tables
from phaseboard.shop.orders.workflow import order_brief
from phaseboard.shop.payment.providers.provider import Intent
from phaseboard.storage import rows
from phaseboard.storage.database import Database
from phaseboard.storage.rows import Ledger, Row

# For this long after a restore, a new order may be one that the backup never saw, sent again.
RESENT_MS = 30 * 86_400_000

# Given the row under its lock, the columns to set.
Change = Callable[[Row], dict[str, Any]]


class PaymentLedger:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._restore: list[Row] | None = None
        self._change = Batcher[tuple[Case, Change], Row](
            lambda changes: database.write(apply, changes)
        )

    async def change(self, case: Case, change: Change) -> Row:
        return await self._change((case, change))

    async def restored(self, case: Case) -> bool:
        """True if the database came from a backup that may have missed this order's payment."""
        read = self._database.read
        if self._restore is None:
            self._restore = await read(rows.fetch, facts.c.name, ["restored_ms"])
        if not self._restore:
            return False
        until_us = (int(self._restore[0]["value"]) + RESENT_MS) * 1000
        found = await read(rows.fetch, cases.c.key, [case.key], "accepted_us")
        return all(each["accepted_us"] < until_us for each in found)

    async def follow(self, case: Case, intent: Intent) -> Row:
        """Write down what the provider says. Here money only goes up, so old news changes none."""

        def follow(row: Row) -> dict[str, Any]:
            charged = intent.amount_minor if intent.state == "succeeded" else 0
            return {
                "charged_minor": max(row["charged_minor"], charged),
                "refunded_minor": max(row["refunded_minor"], intent.refunded_minor),
            }

        return await self.change(case, follow)

    async def aclose(self) -> None:
        self._change.close()


def payment_id(order_id: str, run: int) -> str:
    return f"{order_id}/{run}"


def of_order(conn: sa.Connection, case: Case) -> list[Row]:
    """The rows of all of the order's runs."""
    ids = [payment_id(case.id, run + 1) for run in range(case.run)]
    return rows.fetch(conn, tables.payments.c.id, ids)


def apply(conn: sa.Connection, changes: list[tuple[Case, Change]]) -> list[Row]:
    ids = [payment_id(case.id, case.run) for case, _ in changes]
    ledger = Ledger(conn, tables.payments.c.id, ids)
    results = []
    for key, (case, change) in zip(ids, changes, strict=True):
        row = ledger.get(key) or _blank(key, case)
        if changed := change(row):
            ledger.put(row := row | changed)
        results.append(row)
    ledger.save()
    return results


def objection(row: Row, amount_minor: int) -> Undo | Park | None:
    """Why this row must not be used to collect that amount."""
    if row["reversed"]:
        return Undo("reversed", "The payment has already been undone.")
    if row["amount_minor"] not in (0, amount_minor):
        message = "The order's total has changed since its payment was begun. Cancel it."
        return Park("amount_changed", message)
    return None


def _blank(key: str, case: Case) -> Row:
    order = order_brief(case)
    return {
        "id": key,
        "order_id": case.id,
        "at_ms": case.now_ms,
        "method": order.payment.method,
        "currency": order.currency,
        "amount_minor": 0,
        "provider_id": None,
        "charged_minor": 0,
        "refunded_minor": 0,
        "reversed": False,
    }
