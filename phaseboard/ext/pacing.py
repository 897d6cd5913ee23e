"""Keeps jobs, and an App's other code, to a pace that they share with its tools."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from phaseboard.contracts.interrupts import Wait
from phaseboard.engine.engine import Engine
from phaseboard.tools.pacer import Pacer
from phaseboard.tools.pacing import Pace

__all__ = ["paced"]

_HOLD_SECONDS = 10


@asynccontextmanager
async def paced(engine: Engine, pace: Pace) -> AsyncIterator[None]:
    """Wait for a turn, however long that takes, and hold a place until the block ends.

        async with paced(engine, BANK_PACE):
            await bank.fetch_statement()

    Raises Outage while Redis is away. If the process dies, its place is freed after 10 seconds.
    """
    waiter, place = secrets.token_hex(8), None
    with closing(Pacer(engine.board)) as pacer:
        while not place:
            try:
                place = await pacer.enter(pace, waiter, _HOLD_SECONDS)
            except Wait as wait:
                await asyncio.sleep(wait.seconds or 0)
        try:
            yield
        finally:
            await place.leave()
