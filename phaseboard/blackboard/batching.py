"""Serves the requests made at the same moment in one go, and never waits to fill a batch."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from structlog.contextvars import bind_contextvars, get_contextvars

from phaseboard.contracts.errors import Outage
from phaseboard.contracts.interrupts import Interrupt

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class Batcher(Generic[Item, Answer]):
    """Turns calls made at the same moment into one call of `serve`, such as one transaction.

        save = Batcher[Claim, bool](lambda claims: database.write(save_claims, claims))
        is_new = await save(claim)

    `serve` returns an answer or an exception for each item. One batch is served at a time, so the
    next grows for as long as this one takes, until the `size`s of its items add up to `limit`.
    If `serve` raises, the batch is halved until the culprit is alone. An Outage or a TimeoutError
    fails the whole batch at once.
    """

    def __init__(
        self,
        serve: Callable[[list[Item]], Awaitable[Sequence[Answer | BaseException]]],
        *,
        limit: int = 512,
        size: Callable[[Item], int] = lambda _: 1,
    ) -> None:
        self._serve, self._limit, self._size = serve, limit, size
        self._queue: deque[tuple[Item, asyncio.Future[Answer]]] = deque()
        self._task: asyncio.Task[None] | None = None
        # A batch serves many callers, so it inherits no context variable of the first one's.
        self._context = contextvars.Context()
        if process := get_contextvars().get("process"):
            self._context.run(bind_contextvars, process=process)

    def __call__(self, item: Item) -> asyncio.Future[Answer]:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Answer] = loop.create_future()
        self._queue.append((item, future))
        if self._task is None:
            self._task = loop.create_task(self._drain(), context=self._context.copy())
        return future

    def close(self) -> None:
        """Cancel the calls that are under way or waiting."""
        if self._task:
            self._task.cancel()
            self._task = None
        while self._queue:
            self._queue.popleft()[1].cancel()

    async def _drain(self) -> None:
        task = self._task
        batch: list[tuple[Item, asyncio.Future[Answer]]] = []
        try:
            while self._queue and self._task is task:
                batch, room = [], self._limit
                while self._queue and room > 0:
                    waiting = self._queue.popleft()
                    if not waiting[1].cancelled():
                        batch.append(waiting)
                        room -= self._size(waiting[0])
                if batch:
                    await self._settle(batch)
        finally:
            for _, future in batch:
                future.cancel()
            if self._task is task:
                self._task = None
                self.close()

    async def _settle(self, batch: list[tuple[Item, asyncio.Future[Answer]]]) -> None:
        answers: Sequence[Answer | BaseException]
        try:
            answers = await self._serve([item for item, _ in batch])
            if len(answers) != len(batch):
                raise ValueError(f"A batch of {len(batch)} got {len(answers)} answers.")
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            # Only something that `serve` awaited was cancelled, and the later batches go on.
            answers = [TimeoutError("What the batch awaited was cancelled.")] * len(batch)
        except (Exception, Interrupt) as error:
            if len(batch) > 1 and not isinstance(error, Outage | TimeoutError):
                # Halve until the culprit is alone, so that it fails no neighbour.
                for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
                    if wanted := [waiting for waiting in half if not waiting[1].cancelled()]:
                        await self._settle(wanted)
                return
            answers = [error] * len(batch)
        for (_, future), answer in zip(batch, answers, strict=True):
            if future.done():
                continue
            if isinstance(answer, BaseException):
                future.set_exception(answer)
            else:
                future.set_result(answer)
