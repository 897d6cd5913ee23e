"""What the board must hear of an SQL transaction, written in that same transaction."""

import secrets
from collections.abc import Sequence

import sqlalchemy as sa

from phaseboard.blackboard import tables
from phaseboard.blackboard.records import Submission, as_text
from phaseboard.blackboard.register import Acceptance, Register
from phaseboard.contracts.rules import Event
from phaseboard.storage import rows
from phaseboard.storage.rows import Row


class Outbox:
    """Each method names a case by its key, and adds `event` to its audit log exactly once."""

    def __init__(self, conn: sa.Connection, register: Register, now_ms: int) -> None:
        self._conn, self._register = conn, register
        self.now_ms = now_ms
        self.signals: list[Row] = []
        self.accepted: list[Row] = []

    def accept(self, submissions: Sequence[Submission]) -> list[Acceptance]:
        outcomes, accepted = self._register.accept(self._conn, submissions, self.now_ms)
        self.accepted += accepted
        return outcomes

    def wake(
        self, key: str, actor: str, event: Event, *, name: str | None = None, payload: object = None
    ) -> None:
        """End the case's wait. With a `name`, its agent finds `payload` in `case.signal(name)`."""
        self._add("wake", key, actor, event, name, as_text(payload) if name else None)

    def cancel(self, key: str, actor: str, after: Sequence[str] = ()) -> None:
        """The case does not turn back in the phases `after`, but in the next that has an undo."""
        self._add("cancel", key, actor, {"type": "cancel_requested"}, None, f" {' '.join(after)} ")

    def resume(self, key: str, actor: str) -> None:
        self._add("resume", key, actor, {"type": "retry_requested"})

    def note(self, key: str, actor: str, event: Event) -> None:
        """Only add to the audit log. The key "" is for events that concern no case."""
        self._add("note", key, actor, event)

    def save(self) -> None:
        keys = {signal["key"] for signal in self.signals}
        found = rows.fetch(self._conn, tables.cases.c.key, keys, "key", "partition")
        partitions = {case["key"]: case["partition"] for case in found}
        for signal in self.signals:
            signal["partition"] = partitions.get(signal["key"], 0)
        rows.insert(self._conn, tables.outbox, self.signals)

    def _add(
        self,
        kind: str,
        key: str,
        actor: str,
        event: Event,
        name: str | None = None,
        payload: str | None = None,
    ) -> None:
        if not isinstance(event.get("type"), str):  # the archive could never get past it
            raise ValueError('An event must have a "type".')
        self.signals.append(
            {
                "id": secrets.token_hex(8),
                "key": key,
                "written_us": self.now_ms * 1000 + len(self.signals),
                "kind": kind,
                "actor": actor,
                "name": name,
                "payload": payload,
                "event": as_text(event),
            }
        )
