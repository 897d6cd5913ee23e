"""A case's request for a person's decision on a call. It puts one at a time."""

import secrets
from datetime import timedelta

import msgspec
from msgspec.structs import replace

from phaseboard.blackboard.calls import Record
from phaseboard.contracts.events import ApprovalRequested, Decision
from phaseboard.contracts.interrupts import Undo, Wait
from phaseboard.contracts.rules import printable
from phaseboard.tools.journal import Journal


def ask(journal: Journal, key: str, record: Record, reason: str, expires: timedelta) -> Wait:
    with journal.lock:
        check(journal)
        approval = secrets.token_hex(8)
        expires_ms = journal.case.now_ms + expires // timedelta(milliseconds=1)
        request: ApprovalRequested = {
            "type": "approval_requested",
            "id": approval,
            "tool": record.tool,
            "call_key": key,
            "arguments": msgspec.Raw(record.arguments),
            "reason": printable(reason),
            "expires_ms": expires_ms,
        }
        journal.put(key, replace(record, state="asked", approval=approval), request)
        _set_request(journal, approval, expires_ms)
    return Wait("approval", expires.total_seconds())


def granted(journal: Journal, record: Record) -> Decision | None:
    """The approval of a call that was asked about, or None if it must be asked again."""
    if journal.case.stored.approval == record.approval:
        check(journal)
        _set_request(journal, "")
    said: Decision | None = journal.case.signal(f"approval:{record.approval}")
    return said if said and said["decision"] == "approve" else None


def expired(journal: Journal) -> str | None:
    """The id of the case's request, if its time is up and no decision has reached the case."""
    case = journal.case
    approval = case.stored.approval
    over = approval and case.stored.approval_expires_ms <= case.now_ms
    return approval if over and not case.signal(f"approval:{approval}") else None


def check(journal: Journal) -> None:
    """Interrupt unless the case's request, if it has one, was approved.

    A turn starts with this, so an agent cannot get round a "no" by calling something else.
    """
    case = journal.case
    if not (approval := case.stored.approval):
        return
    if said := case.signal(f"approval:{approval}"):
        if said["decision"] == "approve":
            return
        _set_request(journal, "")
        note = f": {said['note']}" if said["note"] else "."
        raise Undo("rejected", f"Rejected by {said['by']}{note}")
    if (left_ms := case.stored.approval_expires_ms - case.now_ms) > 0:
        raise Wait("approval", left_ms / 1000)
    _set_request(journal, "")
    case.events.append({"type": "approval_closed", "id": approval})
    raise Undo("approval_expired", "Nobody decided before the request for approval expired.")


def _set_request(journal: Journal, approval: str, expires_ms: int | None = None) -> None:
    with journal.lock:
        for each in (journal.changes, journal.case.stored):
            each.approval = approval
            if expires_ms is not None:
                each.approval_expires_ms = expires_ms
