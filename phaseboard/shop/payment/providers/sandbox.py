"""A payment provider that moves no money, and keeps books of its own to be checked against."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from typing import Any

import sqlalchemy as sa

from phaseboard.blackboard.batching import Batcher
from phaseboard.contracts.errors import NotFound, Outage, Refused
from phaseboard.shop.payment.providers.provider import Intent, Provider
from phaseboard.storage import rows
from phaseboard.storage.database import Database
from phaseboard.storage.rows import Key, Ledger, Row, column, table

SLOW_SECONDS = 3
LOST_REPLY_SECONDS = 0.2
_GOOD_TOKENS = ("ok", "slow", "lost_reply")

books = table(
    "sandbox_payments",
    column("id", Key, primary_key=True),
    column("order_id", sa.Text, index=True),
    column("state", sa.Text),
    column("amount_minor", sa.BigInteger),
    column("currency", sa.Text),
    column("refunds", sa.JSON),  # {key: amount_minor}
)

Change = Callable[[Row], dict[str, Any]]


class Sandbox(Provider):
    def __init__(self, database: Database) -> None:
        self._database = database
        self._change = Batcher[tuple[str, Change], Intent](
            lambda changes: database.write(_apply, changes)
        )

    async def prepare(self, key: str, order_id: str, amount_minor: int, currency: str) -> Intent:
        # A new one each time, as a real provider would make once it has forgotten the key.
        new = {"order_id": order_id, "amount_minor": amount_minor, "currency": currency}
        new |= {"state": "prepared", "refunds": {}}
        return await self._change((f"sandbox_{secrets.token_hex(10)}", lambda _: new))

    async def confirm(self, intent_id: str, token: str, key: str) -> Intent:
        if token == "slow":
            await asyncio.sleep(SLOW_SECONDS)
        state = "succeeded" if token in _GOOD_TOKENS else "declined"
        intent = await self._change(
            (intent_id, lambda row: {"state": state} if row["state"] == "prepared" else {})
        )
        if token == "lost_reply":
            await asyncio.sleep(LOST_REPLY_SECONDS)
            raise Outage("provider_down", "The sandbox did not answer.")
        return intent

    async def void(self, intent_id: str) -> Intent:
        return await self._change(
            (intent_id, lambda row: {} if row["state"] == "succeeded" else {"state": "voided"})
        )

    async def refund(self, intent_id: str, amount_minor: int, key: str) -> Intent:
        def refund(row: Row) -> dict[str, Any]:
            refunds = {key: amount_minor} | row["refunds"]
            if row["state"] != "succeeded" or sum(refunds.values()) > row["amount_minor"]:
                raise Refused("refund_refused", "The sandbox cannot refund more than it took.")
            return {"refunds": refunds}

        return await self._change((intent_id, refund))

    async def look_up(self, intent_id: str) -> Intent:
        for row in await self._database.read(rows.fetch, books.c.id, [intent_id]):
            return _intent(row)
        raise NotFound("unknown_payment", f"The sandbox has no {intent_id}.")

    async def find(self, order_id: str) -> list[Intent]:
        return list(
            map(_intent, await self._database.read(rows.fetch, books.c.order_id, [order_id]))
        )

    async def charges(self, since_ms: int) -> AsyncIterator[list[Intent]]:
        query, after = sa.select(books).where(books.c.state == "succeeded"), ""
        while page := await self._database.read(rows.page_of, query, books.c.id, after):
            yield list(map(_intent, page))
            after = page[-1]["id"]

    async def aclose(self) -> None:
        self._change.close()


def _apply(conn: sa.Connection, changes: list[tuple[str, Change]]) -> list[Intent]:
    ledger = Ledger(conn, books.c.id, [intent_id for intent_id, _ in changes])
    intents = []
    for intent_id, change in changes:
        row = ledger.get(intent_id) or {"id": intent_id}
        if changed := change(row):
            ledger.put(row := row | changed)
        intents.append(_intent(row))
    ledger.save()
    return intents


def _intent(row: Row) -> Intent:
    money = (row["amount_minor"], row["currency"], sum(row["refunds"].values()))
    return Intent(row["id"], row["state"], *money, order_id=row["order_id"])
