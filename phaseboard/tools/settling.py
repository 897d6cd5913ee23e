"""Finds out whether an open call happened: by its lookup, by another try, or from a person."""

import asyncio
from collections.abc import Container
from typing import Any

from msgspec.structs import replace

from phaseboard.blackboard.calls import OPEN, Record
from phaseboard.contracts.errors import Outage, Refused
from phaseboard.contracts.events import CallSettled
from phaseboard.contracts.interrupts import Park, Undo, Wait
from phaseboard.contracts.rules import Violation
from phaseboard.tools import gates
from phaseboard.tools.adoption import done_event, not_done
from phaseboard.tools.call import Call
from phaseboard.tools.judging import can_run
from phaseboard.tools.ledger import Again
from phaseboard.tools.refusals import refusal_event
from phaseboard.tools.threads import on_loop
from phaseboard.tools.tool import Tool
from phaseboard.tools.tries import Tries, alive_until_ms, cause_of

_CAUSES = {"lost": "its worker stopped", "running": "it is still running"}


class Settler:
    def __init__(self, tries: Tries, switched_off: Container[str]) -> None:
        self._toolbox, self._journal, self._tries = tries.toolbox, tries.journal, tries
        self._switched_off = switched_off
        # What a tool said when it was run for the agent, which the agent is told if it repeats.
        self.refusals: dict[str, Refused] = {}

    async def settle(
        self, tool: Tool[Any, Any], key: str, *, may_run: bool, may_stay_open: bool = False
    ) -> None:
        """Leaves the call done or not done, or raises why the turn cannot go on.

        Without `may_run` the case is on its way out, and no new effect is wanted.
        """
        journal, record = self._journal, self._journal.get(key)
        record = replace(record, tool=tool.name)
        if record.state == "unknown" or not can_run(tool, record.arguments):
            raise self._unknown(key, record)
        case = journal.case
        call = Call(
            tool.arguments.load(record.arguments), case, record.key or key, self._toolbox.resources
        )
        if tool.isolated and self._toolbox.isolating and not record.cause:
            await self._run(tool, call, key, record, [])  # which only reads the job's answer
            return
        # A local call whose worker was lost has committed already.
        may_run = tool.idempotent and (may_run or (tool.local and record.alive == "lost"))
        # A pending call is polled even on the way out, unless a lookup can stop at a "no".
        polls = may_run or (tool.idempotent and not (tool.finder or may_stay_open))
        if record.is_waiting and polls:
            await self._run(tool, call, key, record, [])
            return

        # Taken before the lookup, whose "no" is only worth something once the try is over.
        left_ms = max(alive_until_ms(tool, record), record.earlier_ms) - self._tries.now_ms()
        hung = record.alive == "running"
        cause, absent = record.cause, False
        if tool.finder:
            try:
                if await self._look_up(tool, call, key, record):
                    return
                absent = True
            except Outage:
                raise
            except (Exception, Park, Undo) as error:
                cause = f"its lookup failed: {cause_of(error)}"
        if journal.get(key).state not in OPEN:  # its thread has ended meanwhile
            return
        if absent and left_ms <= 0 and not hung:
            event = CallSettled(type="call_not_done", tool=tool.name, key=key)
            await self._tries.conclude(tool, key, not_done(record), event, tell=True)
            return
        if may_run and not hung:
            try:
                passed = await self._pass_gates(tool, call, record)
            except Violation as violation:
                case.events.append(refusal_event(tool.name, call.args, violation))
                cause = (
                    f"{cause or _CAUSES['lost']}, and another try is refused: {violation.message}"
                )
            else:
                await self._run(tool, call, key, replace(record, state="begun"), passed)
                return
        if left_ms > 0 and (absent or hung or not tool.idempotent):
            raise Wait("call", left_ms / 1000)
        if not (may_stay_open and tool.idempotent and not hung):
            raise self._unknown(key, replace(record, cause=_CAUSES["running"] if hung else cause))

    async def _look_up(self, tool: Tool[Any, Any], call: Call, key: str, record: Record) -> bool:
        found = await on_loop(_find, tool, call)
        gives_nothing = tool.output.core_schema["type"] == "none"
        if found is None or (gives_nothing and found is False):
            return False
        output = tool.outputs.dump(None if gives_nothing else gates.check_output(tool, call, found))
        done = replace(record, state="done", output=output, alive="", cause="", owed="unseen")
        await self._tries.conclude(tool, key, done, done_event(key, done, "lookup"), tell=True)
        return True

    async def _pass_gates(self, tool: Tool[Any, Any], call: Call, record: Record) -> list[str]:
        passed: list[str] = []
        lease_ms = self._toolbox.board.config.lease_seconds * 1000
        # The try that a crash has just cut off may itself have changed what the gates see.
        resumed_ms = self._tries.now_ms() - record.began_ms
        if record.alive != "lost" or resumed_ms > tool.timeout.total_seconds() * 1000 + lease_ms:
            await gates.check_facts(tool, call, passed)
        return [*passed, "approved"] if record.approved else passed

    async def _run(
        self, tool: Tool[Any, Any], call: Call, key: str, record: Record, passed: list[str]
    ) -> None:
        require_on(tool, self._switched_off)
        try:
            await self._tries.run(tool, call, key, record, passed)
        except Refused as refusal:
            if self._journal.get(key).state in OPEN:
                raise
            self.refusals[key] = refusal
            event = CallSettled(type="call_not_done", tool=tool.name, key=key)
            self._journal.case.events.append(event)
        except Exception:
            if tool.idempotent or self._journal.get(key).state not in OPEN:
                raise
            await self.settle(tool, key, may_run=False)  # its job has failed

    def _unknown(self, key: str, record: Record) -> Park | Again:
        if not self._journal.is_current:  # the ledger may know what no person need be asked
            self._journal.unread = True
            return Again()
        cause = record.cause or _CAUSES["lost"]
        self._journal.put(key, replace(record, state="unknown", cause=cause))
        return Park(
            "outcome_unknown",
            f"{record.tool} may or may not have taken effect ({cause}). "
            "Find out, and have an approver resolve it.",
        )


def require_on(tool: Tool[Any, Any], switched_off: Container[str]) -> None:
    if tool.name in switched_off:
        raise Outage("tool_off", f"An operator has switched {tool.name} off.")


async def _find(tool: Tool[Any, Any], call: Call) -> Any:
    assert tool.finder
    try:
        async with asyncio.timeout(tool.timeout.total_seconds()):
            return await tool.finder.ask(call)
    except TimeoutError:
        raise Outage("lookup_slow", f"The lookup of {tool.name} gave no answer.") from None
