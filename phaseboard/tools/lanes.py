"""Lets one call at a time through each lane, oldest first, on the loop or on a thread."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager

from phaseboard.tools.threads import on_loop


class Lanes:
    def __init__(self, lock: threading.RLock) -> None:
        self._lock = lock
        # A lane that is in use, with those who wait for it.
        self._waiting: dict[str, deque[Future[None]] | None] = {}

    async def enter(self, lane: str) -> None:
        with self._lock:
            if lane not in self._waiting:
                self._waiting[lane] = None
                return
            waiting = self._waiting[lane] = self._waiting[lane] or deque()
            waiting.append(turn := Future[None]())
        try:
            await on_loop(asyncio.wrap_future, turn)
        except BaseException:
            if not turn.cancel():  # the lane had just been handed over
                self.leave(lane)
            raise

    @asynccontextmanager
    async def held(self, lane: str) -> AsyncIterator[None]:
        await self.enter(lane)
        try:
            yield
        finally:
            self.leave(lane)

    def leave(self, lane: str) -> None:
        with self._lock:
            while waiting := self._waiting[lane]:
                if (turn := waiting.popleft()).set_running_or_notify_cancel():
                    turn.set_result(None)
                    return
            del self._waiting[lane]
