"""The blackboard: work under way in Redis, everything accepted in SQL, and the way between."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Concatenate, ParamSpec, TypeVar, cast

import sqlalchemy as sa

from phaseboard.blackboard import audit, tables
from phaseboard.blackboard.archive import Archive
from phaseboard.blackboard.case_hash import CaseHash
from phaseboard.blackboard.config import Config
from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.partition import SCRIPT_LIMIT, Partition, as_fields
from phaseboard.blackboard.records import INITIAL, Census, Creation, event_list
from phaseboard.blackboard.register import Register
from phaseboard.blackboard.tables import CasePlace, CaseRow, CaseStatus, NewCase, OutboxRow
from phaseboard.contracts.errors import Outage
from phaseboard.contracts.events import Submitted
from phaseboard.contracts.statuses import Status
from phaseboard.storage import rows
from phaseboard.storage.database import Database

T = TypeVar("T")
P = ParamSpec("P")
Placed = TypeVar("Placed", bound=CasePlace | OutboxRow)


class Blackboard:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.database = Database(config.database_url)
        self.register = Register(config)
        self.partitions = [
            Partition(config.redis_url, number, config.lease_seconds)
            for number in range(config.partitions)
        ]
        self.archives = [Archive(p, self.database, config.audit_key) for p in self.partitions]

    def now_ms(self) -> int:
        return self.partitions[0].link.now_ms()

    async def write(
        self,
        work: Callable[Concatenate[sa.Connection, Outbox, P], T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """One SQL transaction, and then the board hears what `work` put in the outbox."""

        def with_outbox(conn: sa.Connection) -> tuple[T, Outbox]:
            outbox = Outbox(conn, self.register, self.now_ms())
            result = work(conn, outbox, *args, **kwargs)
            outbox.save()
            return result, outbox

        # Read before SQL is, or they would fence nothing.
        generations = [partition.generation for partition in self.partitions]
        result, outbox = await self.database.write(with_outbox)
        with suppress(Outage):  # it is all in SQL, and the controller delivers what we could not
            for number, cases in _chunks(outbox.accepted):
                new = [_creation(case, None) for case in cases]
                if not await self.partitions[number].create(new, generation=generations[number]):
                    await self.place(cases, own=True)
                    generations[number] = ""
            await self.deliver(outbox.signals)
        return result

    async def place(self, cases: Iterable[CasePlace], *, own: bool = False) -> int:
        """Create from SQL whichever of these runs the board lacks.

        Cases that are the caller's `own` have no first creation under way to be fenced off.
        """
        placed = 0
        for number, some in _chunks(cases):
            partition = self.partitions[number]
            while True:
                trimmed, runs = await partition.runs([case.key for case in some])
                keys = [c.key for c, run in zip(some, runs, strict=True) if run < c.run]
                stored = await self.database.read(_unfinished, keys) if keys else []
                if not stored or await partition.create(stored, trimmed=trimmed, own=own):
                    placed += len(stored)
                    break
        return placed

    async def deliver(self, signals: Iterable[OutboxRow]) -> None:
        for number, some in _chunks(signals):
            if missing := await self._signal(number, some):
                keys = {signal.key for signal in missing}
                cases = await self.database.read(rows.load, CaseStatus, tables.cases.c.key, keys)
                unfinished = [case for case in cases if case.status != "done"]
                await self.place(unfinished)
                await self._signal(number, missing, keys - {case.key for case in unfinished})

    async def read(self, keys: Sequence[str]) -> dict[str, CaseHash]:
        """The cases that exist, from the board or else, as last archived, from SQL."""
        found: dict[str, CaseHash] = {}
        guesses = [CasePlace(key, self.register.partition_for(key), 0) for key in keys]
        await self._read_board(guesses, found)
        if absent := [key for key in keys if key not in found]:
            stored = await self.database.read(_stored, absent)
            await self._read_board([row for row, _ in stored if row.status != "done"], found)
            for row, replayed in stored:
                accepted = CaseHash.ready(row.table_name, INITIAL, row.input, row.run)
                found.setdefault(row.key, accepted | replayed)
        return found

    async def catch_up(self, *, roughly: bool = False) -> None:
        """Bring SQL up to date, so that a query sees all that has happened before this call."""
        for archive in self.archives:
            await archive.catch_up(roughly=roughly)

    async def census(self) -> Census:
        census = Census()
        for partition in self.partitions:
            partition.generation, counts, workers = await partition.link.run("census", {})
            for text, count in as_fields(counts).items():
                table, phase, status = text.split()
                group = (table, phase, cast(Status, status))
                census.counts[group] = census.counts.get(group, 0) + int(count)
            for worker in workers:
                agent, _, name = worker.partition(" ")
                census.workers.setdefault(agent, set()).add(name)
        return census

    async def close(self) -> None:
        await asyncio.gather(*(partition.close() for partition in self.partitions))
        self.database.close()

    async def _read_board(self, cases: list[CasePlace], found: dict[str, CaseHash]) -> None:
        with suppress(Outage):
            for number, some in _chunks(cases):
                keys = [case.key for case in some]
                read = await self.partitions[number].read(keys)
                found |= {key: case for key, case in zip(keys, read, strict=True) if case}

    async def _signal(
        self, number: int, signals: list[OutboxRow], ended: Collection[str] = ()
    ) -> list[OutboxRow]:
        """Returns those whose case is not on the board. See lua/signal.lua."""
        sent = [
            {"id": row.id, "key": row.key, "kind": row.kind, "actor": row.actor}
            | {"name": row.name or None, "payload": row.payload, "ended": row.key in ended}
            | {"ledger": row.ledger}
            for row in signals
        ]
        [missing] = await self.partitions[number].link.run("signal", {"signals": sent})
        return [signal for signal in signals if signal.id in missing]


def _chunks(items: Iterable[Placed]) -> Iterable[tuple[int, list[Placed]]]:
    by_partition = defaultdict[int, list[Placed]](list)
    for item in items:
        by_partition[item.partition].append(item)
    for number, some in by_partition.items():
        for start in range(0, len(some), SCRIPT_LIMIT):
            yield number, some[start : start + SCRIPT_LIMIT]


def _stored(conn: sa.Connection, keys: list[str]) -> list[tuple[CaseRow, CaseHash]]:
    cases = rows.load(conn, CaseRow, tables.cases.c.key, keys)
    history = audit.history(conn, [case.key for case in cases if case.phase != INITIAL])
    return [(case, audit.replay(history.get(case.key, ()), case.run)) for case in cases]


def _unfinished(conn: sa.Connection, keys: list[str]) -> list[Creation]:
    return [
        _creation(case, replayed)
        for case, replayed in _stored(conn, keys)
        if "done" not in (case.status, replayed.status)
    ]


def _creation(case: NewCase | CaseRow, replayed: CaseHash | None) -> Creation:
    given = (case.key, case.run, case.table_name, case.input)
    if replayed:
        return Creation(*given, "controller", event_list([{"type": "rebuilt"}]), replayed.fields)
    event = Submitted(type="submitted", run=case.run, input_digest=case.digest)
    return Creation(*given, case.submitted_by, event_list([event]))
