"""What the board must hear of an SQL transaction, written in that same transaction."""

import secrets
from collections.abc import Sequence

import sqlalchemy as sa

from phaseboard.blackboard import tables
from phaseboard.blackboard.records import Submission, as_text
from phaseboard.blackboard.register import Acceptance, Register
from phaseboard.blackboard.tables import CasePlace, NewCase, OutboxKind, OutboxRow
from phaseboard.contracts.events import AnyEvent, Marker
from phaseboard.storage import rows


class Outbox:
    """Acts on cases from within an SQL transaction: if that commits, so does this, exactly once.

        def settle(conn, outbox, key):
            conn.execute(claims.update().filter_by(key=key).values(paid=True))
            outbox.wake(key, "accounts", {"type": "settled"})

        await engine.write(settle, case.key)

    Each method names a case by its key. An `event` is a dict with a "type", for its audit log,
    and `actor` says who did it. `now_ms` is the board's time when the transaction began.
    """

    def __init__(self, conn: sa.Connection, register: Register, now_ms: int) -> None:
        self._conn, self._register = conn, register
        self.now_ms = now_ms
        self.signals: list[OutboxRow] = []
        self.accepted: list[NewCase] = []

    def accept(self, submissions: Sequence[Submission]) -> list[Acceptance]:
        """Open new cases. Each is "accepted", a "duplicate", or a "conflict" of ids."""
        outcomes, accepted = self._register.accept(self._conn, submissions, self.now_ms)
        self.accepted += accepted
        return outcomes

    def wake(
        self,
        key: str,
        actor: str,
        event: AnyEvent,
        *,
        name: str | None = None,
        payload: object = None,
    ) -> None:
        """End the case's wait. With a `name`, its agent finds `payload` in `case.signal(name)`."""
        self.add("wake", key, actor, event, name, as_text(payload) if name else None)

    def cancel(self, key: str, actor: str, after: Sequence[str] = ()) -> None:
        """The case does not turn back in the phases `after`, but in the next that has an undo."""
        event = Marker(type="cancel_requested")
        self.add("cancel", key, actor, event, None, f" {' '.join(after)} ")

    def resume(self, key: str, actor: str) -> None:
        """Let a parked case go on."""
        self.add("resume", key, actor, Marker(type="retry_requested"))

    def note(self, key: str, actor: str, event: AnyEvent) -> None:
        """Only add to the audit log. The key "" is for events that concern no case."""
        self.add("note", key, actor, event)

    def save(self) -> None:
        """Write the rows. `engine.write` calls this when its function returns."""
        keys = {signal.key for signal in self.signals}
        found = rows.load(self._conn, CasePlace, tables.cases.c.key, keys)
        partitions = {case.key: case.partition for case in found}
        # A case must not act on these while its ledger has rows that it has not read.
        steered = {each.key for each in self.signals if each.kind not in ("wake", "note")}
        lengths = rows.highest(self._conn, tables.ledger.c.key, tables.ledger.c.number, steered)
        for signal in self.signals:
            signal.partition, signal.ledger = partitions.get(signal.key, 0), lengths.get(signal.key)
        # A case must hear its rows in order, though an outage may have kept some from it so far.
        acted_on = {each.key for each in self.signals if each.kind != "note"}
        earlier = rows.load(self._conn, OutboxRow, tables.outbox.c.key, acted_on)
        rows.insert(self._conn, tables.outbox, self.signals)
        self.signals[:0] = sorted(earlier, key=lambda each: each.written_us)

    def add(
        self,
        kind: OutboxKind,
        key: str,
        actor: str,
        event: AnyEvent,
        name: str | None = None,
        payload: str | None = None,
    ) -> None:
        """For the engine's own use: any signal that lua/signal.lua knows."""
        if not isinstance(event.get("type"), str):  # the archive could never get past it
            raise ValueError('An event must have a "type".')
        row_id, written_us = secrets.token_hex(8), self.now_ms * 1000 + len(self.signals)
        self.signals.append(
            OutboxRow(row_id, key, 0, written_us, kind, actor, name, payload, as_text(event))
        )
