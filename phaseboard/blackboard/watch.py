"""Lets a caller wait until cases are done, waiting or parked."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from phaseboard.blackboard.board import Blackboard
from phaseboard.blackboard.case_hash import CaseHash
from phaseboard.blackboard.link import Link
from phaseboard.contracts.errors import Outage
from phaseboard.contracts.statuses import SETTLED

# Redis does not keep a message that nobody heard, so waiters also look for themselves.
LOOK_SECONDS = 1.0


class Waiter:
    def __init__(self, keys: Sequence[str]) -> None:
        self.unheard = set(keys)
        self.all_heard = asyncio.Event()


class Watch:
    def __init__(self, board: Blackboard) -> None:
        self._board = board
        self._waiters: dict[str, set[Waiter]] = {}
        self._listeners: list[asyncio.Task[None]] = []

    async def settled(self, keys: Sequence[str], seconds: float) -> dict[str, CaseHash]:
        """The cases that exist, once all have settled or the time is up."""
        loop = asyncio.get_running_loop()
        end = loop.time() + seconds
        found: dict[str, CaseHash] = {}
        while True:
            with self.expect(keys) as waiter:
                read = await self._board.read(keys)
                found |= read
                keys = [key for key, case in read.items() if case.status not in SETTLED]
                if not keys or loop.time() >= end:
                    return found
                waiter.unheard.intersection_update(keys)
                await self.hear(waiter, end - loop.time())

    @contextmanager
    def expect(self, keys: Sequence[str]) -> Iterator[Waiter]:
        if not self._listeners:
            links = [partition.link for partition in self._board.partitions]
            self._listeners = [asyncio.create_task(self._listen(link)) for link in links]
        waiter = Waiter(keys)
        watched = list(waiter.unheard)
        for key in watched:
            self._waiters.setdefault(key, set()).add(waiter)
        try:
            yield waiter
        finally:
            for key in watched:
                self._waiters[key].discard(waiter)
                if not self._waiters[key]:
                    del self._waiters[key]

    async def hear(self, waiter: Waiter, seconds: float) -> None:
        if waiter.unheard:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(seconds, LOOK_SECONDS)):
                    await waiter.all_heard.wait()

    async def close(self) -> None:
        for listener in self._listeners:
            listener.cancel()
        await asyncio.gather(*self._listeners, return_exceptions=True)

    async def _listen(self, link: Link) -> None:
        while True:
            with suppress(Outage):
                async for message in link.listen("settled"):
                    # Having just subscribed, we may have missed anything.
                    for key in message.split("\n") if message else self._waiters:
                        for waiter in self._waiters.get(key, ()):
                            waiter.unheard.discard(key)
                            if not waiter.unheard:
                                waiter.all_heard.set()
            await asyncio.sleep(LOOK_SECONDS)
