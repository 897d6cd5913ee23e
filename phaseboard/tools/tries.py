"""One try of a call with effects: its row in the ledger, its run, and what came of it."""

import asyncio
import os
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

import msgspec
import structlog
from msgspec.structs import replace

from phaseboard.blackboard.calls import OPEN, Record
from phaseboard.contracts.errors import Error, Outage, Refused
from phaseboard.contracts.events import Event, ToolCall
from phaseboard.contracts.interrupts import Interrupt, Park, Undo, Wait
from phaseboard.contracts.rules import Violation, describe, printable
from phaseboard.tools import approval, gates, isolated
from phaseboard.tools.adoption import not_done
from phaseboard.tools.call import Call
from phaseboard.tools.journal import Journal
from phaseboard.tools.ledger import Addition, Again, TurnOver
from phaseboard.tools.local import LocalRow
from phaseboard.tools.pacer import Place
from phaseboard.tools.reports import Report, outcome_of
from phaseboard.tools.threads import is_played_here, on_loop
from phaseboard.tools.tool import Tool
from phaseboard.tools.toolbox import Toolbox

RESTORED = "it may have run after the backup that this system was restored from"

log = structlog.get_logger()


@dataclass(slots=True)
class _Try:
    tool: Tool[Any, Any]
    call: Call
    key: str
    before: Record
    begun: Record
    passed: list[str]  # its gates
    place: Place | None = None  # in its tool's pace


