"""The journal of one case's calls, which outlasts waits, retries and crashes."""

import secrets
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Literal

import msgspec

from phaseboard.blackboard.case_hash import CaseHash
from phaseboard.blackboard.records import as_text
from phaseboard.contracts.events import Decision
from phaseboard.contracts.interrupts import Undo, Wait
from phaseboard.contracts.rules import printable
from phaseboard.phases.case import Case


class Record(msgspec.Struct, omit_defaults=True):
    """`open`: nothing has happened. `asked`: a person has the call. `begun`: it may have run.

    `unknown`: a person was told so. `done`: it ran, and `output` is its answer.
    """

    state: Literal["open", "asked", "begun", "unknown", "done"] = "open"
    arguments: str = ""
    # What the agent asked for, where an approval fixed other arguments.
    proposed: str = ""
    output: str = ""
    approval: str = ""
    # How often a call that is not idempotent has been begun.
    tries: int = 0


_decode = msgspec.json.Decoder(Record).decode


def call_key(case_key: str, case: CaseHash, name: str = "") -> str:
    """Without a `name`, what the keys of this visit to the phase start with."""
    return f"{case_key}/{case.run}/{case.visit}/{name}"


class Journal:
    def __init__(self, case: Case, save: Callable[[], Awaitable[None]]) -> None:
        self._case = case
        self._records: dict[str, Record] = {}
        self._changes = CaseHash()
        # Writes the changes and events so far to the board, if the lease is still held.
        self.save = save

    def key(self, name: str) -> str:
        return call_key(self._case.key, self._case.stored, name)

    def get(self, key: str) -> Record:
        if key in self._records:
            return self._records[key]
        stored = self._case.stored.call(key)
        return _decode(stored) if stored else Record()

    def put(self, key: str, record: Record) -> None:
        self._records[key] = record

    def take_changes(self, kind: str) -> CaseHash:
        """What a commit of that kind must store."""
        changes, self._changes = self._changes, CaseHash()
        if kind != "move":  # keys name the visit, so a case that moves on needs none of them
            for key, record in self._records.items():
                # "unknown" means that a person was told, which is only so once the case parks.
                untold = record.state == "unknown" and kind != "park"
                stored = msgspec.structs.replace(record, state="begun") if untold else record
                changes.set_call(key, as_text(stored))
            self._case.stored.update(changes)
            self._records = {k: r for k, r in self._records.items() if r.state == "unknown"}
        return changes

    def ask(self, key: str, tool: str, arguments: bytes, reason: str, expires: timedelta) -> Wait:
        self.check_approval()  # a case puts one question at a time
        approval = secrets.token_hex(8)
        expires_ms = self._case.now_ms + expires // timedelta(milliseconds=1)
        tries = self.get(key).tries
        self.put(key, Record("asked", arguments.decode(), approval=approval, tries=tries))
        self._set_request(approval, expires_ms)
        self._case.events.append(
            {
                "type": "approval_requested",
                "id": approval,
                "tool": tool,
                "call_key": key,
                "arguments": msgspec.Raw(arguments),
                "reason": printable(reason),
                "expires_ms": expires_ms,
            }
        )
        return Wait("approval", expires.total_seconds())

    def decision(self, record: Record) -> Decision | None:
        """The approval of a call that was asked about, or None if it must be asked again."""
        if self._case.stored.approval == record.approval:
            self.check_approval()
            self._set_request("")
        said: Decision | None = self._case.signal(f"approval:{record.approval}")
        return said if said and said["decision"] == "approve" else None

    def expired_request(self) -> str | None:
        """The id of the case's request, if its time is up and no decision has reached the case."""
        case = self._case
        approval = case.stored.approval
        over = approval and case.stored.approval_expires_ms <= case.now_ms
        return approval if over and not case.signal(f"approval:{approval}") else None

    def check_approval(self) -> None:
        """Interrupt unless the case's request, if it has one, was approved.

        A turn starts with this, so an agent cannot get round a "no" by calling something else.
        """
        case = self._case
        if not (approval := case.stored.approval):
            return
        if said := case.signal(f"approval:{approval}"):
            if said["decision"] == "approve":
                return
            self._set_request("")
            note = f": {said['note']}" if said["note"] else "."
            raise Undo("rejected", f"Rejected by {said['by']}{note}")
        if (left_ms := case.stored.approval_expires_ms - case.now_ms) > 0:
            raise Wait("approval", left_ms / 1000)
        self._set_request("")
        case.events.append({"type": "approval_closed", "id": approval})
        raise Undo("approval_expired", "Nobody decided before the request for approval expired.")

    def _set_request(self, approval: str, expires_ms: int | None = None) -> None:
        for each in (self._changes, self._case.stored):
            each.approval = approval
            if expires_ms is not None:
                each.approval_expires_ms = expires_ms
