"""Timeouts for many calls of one length, which share one timer. A timer each would cost more than
all of a call's gates."""

import asyncio
from collections.abc import Awaitable
from contextvars import Context
from typing import Any, TypeVar

T = TypeVar("T")


class TimedOut(Exception):
    """Unlike TimeoutError, it cannot have come from what was awaited."""


class Timeouts:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        # Oldest first, so they are also in the order in which they are due.
        self._due: dict[asyncio.Task[Any], float] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def within(self, work: Awaitable[T]) -> T:
        """Like `asyncio.timeout`, for a task that is within no other of these."""
        task = asyncio.current_task()
        assert task
        loop, cancels = task.get_loop(), task.cancelling()
        self._due[task] = loop.time() + self._seconds
        if self._timer is None:
            self._timer = loop.call_later(self._seconds, self._expire, loop, context=Context())
        try:
            return await work
        except asyncio.CancelledError:
            if task not in self._due and task.cancelling() <= cancels + 1:
                raise TimedOut from None
            raise
        finally:
            if self._due.pop(task, None) is None:
                task.uncancel()

    def _expire(self, loop: asyncio.AbstractEventLoop) -> None:
        self._timer = None
        for task, at in list(self._due.items()):
            if (left := at - loop.time()) > 0:
                self._timer = loop.call_later(left, self._expire, loop)
                return
            del self._due[task]
            task.cancel()
