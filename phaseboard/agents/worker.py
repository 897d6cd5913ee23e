"""The worker loop: claims whatever waits for one agent, and plays those turns concurrently."""

import asyncio
import contextvars
import math
import os
import secrets
import socket
import time
from collections import deque
from contextlib import closing
from functools import partial
from threading import Thread

import structlog

from phaseboard.agents.blocking import JITTER_SECONDS, BlockingWatch, ClaimBudget
from phaseboard.agents.leases import HeldTurn, Patience, renewing
from phaseboard.agents.turn import Turn
from phaseboard.blackboard import opening
from phaseboard.blackboard.controller import repeat, rest
from phaseboard.blackboard.partition import BLOCK_MS, Partition
from phaseboard.blackboard.records import Controls, workflow_of
from phaseboard.contracts.errors import Forbidden, Misconfigured, Outage
from phaseboard.engine.engine import Engine
from phaseboard.phases.case import Case
from phaseboard.tools.ledger import TurnOver

# Turns under way at once. Too few, and a slow provider limits throughput. Too many, and one
# worker hoards cases that another could take.
SLOTS = 1024
# While its cases take this many bytes as stored, a worker claims no more.
HELD_BYTES = 64_000_000
# How often it looks at how late the event loop runs, and at its turns' time.
TICK_SECONDS, REVIEW_SECONDS = 0.02, 0.2
# How long `abandon` waits for turns that may swallow their cancellation.
ABANDON_SECONDS = 1

log = structlog.get_logger()


