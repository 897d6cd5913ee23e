"""The controller's rounds: timers, the archive, and whatever a crash left undelivered."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import sqlalchemy as sa
import structlog

from phaseboard.blackboard import opening, queries
from phaseboard.blackboard.archive import Archive, BoardLost
from phaseboard.blackboard.board import Blackboard
from phaseboard.blackboard.partition import Partition
from phaseboard.blackboard.queries import Group
from phaseboard.blackboard.records import INITIAL, workflow_of
from phaseboard.blackboard.tables import CaseStatus, OutboxRow, cases, outbox, workflow_tables
from phaseboard.contracts.errors import Misconfigured, Outage, first_cause
from phaseboard.storage import rows

TIMER_SECONDS = 0.2
# Longer rests make larger, cheaper passes, and keep finished cases in Redis for longer.
ARCHIVE_SECONDS = 0.2
SWEEP_SECONDS = 1.0
# Anything younger is probably still on its way from its writer.
GRACE_MS = 1000
PAGE = 1000
# Looking for a single case that vanished from Redis is rarely needed, so it goes slowly.
PATROL_SECONDS = 5.0

log = structlog.get_logger()


class Controller:
    def __init__(self, board: Blackboard) -> None:
        self._board = board
        self._openings: dict[int, str] = {}

    async def run(self, stop: asyncio.Event) -> None:
        board = self._board
        async with asyncio.TaskGroup() as rounds:
            patrol = rounds.create_task(repeat(self._patrol, PATROL_SECONDS, stop))
            rounds.create_task(repeat(self.sweep, SWEEP_SECONDS, stop))
            for partition, archive in zip(board.partitions, board.archives, strict=True):
                rounds.create_task(repeat(partition.fire_timers, TIMER_SECONDS, stop))
                step = partial(self._archive, partition, archive)
                rounds.create_task(repeat(step, ARCHIVE_SECONDS, stop))
            await stop.wait()
            patrol.cancel()
        with suppress(Outage):
            await board.catch_up()

    async def sweep(self) -> None:
        """Give the board all that SQL has and it lacks."""
        board = self._board
        await opening.publish(board)
        # A partition's opening changes when it is emptied, whoever did that.
        for partition in board.partitions:
            opened = await partition.link.send(("HGET", partition.link.meta_key, "opened"))
            if self._openings.get(partition.number) != opened:
                await self._place(await board.database.read(_unfinished_groups), 0)
                self._openings[partition.number] = opened
        await self._place(await board.database.read(_initial_groups), 0)
        after_us, before_us = -1, (board.now_ms() - GRACE_MS) * 1000
        while signals := await board.database.read(_undelivered, after_us, before_us):
            await board.deliver(signals)
            after_us = signals[-1].written_us

    async def _archive(self, partition: Partition, archive: Archive) -> None:
        try:
            await archive.catch_up(roughly=True)
        except BoardLost as lost:
            await opening.reopen(self._board, partition, lost.position)

    async def _patrol(self) -> None:
        await self._place(await self._board.database.read(_unfinished_groups), PATROL_SECONDS)

    async def _place(self, groups: set[Group], rest_seconds: float) -> None:
        board = self._board
        for group in groups:
            after, before_us = (-1, ""), (board.now_ms() - GRACE_MS) * 1000
            while page := await board.database.read(_page, group, after, before_us):
                if placed := await board.place(page):
                    log.warning("cases_placed_from_sql", count=placed, phase=group[1])
                if len(page) < PAGE:
                    break
                after = (page[-1].accepted_us, page[-1].key)
                await asyncio.sleep(rest_seconds)


async def repeat(
    step: Callable[[], Awaitable[object]], seconds: float, stop: asyncio.Event
) -> None:
    """Run `step` until stopped, with a rest between. It outlasts outages, and reports each once."""
    failing = False
    while not stop.is_set():
        try:
            await step()
            failing = False
        except Exception as error:
            if isinstance(first_cause(error), Misconfigured):
                raise
            if not failing:
                trace = not isinstance(error, Outage)
                log.error("round_failed", cause=str(error), exc_info=trace)
            failing = True
        await rest(max(seconds, 0.2) if failing else seconds, stop)


async def rest(seconds: float, stop: asyncio.Event) -> None:
    if seconds:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await stop.wait()


def _unfinished_groups(conn: sa.Connection) -> set[Group]:
    return {group for group in queries.groups(conn) if group[2] != "done"}


def _initial_groups(conn: sa.Connection) -> set[Group]:
    names = conn.scalars(sa.select(workflow_tables.c.name))
    return {(workflow_of(name), INITIAL, "ready") for name in names}


def _page(
    conn: sa.Connection, group: Group, after: tuple[int, str], before_us: int
) -> list[CaseStatus]:
    at, key = cases.c.accepted_us, cases.c.key
    query = sa.select(cases).where(
        queries.in_group(group), at >= after[0], (at > after[0]) | (key > after[1])
    )
    if group[1] == INITIAL:
        query = query.where(at < before_us)
    return rows.select(conn, CaseStatus, query.order_by(at, key).limit(PAGE))


def _undelivered(conn: sa.Connection, after_us: int, before_us: int) -> list[OutboxRow]:
    at = outbox.c.written_us
    query = sa.select(outbox).where(at > after_us, at < before_us).order_by(at).limit(PAGE)
    return rows.select(conn, OutboxRow, query)
