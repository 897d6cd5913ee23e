"""What one turn knows of its case's calls, and what it has yet to tell the board and the ledger."""

import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from phaseboard.blackboard import calls
from phaseboard.blackboard.calls import OPEN, Record
from phaseboard.blackboard.case_hash import CaseHash
from phaseboard.blackboard.records import CommitKind, as_text
from phaseboard.contracts.events import Event
from phaseboard.phases.case import Case
from phaseboard.tools.ledger import Addition
from phaseboard.tools.tool import Tool

NEW = Record()
PresentCall = tuple[str, Tool[Any, Any], Record]  # with its key


class Journal:
    """A plain agent's thread and the event loop both use it."""

    def __init__(
        self,
        case: Case,
        save: Callable[[], Awaitable[None]],
        tools: Mapping[str, Tool[Any, Any]] | None = None,
    ) -> None:
        stored = case.stored
        self.case, self.case_key, self._tools = case, case.key, tools or {}
        self.prefix = calls.visit_prefix(case.key, stored)
        self.records: dict[str, Record] = {}
        # The tool of each call with effects of this visit to the phase.
        self._present: dict[str, Tool[Any, Any]] = {}
        self._open: set[str] = set()  # among those
        for key, text in stored.calls().items():
            self._keep(key, calls.decode_record(text))
        self.known = stored.ledger
        self.unread = stored.is_behind
        # This turn has written the ledger's last row, so a wound-back Redis hides nothing from it.
        self.is_current = case.dry_run
        # Other fields for the next commit to store.
        self.changes = CaseHash()
        # Writes the changes and events so far to the board, if the lease is still held.
        self.save = save
        # The calls whose tries are under way, and those whose outcomes the ledger lacks.
        self.trying: set[str] = set()
        self.untold: set[str] = set()
        # The calls whose tries wait for their rows, each with its record before and after.
        self.beginning: dict[str, tuple[Record, Record]] = {}
        # How many additions to the ledger are on their way.
        self.adding = 0
        # The turn has made its last commit, or is making it.
        self.closed = False
        self.lock = threading.RLock()
        self._changed: set[str] = set()

    def get(self, key: str) -> Record:
        return self.records.get(key, NEW)

    def put(self, key: str, record: Record, event: Event | None = None) -> None:
        """A commit has both or neither."""
        with self.lock:
            self._keep(key, record)
            self._changed.add(key)
            if event:
                self.case.events.append(event)

    def written(self, addition: Addition) -> None:
        """A commit must never count a row without the record that goes with it."""
        with self.lock:
            self.known, self.is_current = addition.number, True
            if addition.kind != "try":
                self.untold.discard(addition.call)
                self._changed.add(addition.call)
            elif self.get(addition.call).try_id != addition.record.try_id:  # see `never_began`
                self.put(addition.call, addition.record)
                self.trying.add(addition.call)

    def present(self) -> list[PresentCall]:
        """The calls with effects of this visit to the phase."""
        with self.lock:
            return [(key, tool, self.records[key]) for key, tool in self._present.items()]

    def open_calls(self, of: Tool[Any, Any] | None = None) -> list[PresentCall]:
        if not self._open:
            return []
        return [call for call in self.present() if call[0] in self._open and of in (None, call[1])]

    def left_open(self) -> list[tuple[str, Record]]:
        """The open calls of the visit that this undo phase follows, by the keys that they had."""
        return [
            (self.records[key].key or key, self.records[key])
            for key in msgspec.json.decode(self.case.stored.left_open or "[]")
            if self.get(key).arguments
        ]

    def lost_an_undo(self) -> bool:
        """Whether the case had made a call in an undo phase, in steps that Redis lost."""
        return any("undoing" in record.ahead for record in self.records.values())

    def holds(self) -> str:
        """How its calls keep the case from moving: see lua/cases.lua."""
        words: set[str] = set()
        with self.lock:
            for key, record in self.records.items():
                if (tool := self._present.get(key)) is None:
                    words.update(record.ahead.split())
                elif record.state in OPEN:
                    words.add("stoppable" if is_stoppable(tool) else "open")
                elif record.state == "done" and tool.needs_undo:
                    words.add("stands")
        return " ".join(sorted(words))

    def close(self) -> None:
        """A try that is still under way will report to the ledger when it ends."""
        with self.lock:
            self.closed = True
            self.unread |= self.adding > 0
            for key in list(self.beginning):
                self.never_began(key)
            for key in self.trying:
                self.put(key, replace(self.records[key], alive="running"))

    def never_began(self, key: str) -> None:
        """Should its row be there after all, the next turn knows by the try's id that none ran."""
        with self.lock:
            if records := self.beginning.pop(key, None):
                before, begun = records
                self.trying.discard(key)
                self.put(key, replace(before, try_id=begun.try_id, spends=begun.spends))
                if before.state not in OPEN:
                    self.untold.add(key)

    def take_changes(self, kind: CommitKind) -> tuple[CaseHash, list[Event]]:
        """What a commit of that kind must store, and log."""
        with self.lock:
            changes, self.changes, stored = self.changes, CaseHash(), self.case.stored
            events = self.case.events[:]
            del self.case.events[: len(events)]
            if self.known != stored.ledger:
                changes.ledger = self.known
            if self.unread != bool(stored.unread):
                changes.unread = "1" if self.unread else ""
            if (listed := as_text(sorted(self._open)) if self._open else "") != stored.open_calls:
                changes.open_calls = listed
            for key in self._changed | self.untold if self.unread else self._changed:
                record = self.records[key]
                # Keys name the visit, so a case that moves on has no use for most of them.
                if kind != "move" or self.outlasts_visit(key):
                    if key in self.untold and (self.unread or record.state == "new"):
                        record = replace(record, untold=True)
                    changes.set_call(key, as_text(record))
            self._changed.clear()
            if kind == "note":
                stored.update(changes)
            return changes, events

    def outlasts_visit(self, key: str) -> bool:
        record = self.records[key]
        if key.startswith(self.prefix):
            return record.state in OPEN  # for the undo phase to see
        return bool(record.ahead or record.key)  # it is yet to be reached

    def _keep(self, key: str, record: Record) -> None:
        if key not in self.records and key.startswith(self.prefix):
            tool = self._tools.get(record.tool or calls.tool_of(key, self.prefix))
            if tool and not tool.read_only:
                self._present[key] = tool
        self.records[key] = record
        if record.state in OPEN and key in self._present:
            self._open.add(key)
        else:
            self._open.discard(key)


def is_stoppable(tool: Tool[Any, Any]) -> bool:
    """Whether an open call of it may be left to an undo phase. A job's end must be awaited."""
    return tool.idempotent and not tool.isolated