class Tries:
    def __init__(self, toolbox: Toolbox, journal: Journal) -> None:
        self.toolbox, self.journal, self._case = toolbox, journal, journal.case
        # Its process is stopping, so no try may begin.
        self.draining = False
        # The calls that it has found done.
        self.done: set[str] = set()
        # The tools that run on a plain agent's own thread, each with when it began.
        self.running: dict[int, tuple[Tool[Any, Any], int]] = {}

    def now_ms(self) -> int:
        return self._case.now_ms if self._case.dry_run else self.toolbox.board.now_ms()

    async def run(
        self, tool: Tool[Any, Any], call: Call, key: str, record: Record, passed: list[str]
    ) -> Any:
        """Begin a try of a call that has passed its gates, or poll one that is pending."""
        journal, polling = self.journal, record.state == "pending"
        as_job = tool.isolated and self.toolbox.isolating
        if as_job and record.state in OPEN and not record.cause:
            return await self._poll_job(tool, call, key, record, passed)
        if journal.unread:  # a write may have gone through that it took for failed
            raise Again
        if self._case.events:  # so that a crash cannot take what came before this effect
            await on_loop(journal.save)
        place = await self._await_turn(tool, key) if tool.pace else None
        try:
            if self.draining or self.toolbox.draining:
                raise Wait("restart", 0)
            now_ms = self.now_ms()
            if not (tool.local or self._case.dry_run):  # a local one is fenced instead
                call.start_by_ms = now_ms + self.toolbox.start_ms[tool.name]
            begun = replace(
                record,
                state="pending" if polling or as_job else "begun",
                tries=record.tries + (as_job or not polling),  # each job has its own id
                try_id=os.urandom(6).hex(),
                began_ms=now_ms,
                start_ms=call.start_by_ms and call.start_by_ms - now_ms,
                alive="" if as_job else "lost",
                earlier_ms=max(record.earlier_ms, alive_until_ms(tool, record)),
                after_open=record.state in OPEN,
                cause="",
                owed="unseen",
            )
            if not tool.local or begun.spends:  # a limit may refuse, which must come first
                await self._begin(tool, key, record, begun)
            if tool.local:
                call.local_row = LocalRow(journal, Addition(journal, "try", key, begun))
        except BaseException:
            await _leave(place)
            raise
        if as_job:
            journal.trying.discard(key)
            await _leave(place)
            return await self._poll_job(tool, call, key, begun, passed)
        running = self.toolbox.run(tool, call)
        return await self._finish(_Try(tool, call, key, record, begun, passed, place), running)

    async def read(self, tool: Tool[Any, Any], call: Call, arguments: str) -> Any:
        """Run a tool that has no effects."""
        waiter = f"{self.journal.prefix}{tool.name}{arguments}" if tool.pace else ""
        place = await self._await_turn(tool, waiter) if waiter else None
        if is_played_here():
            self.running[id(call)] = (tool, self.now_ms())
        try:
            return await self.toolbox.run(tool, call)
        finally:
            self.running.pop(id(call), None)
            await _leave(place)

    async def doubt(self, tool: Tool[Any, Any], key: str, record: Record) -> bool:
        """Open a call that is not safe to repeat, if the backup may have missed a try of it."""
        if tool.idempotent or record.began_ms >= self._case.stored.restored_ms:
            return False
        # In an earlier run it had another key, so no lookup would find it.
        same_run = self._case.run == self._case.stored.restored_run
        doubted = replace(
            record, state="begun" if same_run else "unknown", cause=RESTORED, owed="unseen"
        )
        doubted = replace(doubted, try_id=os.urandom(6).hex(), began_ms=self.now_ms())
        await self._begin(tool, key, record, doubted)
        self.journal.trying.discard(key)
        return True

    async def conclude(
        self, tool: Tool[Any, Any], key: str, record: Record, event: Event | None, *, tell: bool
    ) -> None:
        """Note how a call stands after a try or a lookup. With `tell`, in the ledger too."""
        journal = self.journal
        with journal.lock:
            if key in self.done:  # a thread has ended while its lookup was asked, or the other way
                journal.trying.discard(key)
                return
            if not (closed := journal.closed):
                if record.state == "done":
                    self.done.add(key)
                journal.trying.discard(key)
                journal.untold.add(key)
                journal.put(key, record, event)
        if closed:
            try:
                await on_loop(self._report, tool, key, record)
            finally:
                with journal.lock:
                    journal.trying.discard(key)
            raise TurnOver
        if tell:
            await self._add(Addition(journal, outcome_of(record), key, record))

    async def report_untold(self) -> None:
        """For a turn whose commit was refused: what it saw must not be lost with it."""
        journal = self.journal
        await asyncio.gather(
            *(
                self._report(tool, key, record)
                for key, tool, record in journal.present()
                # The next try of a local tool finds what this one did.
                if key in journal.untold and not tool.local
            )
        )

    async def _await_turn(self, tool: Tool[Any, Any], waiter: str) -> Place | None:
        if self._case.dry_run or not tool.pace:
            return None
        enter = partial(self.toolbox.pacer.enter, case=self._case.key)
        return await on_loop(enter, tool.pace, waiter, tool.timeout.total_seconds())

    async def _begin(self, tool: Tool[Any, Any], key: str, before: Record, begun: Record) -> None:
        journal = self.journal
        with journal.lock:
            journal.beginning[key] = before, begun
        try:
            reason = await self._add(Addition(journal, "try", key, begun))
        except BaseException:
            journal.never_began(key)
            raise
        with journal.lock:  # from here on, a turn that closes takes the try to be running
            journal.beginning.pop(key, None)
            closed = journal.closed
        if reason:
            raise approval.ask(journal, key, before, reason, tool.approval_expires)
        if closed and before.state not in OPEN:
            await self.conclude(tool, key, not_done(begun), None, tell=True)
        elif closed:
            await self.conclude(tool, key, replace(begun, alive=""), None, tell=False)

    async def _add(self, addition: Addition) -> str | None:
        journal = self.journal
        if self._case.dry_run:
            journal.written(addition)
            return None
        with journal.lock:
            if journal.closed:
                raise TurnOver
            journal.adding += 1
        try:
            return await on_loop(self.toolbox.ledger.add, addition)
        except BaseException:
            journal.unread = True
            raise
        finally:
            with journal.lock:
                journal.adding -= 1

    async def _poll_job(
        self, tool: Tool[Any, Any], call: Call, key: str, record: Record, passed: list[str]
    ) -> Any:
        self.journal.put(key, replace(record, state="pending"))
        answer = isolated.wait_for_job(tool, self._case, key, record, passed)
        before = replace(record, state="begun" if record.after_open else "new")
        running = isolated.output_of(tool, answer)
        return await self._finish(_Try(tool, call, key, before, record, passed), running)

    async def _finish(self, this: _Try, running: Awaitable[Any]) -> Any:
        tool, call, key, begun, place = this.tool, this.call, this.key, this.begun, this.place
        if is_played_here():
            self.running[id(call)] = (tool, begun.began_ms)
        try:
            given = await running
            as_job = tool.isolated and self.toolbox.isolating  # whose process has checked it
            output = given if as_job else gates.check_output(tool, call, given)
            text = tool.outputs.dump(output)
        except BaseException as failure:
            self.running.pop(id(call), None)
            if (thread := call.thread) and not thread.done():
                self.journal.put(key, replace(begun, alive="running", cause=cause_of(failure)))
                await on_loop(self._await_thread, this, thread)
                place = None
            elif not isinstance(failure, TurnOver):
                await self._fail(this, failure)
            raise
        finally:
            if place:
                await _leave(place)
        self.running.pop(id(call), None)
        if call.local_row:
            call.local_row.end(failed=False)
        event = call_event(tool, begun.arguments, text, this.passed)
        event["key"] = call.key
        done = replace(begun, state="done", output=text, alive="")
        # An idempotent call that seems open only runs again, so its turn's commit is soon enough.
        await self.conclude(tool, key, done, event, tell=not tool.idempotent)
        return output

    async def _await_thread(self, this: _Try, thread: asyncio.Future[Any]) -> None:
        async def quietly() -> None:
            # The journal or the ledger gets the outcome, and no agent waits for it.
            with suppress(Exception, Interrupt):
                await self._finish(this, _outcome(this.tool, thread))

        self.toolbox.in_background(quietly())

    async def _fail(self, this: _Try, failure: BaseException) -> None:
        tool, call, key, before, begun = this.tool, this.call, this.key, this.before, this.begun
        did_nothing = isinstance(failure, Outage) and not failure.sent
        # A dry run's stand-in raises what the recording has.
        own = self._case.dry_run or not isinstance(failure, Violation)
        refused = isinstance(failure, Refused) and own
        if row := call.local_row:
            row.end(failed=True)
            did_nothing = not (row.written or row.in_doubt)
            has_row = row.written or key in self.journal.trying
            if not has_row and not (refused and before.state in OPEN):
                return  # it has committed nothing, or else the next turn will find its row
        if refused or (did_nothing and before.state not in OPEN):
            await self.conclude(tool, key, not_done(begun), None, tell=True)
            return
        ended = replace(begun, state="begun", alive="", cause=cause_of(failure))
        # Polling is running it again, which only a lookup can spare a tool that is not idempotent.
        if isinstance(failure, Wait) and (tool.idempotent or tool.finder):
            ended = replace(ended, state="pending")
        elif isinstance(failure, asyncio.CancelledError):
            ended = replace(ended, alive="cancelled")
        await self.conclude(tool, key, ended, None, tell=False)

    async def _report(self, tool: Tool[Any, Any], key: str, record: Record) -> None:
        case = self._case
        if case.dry_run:
            return
        report = Report(case.key, case.run, key, record, tool.idempotent)
        for seconds in (0.2, 1, 3, 10, 30, 0):
            with suppress(Outage):
                await self.toolbox.ledger.report(report)
                return
            await asyncio.sleep(seconds)
        log.error("report_lost", case=case.key, tool=tool.name, outcome=outcome_of(record))


