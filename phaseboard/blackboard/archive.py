"""Copies a partition's log to SQL, then lets Redis forget it. Any process may, at any time."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import msgspec
import sqlalchemy as sa
from pydantic_core import from_json, to_json

from phaseboard.blackboard import approvals, audit, discrepancies, tables
from phaseboard.blackboard.case_hash import CaseHash, Fields
from phaseboard.blackboard.partition import Partition
from phaseboard.blackboard.queries import reason_label
from phaseboard.blackboard.records import Entry, as_text
from phaseboard.blackboard.tables import CaseProgress
from phaseboard.blackboard.totals import TotalChanges
from phaseboard.contracts.errors import Outage
from phaseboard.storage import rows
from phaseboard.storage.database import Database

# Larger passes rewrite each case's row less often, but hold SQLite's one write lock for longer.
PASS_BYTES = 6_000_000
# For the same reason the archive may fall this far behind, while that many cases are moving.
SLACK_MS, BUSY_CASES = 2000, 500

_FLOW = ("workflow", "minute", "source", "target", "reason")


class BoardLost(Outage):
    """Redis does not hold what SQL last saw of it."""

    def __init__(self, partition: int, position: str) -> None:
        super().__init__("board_lost", f"Redis lost data of partition {partition}.")
        self.position = position


class _Event(msgspec.Struct, rename={"source": "from"}):
    """As much of an event as the archive needs."""

    type: str
    source: object = None
    to: object = None
    ms: object = None


class _Logged(msgspec.Struct, array_like=True):
    """An entry as lua/cases.lua writes it, with `false` for what it lacks."""

    key: str
    run: int
    version: int
    actor: str
    changes: Fields | bool
    events: list[str] | bool
    outbox: str = ""


_decode_page = msgspec.json.Decoder(tuple[int, list[_Logged]]).decode
_decode_events = msgspec.json.Decoder(list[_Event]).decode


class Archive:
    def __init__(self, partition: Partition, database: Database, secret: bytes) -> None:
        self._partition, self._database, self._secret = partition, database, secret
        self._position: str | None = None
        self._turn = asyncio.Lock()

    async def catch_up(self, *, roughly: bool = False) -> int:
        """Archive all that was logged before this call. Returns the pages that it copied.

        `roughly` allows the slack of a busy board, whose figures are out of date at once anyway.
        """
        async with self._turn:
            copied, goal = 0, None
            while True:
                position, end, pages = await self._pass(SLACK_MS if roughly else 0)
                copied, goal = copied + pages, goal or _order(end)
                if not pages or _order(position) >= goal:
                    return copied

    async def _pass(self, slack_ms: int) -> tuple[str, str, int]:
        link = self._partition.link
        while True:
            start = self._position = self._position or await self._database.read(self._stored)
            args = {
                "position": start,
                "bytes": PASS_BYTES,
                "slack_ms": slack_ms,
                "busy": BUSY_CASES,
            }
            verdict, position, end, trimmed, pages = await link.run("log", args)
            if verdict == "unknown":
                # Usually another archiver has moved on, and trimmed what we asked for.
                self._position = await self._database.read(self._stored)
                if self._position == start:
                    raise BoardLost(self._partition.number, start)
                continue
            if pages:
                self._position = None
                if not await self._database.write(self._store, start, position, pages):
                    continue
                self._position = position
            if position != trimmed:
                await link.run("trim", {"position": position})
            return position, end, len(pages)

    def _stored(self, conn: sa.Connection) -> str:
        heads = tables.partitions.c
        query = sa.select(heads.position).where(heads.partition == self._partition.number)
        return str(conn.scalar(query))

    def _store(self, conn: sa.Connection, start: str, end: str, pages: list[str]) -> bool:
        head = audit.lock_head(conn, self._partition.number)
        if head.position != start:
            return False
        entries = [entry for page in pages for entry in _entries(page)]
        by_case = defaultdict[str, list[Entry]](list)
        for entry in _with_outbox_events(conn, entries):
            by_case[entry.key].append(entry)
        head.position = end
        self._check_ledgers(conn, by_case)
        audit.append(conn, self._secret, head, by_case)
        self._update_register(conn, by_case)
        return True

    def _check_ledgers(self, conn: sa.Connection, by_case: dict[str, list[Entry]]) -> None:
        """A case that ends must know of every call in its ledger."""
        ended = {
            key: (entry.run, changed.ledger)
            for key, entries in by_case.items()
            for entry in entries
            if (changed := entry.changed).status == "done"
        }
        now_ms = self._partition.link.now_ms()
        for key, event in discrepancies.close_ledgers(conn, ended, now_ms):
            note = audit.system_entry(now_ms, "controller", event)
            by_case[key].append(msgspec.structs.replace(note, key=key, run=ended[key][0]))

    def _update_register(self, conn: sa.Connection, by_case: dict[str, list[Entry]]) -> None:
        cases = rows.load(conn, CaseProgress, tables.cases.c.key, by_case)
        changed_totals = TotalChanges(self._partition.number)
        flows = defaultdict[tuple[object, ...], list[int]](lambda: [0, 0])
        for case in cases:
            changed_totals.count(case, -1)
            _apply(conn, case, by_case[case.key], flows)
            changed_totals.count(case, +1)
        rows.upsert(conn, tables.cases, cases)
        _label_reasons(conn, cases)
        changed_totals.save(conn)
        counted = [
            dict(zip(_FLOW, edge, strict=True))
            | {"partition": self._partition.number, "count": count, "total_ms": total_ms}
            for edge, (count, total_ms) in flows.items()
        ]
        rows.accumulate(conn, tables.flows, counted)


def _entries(page: str) -> Iterable[Entry]:
    at, logged = _decode_page(page)
    for one in logged:
        changes = one.changes if isinstance(one.changes, dict) else {}
        parts = one.events if isinstance(one.events, list) else []
        raw = msgspec.Raw(f"[{','.join(parts)}]")
        if not _readable(raw):
            raw = msgspec.Raw(f"[{','.join(map(_mended, parts))}]")
        yield Entry(one.key, one.run, one.version, at, one.actor, changes, raw, one.outbox)


def _readable(events: msgspec.Raw | bytes) -> bool:
    try:
        _decode_events(events)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _mended(events: str) -> str:
    """A model may write NaN, which is not JSON. No event may stop the whole partition's archive."""
    with suppress(ValueError):
        if _readable(mended := to_json(from_json(f"[{events}]"), inf_nan_mode="strings")):
            return mended[1:-1].decode()
    return as_text({"type": "unreadable", "text": events})


