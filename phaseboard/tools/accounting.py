"""Holds an agent to the calls of a turn that was broken off, so that it cannot make them anew."""

import asyncio
from typing import Any

from msgspec.structs import replace

from phaseboard.blackboard.calls import Record
from phaseboard.contracts.interrupts import Park, Undo
from phaseboard.tools.journal import Journal
from phaseboard.tools.ledger import Again
from phaseboard.tools.threads import on_loop
from phaseboard.tools.tool import Tool

# How long calls that were made together get to reach the executor, before one counts as diverging.
TOGETHER_SECONDS = 0.05


class Accounts:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        # The calls that the agent has made, repeated or asked for in this turn.
        self.made: dict[str, None] = {}
        # Those whose outputs it has been given.
        self.seen: set[str] = set()
        # A remote agent is handed the list of its calls instead.
        self.handed = False

    async def require_repeated(self, tool: Tool[Any, Any]) -> None:
        """Before a key of that tool is used that was never tried."""
        if self._owed(tool):
            await on_loop(asyncio.sleep, TOGETHER_SECONDS)
            if owed := self._owed(tool):
                raise _diverged(f"called {tool.name} with a new key", owed[0], self._journal)

    def require_not_undone(self) -> None:
        """Before a new call. The undo that Redis lost would be adopted, and so never undo it."""
        case, undone = self._journal.case, self._journal.lost_an_undo()
        if undone and case.current_phase not in (undoing := case.workflow.undo_phases):
            message = "The case had already been given up, in steps that Redis lost."
            if case.workflow.steps[case.current_phase].undo in undoing:
                raise Undo("given_up", message)
            raise Park("diverged", f"{message} An approver may retry it, and the agent goes on.")

    def require_seen(self) -> None:
        """Before the agent's word takes the case out of its phase."""
        if len(self.seen) < len(self._journal.records) and (owed := self._owed(None)):
            raise _diverged("was about to leave the phase", owed[0], self._journal)

    def think_again(self) -> Again | Park:
        """For an agent that took a call for failed which turned out done. It uses no attempt."""
        journal, key = self._journal, f"{self._journal.prefix}memo:(thought again)"
        times = journal.get(key).tries
        if times >= journal.case.workflow.steps[journal.case.current_phase].attempts:
            journal.put(key, Record())
            message = "The agent keeps passing over calls that turn out to have happened."
            return Park("diverged", f"{message} An approver may retry the case.")
        journal.put(key, Record(tries=times + 1))
        return Again()

    def close(self, *, broken_off: bool) -> None:
        """Note what the next turn owes. Until now a crash would have left it owing them all."""
        journal, remembered = self._journal, self._remembered()
        for key, _, record in journal.present():
            owed = record.owed
            if key in self.seen or key in remembered or self.handed:
                owed = "seen" if broken_off and key not in remembered else ""
            elif key in self.made and record.state not in ("new", "asked"):
                owed = owed or "seen"
            if owed != record.owed:
                journal.put(key, replace(record, owed=owed))

    def _owed(self, of: Tool[Any, Any] | None) -> list[str]:
        if self.handed:
            return []
        owed = [
            key
            for key, tool, record in self._journal.present()
            if key not in self.made
            and (record.owed and tool.name == of.name if of else is_unseen(record))
        ]
        return owed and [key for key in owed if key not in self._remembered()]

    def _remembered(self) -> set[str]:
        return {key for record in self._journal.records.values() for key in record.covers}


def is_unseen(record: Record) -> bool:
    """Whether it is done, and no turn that ended in order was given its output."""
    return record.state == "done" and record.owed == "unseen"


def _diverged(what: str, key: str, journal: Journal) -> Park:
    earlier = key.removeprefix(journal.prefix)
    return Park(
        "diverged",
        f"The agent {what} without repeating its call {earlier[:200]}, from a turn that was broken "
        "off. An approver may retry the case, and the agent then goes on as it chooses.",
    )