class Worker:
    """Works the phases of one agent: `await Worker(engine, "payment").run(stop)`."""

    def __init__(self, engine: Engine, agent: str, slots: int = SLOTS) -> None:
        self._engine, self._agent, self._slots = engine, agent, slots
        self._assignments = {
            queue: assignment
            for queue, assignment in engine.app.assignments.items()
            if assignment.agent == agent
        }
        if agent not in engine.app.agent_names:
            known = ", ".join(engine.app.agent_names)
            raise Misconfigured("unknown_agent", f"There is no agent {agent!r}, only {known}.")
        self._queues = [queue for queue, assignment in self._assignments.items() if assignment.act]
        self._name = f"{agent} {socket.gethostname()}:{os.getpid()}:{secrets.token_hex(2)}"
        self._patience = {
            queue: Patience.of(engine.app, assignment, engine.board.config)
            for queue, assignment in self._assignments.items()
        }
        self._turns: dict[asyncio.Task[None], HeldTurn] = {}  # oldest first
        self._held_bytes = 0
        self._outlived: deque[HeldTurn] = deque()  # turns that ended before their calls did
        self._turn_began, self._turn_ended = asyncio.Event(), asyncio.Event()
        self._controls = Controls()
        self._suspects_wait = self._draining = False
        self._budget = ClaimBudget()
        self._tick_due, self._review_due = math.inf, 0.0

    @property
    def oldest_turn_began(self) -> float:
        """By `time.monotonic`. With no turn under way, it is now."""
        return next((held.began for held in self._turns.values()), time.monotonic())

    async def run(self, stop: asyncio.Event) -> None:
        """Work until `stop` is set. Then start no call, and wait for those under way."""
        watch = BlockingWatch(
            self._engine.app, lambda: time.monotonic() > self._tick_due + JITTER_SECONDS
        )
        context = contextvars.copy_context()
        Thread(target=context.run, args=[watch.run], name="blocking", daemon=True).start()
        with closing(watch), renewing(self._engine.board.config, self._renew_leases):
            async with asyncio.TaskGroup() as tasks:
                helpers = tasks.create_task(self._tick(watch)), tasks.create_task(self._drain(stop))
                try:
                    await repeat(partial(self._round, stop), 0, stop)
                    await self._until_at_most(0)
                    while self._calls_linger():  # they still report what came of them
                        await asyncio.sleep(TICK_SECONDS)
                finally:
                    for helper in helpers:
                        helper.cancel()
                    await self.abandon()

    async def step(self) -> int:
        """Claim what is ready now and play it out. Returns the number of turns."""
        claimed = 0
        for partition in self._engine.board.partitions:
            claimed += await self._claim(partition, max(1, self._slots - len(self._turns)))
        await self._until_at_most(0)
        return claimed + await self._try_suspects(asyncio.Event())

    async def abandon(self) -> None:
        """Drop the turns under way, as a crash would. Their leases will expire."""
        for task in self._turns:
            task.cancel()
        if self._turns:
            await asyncio.wait(self._turns, timeout=ABANDON_SECONDS)

    async def _round(self, stop: asyncio.Event) -> None:
        async def poll(partition: Partition) -> None:
            while not (stop.is_set() or self._suspects_wait):
                if not (room := self._room()):
                    self._turn_ended.clear()
                    await rest(TICK_SECONDS, self._turn_ended)
                    continue
                try:
                    await self._claim(partition, room, stop)
                except Outage:  # the other partitions go on, and the renewals report it
                    await rest(0.2, stop)

        async with asyncio.TaskGroup() as polls:
            for partition in self._engine.board.partitions:
                polls.create_task(poll(partition))
        await self._try_suspects(stop)

    def _room(self) -> int:
        self._measure_delay()
        free = self._slots - len(self._turns)
        return self._budget.room(free) if free > 0 and self._held_bytes < HELD_BYTES else 0

    async def _try_suspects(self, stop: asyncio.Event) -> int:
        """Cases that crashed twice run with no others, so that a crash is theirs alone."""
        total = 0
        if self._suspects_wait:
            self._suspects_wait = False
            for partition in self._engine.board.partitions:
                while not stop.is_set():
                    await self._until_at_most(0)
                    if not (claimed := await self._claim(partition, self._slots, suspects=True)):
                        break
                    total += claimed
            self._suspects_wait = False
        return total

    async def _claim(
        self,
        partition: Partition,
        room: int,
        block: asyncio.Event | None = None,
        *,
        suspects: bool = False,
    ) -> int:
        self._queues.append(self._queues.pop(0))  # so that no phase starves another
        unpaused = [queue for queue in self._queues if not self._paused(*queue)] if block else []
        if block and not unpaused:
            await rest(BLOCK_MS / 1000, block)
        ask = partial(partition.claim, self._agent, self._queues, room, suspects=suspects)
        try:
            claim = await ask(wait_for=unpaused)
        except Forbidden:  # a controller may have published a table from before this agent's start
            await opening.publish(self._engine.board)
            try:
                claim = await ask()
            except Forbidden as refusal:
                raise Misconfigured(refusal.code, refusal.message) from None
        self._controls = claim.controls
        self._suspects_wait |= claim.suspects_wait
        now_ms, began, toolbox = partition.link.now_ms(), time.monotonic(), self._engine.toolbox
        for key, stored in claim.cases:
            queue = stored.table, stored.phase
            assignment, patience = self._assignments[queue], self._patience[queue]
            case = Case(assignment.workflow, key, stored, now_ms)
            turn = Turn(partition, toolbox, assignment, claim.lease, case, claim.controls)
            size = sum(map(len, stored.fields.values()))
            held = HeldTurn(turn, patience, size, began, now_ms + patience.turn_ms)
            if self._draining:
                held.drain()
            self._turns[asyncio.create_task(self._play(turn))] = held
            self._held_bytes += size
        if claim.cases:
            self._budget.claimed(len(claim.cases))
            if not self._turn_began.is_set():
                self._turn_began.set()
                self._tick_due = began + TICK_SECONDS
        return len(claim.cases)

    async def _play(self, turn: Turn) -> None:
        task = asyncio.current_task()
        assert task and turn.assignment.act
        try:
            await turn.play(turn.assignment.act)
        except (Exception, TurnOver) as error:  # the lease expires, and the case is taken up again
            log.error("commit_failed", case=turn.case.key, cause=str(error))
        finally:
            self._release(task)

    def _release(self, task: asyncio.Task[None]) -> None:
        if held := self._turns.pop(task, None):
            self._held_bytes -= held.size
            self._turn_ended.set()
            if not self._turns:
                self._budget.idle()
            if held.turn.tools.in_flight:
                held.await_calls()
                self._outlived.append(held)

    def _calls_linger(self) -> bool:
        while self._outlived and not self._outlived[0].is_calling():
            self._outlived.popleft()
        return bool(self._outlived)

    async def _tick(self, watch: BlockingWatch) -> None:
        """Runs only while there are turns, so that an idle worker sleeps."""
        while await self._turn_began.wait():
            watch.active.set()
            await asyncio.sleep(TICK_SECONDS)
            self._measure_delay()
            self._budget.waited(TICK_SECONDS)
            self._tick_due = time.monotonic() + TICK_SECONDS
            if time.monotonic() > self._review_due:  # which costs as much as there are turns
                self._review_due = time.monotonic() + REVIEW_SECONDS
                self._review()
            if not self._turns:
                self._tick_due = math.inf
                self._turn_began.clear()
                watch.active.clear()

    def _measure_delay(self) -> None:
        if (now := time.monotonic()) > self._tick_due:
            self._budget.delayed(now - self._tick_due)
            self._tick_due = now

    def _review(self) -> None:
        self._calls_linger()
        clocks = [partition.link.now_ms() for partition in self._engine.board.partitions]
        for task, held in list(self._turns.items()):
            if not held.review(task, clocks[held.turn.partition.number]):
                cause = "It went on after it was cancelled. Its lease will expire."
                log.error("turn_given_up", case=held.turn.case.key, cause=cause)
                self._release(task)

    async def _drain(self, stop: asyncio.Event) -> None:
        await stop.wait()
        self._draining = True
        for held in self._turns.values():
            held.drain()
        await asyncio.sleep(BLOCK_MS / 1000)
        if calling := [held for held in self._turns.values() if held.turn.tools.in_flight]:
            log.info(
                "waiting_for_calls",
                count=len(calling),
                cases=[held.turn.case.key for held in calling[:5]],
                at_most_seconds=max(held.patience.call_ms for held in calling) / 1000,
            )

    async def _renew(self, partition: Partition) -> None:
        """What `run` does in the background, for a caller of `step`."""
        self._review()
        await self._renew_leases(partition)

    async def _renew_leases(self, partition: Partition) -> None:
        """Safe on another thread, given a `partition` of that thread's own."""
        own = self._engine.board.partitions[partition.number]
        now_ms = own.link.now_ms()
        leases = [
            (held.turn.case.key, held.turn.lease)
            for held in self._turns.copy().values()
            if held.turn.partition is own and held.keeps_lease(now_ms)
        ]
        await partition.renew(self._name, leases)

    async def _until_at_most(self, turns: int) -> None:
        while len(self._turns) > turns:
            self._turn_ended.clear()
            await self._turn_ended.wait()

    def _paused(self, table: str, phase: str) -> bool:
        return f"{workflow_of(table)}/{phase}" in self._controls.paused
