"""How long a worker holds on to each turn, and the thread that renews its leases for that long."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from threading import Thread

from phaseboard.agents.turn import Turn
from phaseboard.blackboard.config import Config
from phaseboard.blackboard.controller import repeat
from phaseboard.blackboard.partition import Partition
from phaseboard.contracts.interrupts import Wait
from phaseboard.engine.app import App, Assignment
from phaseboard.tools.ledger import TurnOver


@dataclass(frozen=True)
class Patience:
    """How long a worker waits for the turns of one phase, in milliseconds."""

    turn_ms: int
    call_ms: int  # the longest timeout of its tools
    lease_ms: int

    @classmethod
    def of(cls, app: App, assignment: Assignment, config: Config) -> "Patience":
        """From the phase's timeout, those of its tools, and the length of a lease."""
        phase = assignment.workflow.steps[assignment.phase]
        tools = (app.tools[name] for name in phase.tool_names)
        # An isolated tool runs in a job, which no turn waits for.
        call = max((tool.timeout.total_seconds() for tool in tools if not tool.isolated), default=0)
        seconds = phase.timeout.total_seconds(), call, config.lease_seconds
        return cls(*(int(each * 1000) for each in seconds))

    @property
    def grace_ms(self) -> int:
        """For a turn to end by itself once its process is stopping and it has no call under way."""
        return self.lease_ms // 3

    @property
    def drain_ms(self) -> int:
        """The longest that a turn can hold up a process that is stopping."""
        return self.call_ms + 2 * self.grace_ms + self.lease_ms


@dataclass(slots=True)
class HeldTurn:
    """A turn under way. When its time is up it is cancelled, and the second time given up."""

    turn: Turn
    patience: Patience
    size: int  # of the case, in bytes
    began: float  # by time.monotonic
    ends_ms: int
    # Once it is draining or cancelled: until when a call under way puts off its end.
    calls_end_ms: int = 0
    cancelled: bool = False

    def drain(self) -> None:
        """Let it start no call, and end soon after those under way."""
        self.turn.tools.draining = True
        if not self.cancelled:
            now_ms = self.turn.partition.link.now_ms()
            self.ends_ms = min(self.ends_ms, now_ms + self.patience.grace_ms)
            self.await_calls()

    def review(self, task: asyncio.Task[None], now_ms: int) -> bool:
        """Cancel it if it is due. False if it did not end after that, and must be given up."""
        turn, tools = self.turn, self.turn.tools
        if self.calls_end_ms and self.is_calling():
            self.ends_ms = max(self.ends_ms, now_ms + self.patience.grace_ms)
        if now_ms <= self.ends_ms:
            return True
        if self.cancelled:
            tools.interrupt = TurnOver()
            task.cancel()
            return False
        self.cancelled, self.ends_ms = True, now_ms + self.patience.lease_ms
        self.await_calls()
        if not isinstance(tools.interrupt, TurnOver):  # or else it is committing already
            if tools.draining:
                tools.interrupt = tools.interrupt or Wait("restart", 0)
            turn.overdue = task.cancel()
        return True

    def keeps_lease(self, now_ms: int) -> bool:
        """Only the event loop puts off its end, so this turns False if that stays blocked."""
        return now_ms <= self.ends_ms + self.patience.grace_ms or self.is_calling()

    def await_calls(self) -> None:
        """Give the calls under way until their tools' timeouts, if that has not been done."""
        now_ms = self.turn.partition.link.now_ms()
        longest_ms = self.patience.call_ms + self.patience.grace_ms
        self.calls_end_ms = self.calls_end_ms or now_ms + longest_ms

    def is_calling(self) -> bool:
        """Whether it has a call under way that `await_calls` still allows."""
        now_ms = self.turn.partition.link.now_ms()
        return now_ms < self.calls_end_ms and bool(self.turn.tools.in_flight)


@contextmanager
def renewing(config: Config, renew: Callable[[Partition], Awaitable[object]]) -> Iterator[None]:
    """Meanwhile, call `renew` for each partition three times a lease.

    It has a thread, an event loop and connections of its own, which no agent can block.
    """
    loop, stop = asyncio.new_event_loop(), asyncio.Event()

    async def keep(number: int) -> None:
        partition = Partition(config.redis_url, number, config.lease_seconds)
        try:
            await repeat(partial(renew, partition), config.lease_seconds / 3, stop)
        finally:
            await partition.close()

    async def keep_all() -> None:
        await asyncio.gather(*map(keep, range(config.partitions)))

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(keep_all())

    Thread(target=contextvars.copy_context().run, args=[run], name="leases", daemon=True).start()
    try:
        yield
    finally:
        if not loop.is_closed():
            loop.call_soon_threadsafe(stop.set)