def alive_until_ms(tool: Tool[Any, Any], record: Record) -> int:
    """Until when its last try may be at work. 0 if that is known to have ended."""
    if not record.alive:
        return 0
    # A thread that is known to live gets as long again to report, before a person is asked.
    allowed = tool.timeout * (2 if record.alive == "running" else 1)
    return record.began_ms + record.start_ms + allowed // timedelta(milliseconds=1)


def call_event(tool: Tool[Any, Any], arguments: str, output: str, passed: list[str]) -> ToolCall:
    event: ToolCall = {
        "type": "tool_call",
        "tool": tool.name,
        "arguments": msgspec.Raw(arguments),
        "output": msgspec.Raw(output),
    }
    if passed:
        event["gates"] = passed
    return event


def cause_of(failure: BaseException) -> str:
    if isinstance(failure, Wait):
        return "it raised Wait"
    if isinstance(failure, Error | Park | Undo):
        return printable(failure.message) or failure.code
    return describe(failure)


async def _outcome(tool: Tool[Any, Any], thread: asyncio.Future[Any]) -> Any:
    output = await thread
    if tool.batch:  # which is idempotent, so another try will fetch this call's outcome
        raise TimeoutError("Its batch ended late.")
    return output


async def _leave(place: Place | None) -> None:
    if place:
        await on_loop(place.leave)