def _label_reasons(conn: sa.Connection, cases: list[CaseProgress]) -> None:
    labels = [
        {"label": reason_label(case.workflow, case.reason_code)}
        | {"accepted_us": case.accepted_us, "key": case.key}
        for case in cases
        if case.reason_code is not None
    ]
    rows.insert_new(conn, tables.labels, labels)


def _apply(
    conn: sa.Connection,
    row: CaseProgress,
    entries: list[Entry],
    flows: dict[tuple[object, ...], list[int]],
) -> None:
    """Brings a case's row, its requests for approval and the flows up to date."""
    case = CaseHash()
    case.phase, case.status, case.waiting_on = row.phase, row.status, row.waiting_on or ""
    case.reason, case.problem, case.amount = row.reason or "", row.problem or "", row.amount or ""
    for entry in entries:
        if not entry.version:
            continue
        case.update(changes := entry.changed)
        if changes.changes_approval:
            approvals.follow(conn, entry)
        for event in _decode_events(entry.events):
            if event.type == "transition" and isinstance(event.ms, int):
                ended = case.reason and case.status == "done" and event.to == case.phase
                reason = _code(case.reason) if ended else ""
                flow = flows[row.workflow, entry.at // 60_000, event.source, event.to, reason]
                flow[0] += 1
                flow[1] += event.ms
    row.phase, row.status, row.waiting_on = case.phase, case.status, case.waiting_on or None
    row.reason, row.problem = case.reason or None, case.problem or None
    row.reason_code = _code(shown) if (shown := row.problem or row.reason) else None
    row.amount, row.entered_ms = case.amount or None, case.entered_ms or row.entered_ms


def _code(reason: str) -> str:
    return str(msgspec.json.decode(reason)["code"])


def _with_outbox_events(conn: sa.Connection, entries: list[Entry]) -> Iterable[Entry]:
    """Moves each outbox row's event into the first entry that heard it, so it is logged once."""
    outbox = tables.outbox
    told: dict[str, str] = {}
    if ids := [entry.outbox for entry in entries if entry.outbox]:
        taken = outbox.delete().where(rows.among(conn, outbox.c.id, ids))
        told = {row.id: row.event for row in conn.execute(taken.returning(outbox))}
    for entry in entries:
        if entry.outbox:
            event, entry.outbox = told.pop(entry.outbox, None), ""
            if event:
                events = [msgspec.Raw(event), *entry.read_events()]
                entry.events = msgspec.Raw(msgspec.json.encode(events))
            elif not entry.version:
                continue
        yield entry


def _order(position: str) -> tuple[int, ...]:
    ms, sequence = map(int, position.split("-"))
    return (ms, sequence if ms else 0)  # the openings of a partition, "0-…", have no order
