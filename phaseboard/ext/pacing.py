"""Keeps jobs, and an App's other code, to a pace that they share with its tools."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from phaseboard.contracts.interrupts import Wait
from phaseboard.engine.engine import Engine
from phaseboard.tools.call import Call
from phaseboard.tools.pacing import Pace

__all__ = ["paced"]

_HOLD_SECONDS = 10


@asynccontextmanager
async def paced(engine: Engine, pace: Pace, call: Call[Any] | None = None) -> AsyncIterator[None]:
    """Wait for a turn, however long that takes, and hold a place until the block ends.

        async with paced(engine, BANK_PACE):
            await bank.fetch_statement()

    An idempotent tool may pass its `call`. A long wait then raises Wait, so that its case gives up
    its worker, and the call keeps its place in line until the tool runs again.

    Raises Outage while Redis is away. If the process dies, its place is freed after 10 seconds.
    """
    waiter = call.key if call and call.key else secrets.token_hex(8)
    case, place = call.case.key if call else "", None
    while not place:
        try:
            place = await engine.toolbox.pacer.enter(pace, waiter, _HOLD_SECONDS, case)
        except Wait as wait:
            if call:
                raise
            await asyncio.sleep(wait.seconds or 0)
    try:
        yield
    finally:
        await place.leave()
