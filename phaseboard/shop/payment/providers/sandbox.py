"""A payment provider that moves no money, and keeps books of its own to be checked against."""

import asyncio
import secrets
from collections.abc import Callable
from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from phaseboard import Database, NotFound, Outage, Refused
from phaseboard.ext.cases import Batcher
from phaseboard.ext.sql import LockedRows, Page, load, page_by_key
from phaseboard.shop.payment.providers.provider import Intent, Provider
from phaseboard.shop.payment.providers.tables import SandboxRow, sandbox_payments

SLOW_SECONDS = 3
LOST_REPLY_SECONDS = 0.2
_GOOD_TOKENS = ("ok", "slow", "lost_reply")
PAGE = 500


class _Change(NamedTuple):
    intent_id: str
    # Given the row under its lock, a changed copy to store, or else the same row.
    edit: Callable[[SandboxRow], SandboxRow]


class Sandbox(Provider):
    def __init__(self, database: Database) -> None:
        self._database = database
        self._write = Batcher[SandboxRow | _Change, Intent](
            lambda writes: database.write(_apply, writes)
        )

    async def prepare(
        self, key: str, order_id: str, amount_minor: int, currency: str, token: str = ""
    ) -> Intent:
        # A new one each time, as a real provider would make once it has forgotten the key.
        id = f"sandbox_{secrets.token_hex(10)}"
        return await self._write(SandboxRow(id, order_id, "prepared", amount_minor, currency, {}))

    async def confirm(self, intent_id: str, token: str, key: str, away: bool = False) -> Intent:
        card = token.rpartition("/")[2]  # a saved one has its customer in front

        def confirm(row: SandboxRow) -> SandboxRow:
            state = "succeeded" if card in _GOOD_TOKENS else "declined"
            return replace(row, state=state) if row.state == "prepared" else row

        if card == "slow":
            await asyncio.sleep(SLOW_SECONDS)
        intent = await self._write(_Change(intent_id, confirm))
        if card == "lost_reply":
            await asyncio.sleep(LOST_REPLY_SECONDS)
            raise Outage("provider_down", "The sandbox did not answer.")
        return intent

    async def void(self, intent_id: str) -> Intent:
        def void(row: SandboxRow) -> SandboxRow:
            return row if row.state == "succeeded" else replace(row, state="voided")

        return await self._write(_Change(intent_id, void))

    async def refund(self, intent_id: str, amount_minor: int, key: str) -> Intent:
        def refund(row: SandboxRow) -> SandboxRow:
            if key in row.refunds:
                return row
            left_minor = row.amount_minor - sum(row.refunds.values())
            if row.state != "succeeded" or amount_minor > left_minor:
                raise Refused("refund_refused", "The sandbox cannot refund more than it took.")
            if row.dispute == "open" or amount_minor > left_minor - row.disputed_minor:
                raise Refused("disputed", "The sandbox cannot refund money that is disputed.")
            return replace(row, refunds=row.refunds | {key: amount_minor})

        return await self._write(_Change(intent_id, refund))

    async def look_up(self, intent_id: str) -> Intent:
        for row in await self._database.read(load, SandboxRow, sandbox_payments.c.id, [intent_id]):
            return _intent(row)
        raise NotFound("unknown_payment", f"The sandbox has no {intent_id}.")

    async def find(self, order_id: str) -> list[Intent]:
        found = await self._database.read(load, SandboxRow, sandbox_payments.c.order_id, [order_id])
        return list(map(_intent, found))

    async def payments(self, since_ms: int, cursor: str | None) -> Page[Intent]:
        query, key = sa.select(sandbox_payments), sandbox_payments.c.id
        page = await self._database.read(page_by_key, SandboxRow, query, key, cursor, PAGE)
        return Page(list(map(_intent, page.items)), page.next)

    async def aclose(self) -> None:
        self._write.close()


def _apply(conn: sa.Connection, writes: list[SandboxRow | _Change]) -> list[Intent]:
    """Add each new row, and make each change."""
    changed = [each.intent_id for each in writes if isinstance(each, _Change)]
    locked = LockedRows(conn, SandboxRow, sandbox_payments.c.id, changed)
    intents = []
    for each in writes:
        row = each.edit(locked.rows[each.intent_id]) if isinstance(each, _Change) else each
        if row is not locked.get(row.id):
            locked.put(row)
        intents.append(_intent(row))
    locked.save()
    return intents


def _intent(row: SandboxRow) -> Intent:
    money = (row.amount_minor, row.currency, sum(row.refunds.values()))
    return Intent(
        row.id,
        row.state,
        *money,
        order_id=row.order_id,
        dispute=row.dispute,
        disputed_minor=row.disputed_minor,
    )
