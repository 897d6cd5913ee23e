"""The payments ledger. Changes made at the same moment share one SQL transaction."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from msgspec.structs import replace

from phaseboard import Case, Database, Park, Resources, Undo
from phaseboard.ext.cases import Batcher, Engine, restored_ms
from phaseboard.ext.sql import LockedRows, load
from phaseboard.shop.books.entries import book_sales
from phaseboard.shop.books.tables import EntryRow
from phaseboard.shop.orders.register import accepted_us
from phaseboard.shop.orders.workflow import order_brief
from phaseboard.shop.payment.providers.provider import Intent
from phaseboard.shop.payment.tables import PaymentRow, payment_id, payments
from phaseboard.shop.settings import ShopSettings

# For this long after a restore, a new order may be one that the backup never saw, sent again.
RESENT_MS = 30 * 86_400_000

# Given the row under its lock, a changed copy to store, or else the same row.
Edit = Callable[[PaymentRow], PaymentRow]


class Change(NamedTuple):
    payment_id: str
    edit: Edit
    # Makes the row to edit, if none is stored.
    blank: Callable[[], PaymentRow]
    # Booked along with the edit, if that leaves the sale paid or invoiced.
    sale: EntryRow | None = None

    @classmethod
    def of(cls, order: Case, edit: Edit, sale: EntryRow | None = None) -> "Change":
        """A change to the payment of the order's current run."""
        return cls(payment_id(order.id, order.run), edit, lambda: _blank(order), sale)


class PaymentLedger:
    def __init__(self, database: Database, now_ms: Callable[[], int], zone: ZoneInfo) -> None:
        self._database = database
        self._looked_for_restore = False
        self._restored_ms: int | None = None
        self._apply = Batcher[Change, PaymentRow](
            lambda changes: database.write(apply_changes, changes, now_ms(), zone)
        )

    async def change(self, order: Case, edit: Edit) -> PaymentRow:
        return await self._apply(Change.of(order, edit))

    async def follow(
        self, payment: PaymentRow, intent: Intent, sale: EntryRow | None = None
    ) -> PaymentRow:
        """Write down what the provider says. Amounts only go up, so a late answer undoes none."""

        def follow(row: PaymentRow) -> PaymentRow:
            return replace(
                row,
                charged_minor=max(row.charged_minor, intent.charged_minor),
                refunded_minor=max(row.refunded_minor, intent.refunded_minor),
            )

        return await self._apply(Change(payment.id, follow, lambda: payment, sale))

    async def restored_ms(self) -> int | None:
        """When the database came from a backup, if it did."""
        if not self._looked_for_restore:
            self._restored_ms = await self._database.read(restored_ms)
            self._looked_for_restore = True
        return self._restored_ms

    async def restored(self, order: Case) -> bool:
        """True if the database came from a backup that may have missed this order's payment."""
        if (since_ms := await self.restored_ms()) is None:
            return False
        at_us = await self._database.read(accepted_us, order.id)
        return at_us is None or at_us < (since_ms + RESENT_MS) * 1000

    async def aclose(self) -> None:
        self._apply.close()


def open_ledger(resources: Resources) -> PaymentLedger:
    engine = resources.use(Engine)
    return PaymentLedger(engine.database, engine.now_ms, resources.use(ShopSettings).timezone)


def find_payment(conn: sa.Connection, order_id: str, run: int) -> PaymentRow | None:
    return next(iter(load(conn, PaymentRow, payments.c.id, [payment_id(order_id, run)])), None)


def payments_by_order(
    conn: sa.Connection, runs: Mapping[str, int]
) -> defaultdict[str, list[PaymentRow]]:
    """The payments of all runs of these orders, given the number of each one's current run."""
    ids = [payment_id(order_id, run + 1) for order_id, last in runs.items() for run in range(last)]
    found = defaultdict[str, list[PaymentRow]](list)
    for row in load(conn, PaymentRow, payments.c.id, ids):
        found[row.order_id].append(row)
    return found


def payments_by_holder(
    conn: sa.Connection, runs: Mapping[str, int]
) -> defaultdict[str, list[PaymentRow]]:
    """Likewise, but a payment that a revision took over counts as the revision's."""
    own = [row for rows in payments_by_order(conn, runs).values() for row in rows]
    kept = load(conn, PaymentRow, payments.c.id, {id for row in own for id in row.kept or ()})
    found = defaultdict[str, list[PaymentRow]](list)
    for row in {row.id: row for row in (*kept, *own)}.values():
        found[row.holder].append(row)
    return found


def payments_of(conn: sa.Connection, order: Case) -> list[PaymentRow]:
    return payments_by_order(conn, {order.id: order.run})[order.id]


def apply_changes(
    conn: sa.Connection, changes: list[Change], now_ms: int, zone: ZoneInfo
) -> list[PaymentRow]:
    locked = LockedRows(conn, PaymentRow, payments.c.id, [each.payment_id for each in changes])
    results, sales = [], []
    for key, edit, blank, sale in changes:
        before = locked.get(key) or blank()
        if (row := edit(before)) is not before:
            locked.put(row)
            if sale and row.taken_minor + sale.gift_minor == sale.total_minor:
                row.gift_minor = sale.gift_minor
                sales.append(replace(sale, provider_id=row.provider_id))
        results.append(row)
    locked.save()
    book_sales(conn, sales, now_ms, zone)
    return results


def undone(row: PaymentRow) -> PaymentRow:
    return replace(row, reversed=True)


def objection(row: PaymentRow, amount_minor: int) -> Undo | Park | None:
    """Why this row must not be used to collect that amount."""
    if row.reversed:
        return Undo("reversed", "The payment has already been undone.")
    if row.amount_minor not in (0, amount_minor):
        message = "The order's total has changed since its payment was begun. Cancel it."
        return Park("amount_changed", message)
    return None


def _blank(order: Case) -> PaymentRow:
    brief, key = order_brief(order), payment_id(order.id, order.run)
    return PaymentRow(key, order.id, order.now_ms, brief.payment.method, brief.currency)
