"""Lets calls start at their pace, over all processes. The line itself is in lua/pace.lua."""

import asyncio
import hashlib
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec
import sqlalchemy as sa
import structlog

from phaseboard.blackboard import tables
from phaseboard.blackboard.batching import Batcher
from phaseboard.blackboard.board import Blackboard
from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.partition import SCRIPT_LIMIT
from phaseboard.contracts.errors import Outage
from phaseboard.contracts.interrupts import Wait
from phaseboard.storage import rows
from phaseboard.tools.pacing import Pace

# A longer wait gives up its worker. A shorter one would cost more in turns than it saves.
PATIENCE_SECONDS = 2.0
# A call that oversleeps its start by more asks for another, or a stalled process would burst.
LATE_SECONDS = 0.1
TEND_SECONDS = 1.0

log = structlog.get_logger()


class _Request(msgspec.Struct, omit_defaults=True):
    kind: Literal["enter", "leave", "tend", "woke"]
    token: str | None = None
    waiter: str | None = None
    hold_ms: int | None = None
    patience_ms: int | None = None
    first: bool = False
    held_ms: int | None = None
    woken: list[str] = []
    gone: list[str] = []


class _Answer(NamedTuple):
    verdict: Literal["start", "ask", "away", "waiting", "empty"]
    ms: int
    waiters: list[str]  # to wake


class Pacer:
    """One process's way into every pace. Use it on the event loop, and close it at the end.

    place = await pacer.enter(pace, call.key, hold_seconds=30, case=call.case.key)
    try: ...
    finally: await place.leave()
    """

    def __init__(self, board: Blackboard) -> None:
        self._board = board
        self._lines: dict[Pace, _Line] = {}

    async def enter(self, pace: Pace, waiter: str, hold_seconds: float, case: str = "") -> "Place":
        """Return when it is the turn of `waiter`, or raise Wait if that is seconds away.

        The waiter keeps its place in line, and its `case` is woken when its turn is near. Should
        this process die, the place that it holds is freed after `hold_seconds`.
        """
        if pace not in self._lines:
            self._lines[pace] = _Line(self._board, pace)
        # The time between two renewals must fit in a hold.
        hold_ms = int(max(hold_seconds, 2 * TEND_SECONDS) * 1000)
        digest = hashlib.sha256(waiter.encode()).hexdigest()[:24]
        return await self._lines[pace].enter(f"{digest} {case}", hold_ms)

    def close(self) -> None:
        """Stop renewing places and waking cases."""
        for line in self._lines.values():
            line.close()


@dataclass
class Place:
    """A call's permission to run."""

    _line: "_Line"
    _token: str
    _since: float

    async def leave(self) -> None:
        """Hand the place on, once the call has really ended. It never raises."""
        await self._line.leave(self._token, int((time.monotonic() - self._since) * 1000))


class _Line:
    """This process's calls of one pace."""

    def __init__(self, board: Blackboard, pace: Pace) -> None:
        self._board, self._pace = board, pace
        # One script at a time, so that a renewal cannot overtake a leave and take its place again.
        self._send = Batcher[_Request, _Answer](self._run, limit=SCRIPT_LIMIT)
        self._holds: dict[str, int] = {}
        self._tending: asyncio.Task[None] | None = None
        self._has_waiters = self._closed = False

    async def enter(self, waiter: str, hold_ms: int) -> Place:
        token, first = secrets.token_hex(8), False
        give_up = time.monotonic() + PATIENCE_SECONDS
        try:
            while True:
                patience_ms = max(0, round((give_up - time.monotonic()) * 1000))
                answer = await self._send(
                    _Request("enter", token, waiter, hold_ms, patience_ms, first)
                )
                if answer.verdict == "away":
                    self._has_waiters = True
                    self._start_tending()
                    raise Wait("pace", answer.ms / 1000)
                start = time.monotonic() + answer.ms / 1000
                if answer.verdict == "start" and self._pace.at_once:
                    self._holds[token] = hold_ms
                    self._start_tending()
                if answer.ms:
                    await asyncio.sleep(answer.ms / 1000)
                if answer.verdict == "start":
                    if time.monotonic() - start <= LATE_SECONDS:
                        return Place(self, token, start)
                    await self.leave(token)
                    first, give_up = True, time.monotonic() + PATIENCE_SECONDS
        except asyncio.CancelledError:
            if self._pace.at_once and not self._closed:  # Redis may have given it a place
                self._holds.setdefault(token, hold_ms)
                await self.leave(token)
            raise

    async def leave(self, token: str, held_ms: int | None = None) -> None:
        if self._holds.pop(token, None) and not self._closed:
            await asyncio.shield(self._hand_on(_Request("leave", token, held_ms=held_ms)))

    def close(self) -> None:
        self._closed = True
        self._send.close()
        if self._tending:
            self._tending.cancel()

    def _start_tending(self) -> None:
        if not self._tending or self._tending.done():
            self._tending = asyncio.create_task(self._tend())

    async def _tend(self) -> None:
        while self._holds or self._has_waiters:
            await asyncio.sleep(TEND_SECONDS)
            await self._hand_on(_Request("tend"))

    async def _hand_on(self, request: _Request) -> None:
        """If this fails, the place runs out by itself, and its waiters are handed out again."""
        try:
            with suppress(Outage):
                answer = await self._send(request)
                while answer.waiters:
                    gone = await self._board.write(_wake, answer.waiters)
                    answer = await self._send(_Request("woke", woken=answer.waiters, gone=gone))
                self._has_waiters = answer.verdict == "waiting"
        except Exception:
            log.exception("pace_not_handed_on", pace=self._pace.name)

    async def _run(self, requests: list[_Request]) -> list[_Answer]:
        pace, tends = self._pace, any(request.kind == "tend" for request in requests)
        args = {
            "name": pace.name,
            "interval_ms": 1000 / pace.per_second if pace.per_second else 0,
            "at_once": pace.at_once,
            "holds": list(self._holds.items()) if tends else [],
            "requests": requests,
        }
        [answers] = await self._board.partitions[0].link.run("pace", args)
        return [_Answer(*answer) for answer in answers]


def _wake(conn: sa.Connection, outbox: Outbox, waiters: list[str]) -> list[str]:
    """Returns those whose case has ended, as by a cancel."""
    keys = {waiter: waiter.partition(" ")[2] for waiter in waiters}
    found = rows.load(conn, tables.CaseStatus, tables.cases.c.key, keys.values())
    waiting = {case.key for case in found if case.status != "done"}
    for key in waiting:
        outbox.wake(key, "controller", {"type": "pace_reached"})
    return [waiter for waiter, key in keys.items() if key not in waiting]
