"""The worker loop: claims whatever waits for one agent, and plays those turns concurrently."""

import asyncio
import os
import secrets
import socket
from contextlib import suppress
from functools import partial

import structlog

from phaseboard.agents.turn import Turn
from phaseboard.blackboard.controller import repeat, rest
from phaseboard.blackboard.partition import BLOCK_MS, Partition
from phaseboard.blackboard.records import Controls, workflow_of
from phaseboard.contracts.errors import Forbidden, Misconfigured, Outage
from phaseboard.engine.engine import Engine
from phaseboard.phases.case import Case

# Turns under way at once. Too few, and a slow provider limits throughput. Too many, and one
# worker hoards cases that another could take.
SLOTS = 1024
DRAIN_SECONDS = 20

log = structlog.get_logger()


class Worker:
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
        self._turns: dict[asyncio.Task[None], Turn] = {}
        self._turn_ended = asyncio.Event()
        self._controls = Controls()
        self._suspects_wait = False

    async def run(self, stop: asyncio.Event) -> None:
        """Work until `stop` is set, then finish the turns under way."""
        board, drained = self._engine.board, asyncio.Event()
        async with asyncio.TaskGroup() as loops:
            for partition in board.partitions:
                renew = partial(self._renew, partition)
                loops.create_task(repeat(renew, board.config.lease_seconds / 3, drained))
            try:
                await repeat(partial(self._round, stop), 0, stop)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._until_at_most(0), DRAIN_SECONDS)
            finally:
                drained.set()
                await self.abandon()

    async def step(self) -> int:
        """Claim what is ready now and play it out. Returns the number of turns."""
        claimed = 0
        for partition in self._engine.board.partitions:
            claimed += await self._claim(partition)
        await self._until_at_most(0)
        return claimed + await self._try_suspects(asyncio.Event())

    async def abandon(self) -> None:
        """Drop the turns under way, as a crash would. Their leases will expire."""
        for task in self._turns:
            task.cancel()
        await asyncio.gather(*self._turns, return_exceptions=True)

    async def _round(self, stop: asyncio.Event) -> None:
        async def poll(partition: Partition) -> None:
            while not (stop.is_set() or self._suspects_wait):
                await self._until_at_most(self._slots - 1)
                try:
                    await self._claim(partition, stop)
                except Outage:  # the other partitions go on, and the renewals report it
                    await rest(0.2, stop)

        async with asyncio.TaskGroup() as polls:
            for partition in self._engine.board.partitions:
                polls.create_task(poll(partition))
        await self._try_suspects(stop)

    async def _try_suspects(self, stop: asyncio.Event) -> int:
        """Cases that crashed twice run with no others, so that a crash is theirs alone."""
        total = 0
        if self._suspects_wait:
            self._suspects_wait = False
            for partition in self._engine.board.partitions:
                while not stop.is_set():
                    await self._until_at_most(0)
                    if not (claimed := await self._claim(partition, suspects=True)):
                        break
                    total += claimed
            self._suspects_wait = False
        return total

    async def _claim(
        self, partition: Partition, block: asyncio.Event | None = None, *, suspects: bool = False
    ) -> int:
        self._queues.append(self._queues.pop(0))  # so that no phase starves another
        unpaused = [queue for queue in self._queues if not self._paused(*queue)] if block else []
        if block and not unpaused:
            await rest(BLOCK_MS / 1000, block)
        room = max(1, self._slots - len(self._turns))
        try:
            claim = await partition.claim(
                self._agent, self._queues, room, suspects=suspects, wait_for=unpaused
            )
        except Forbidden as refusal:
            raise Misconfigured(refusal.code, f"{refusal.message} Was it renamed?") from None
        self._controls = claim.controls
        self._suspects_wait |= claim.suspects_wait
        now_ms, toolbox = partition.link.now_ms(), self._engine.toolbox
        for key, stored in claim.cases:
            assignment = self._assignments[stored.table, stored.phase]
            case = Case(assignment.workflow, key, stored, now_ms)
            turn = Turn(partition, toolbox, assignment, claim.lease, case, claim.controls)
            task = asyncio.create_task(self._play(turn))
            self._turns[task] = turn
        return len(claim.cases)

    async def _play(self, turn: Turn) -> None:
        assert turn.assignment.act
        try:
            await turn.play(turn.assignment.act)
        except Exception as error:  # the lease expires, and the case is taken up again
            log.error("commit_failed", case=turn.case.key, cause=str(error))
        finally:
            task = asyncio.current_task()
            assert task
            del self._turns[task]
            self._turn_ended.set()

    async def _renew(self, partition: Partition) -> None:
        held, now_ms = [], partition.link.now_ms()
        for task, turn in self._turns.items():
            if turn.partition is partition and not turn.overdue:
                held.append((turn.case.key, turn.lease))
                allowed = turn.assignment.workflow.steps[turn.assignment.phase].timeout
                if now_ms - turn.case.now_ms > allowed.total_seconds() * 1000:
                    turn.overdue = task.cancel()
        await partition.renew(self._name, held)

    async def _until_at_most(self, turns: int) -> None:
        while len(self._turns) > turns:
            self._turn_ended.clear()
            await self._turn_ended.wait()

    def _paused(self, table: str, phase: str) -> bool:
        return f"{workflow_of(table)}/{phase}" in self._controls.paused
