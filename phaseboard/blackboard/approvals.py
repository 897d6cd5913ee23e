"""Requests for a person's decision. The archive opens and closes them; one SQL row decides."""

from typing import Literal

import sqlalchemy as sa

from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.records import Entry, as_text
from phaseboard.blackboard.tables import approvals, cases
from phaseboard.contracts.errors import Conflict, NotFound
from phaseboard.storage import rows
from phaseboard.storage.rows import Row

Decision = Literal["approve", "reject"]

_WITH_CASE = sa.select(approvals, cases.c.submitted_by, cases.c.amount).join(
    cases, cases.c.key == approvals.c.key
)


def follow(conn: sa.Connection, entry: Entry) -> None:
    for event in entry.read_events():
        if event["type"] == "approval_requested":
            request = {name: event[name] for name in ("id", "tool", "call_key", "reason")} | {
                "key": entry.key,
                "arguments": as_text(event["arguments"]),
                "asked_ms": entry.at,
                "expires_ms": event["expires_ms"],
                "state": "open",
            }
            rows.insert_new(conn, approvals, [request])
        elif event["type"] == "approval_closed":
            close(conn, event["id"])


def close(conn: sa.Connection, approval_id: str) -> bool:
    """Take no decision from now on. False if there has been one."""
    this = approvals.c.id == approval_id
    conn.execute(approvals.update().where(this, approvals.c.state == "open").values(state="closed"))
    return conn.scalar(sa.select(approvals.c.decided_by).where(this)) is None


def list_open(conn: sa.Connection, key: str | None, limit: int, skip: int) -> list[Row]:
    query = _WITH_CASE.where(approvals.c.state == "open").order_by(
        approvals.c.asked_ms, approvals.c.id
    )
    if key:
        query = query.where(approvals.c.key == key)
    return [dict(row) for row in conn.execute(query.limit(limit).offset(skip)).mappings()]


def get_open(conn: sa.Connection, approval_id: str, now_ms: int) -> Row:
    query = _WITH_CASE.where(approvals.c.id == approval_id).with_for_update(of=approvals)
    request = conn.execute(query).mappings().first()
    if request is None:
        raise NotFound("unknown_approval", f"There is no approval '{approval_id}'.")
    if request["decided_by"] is not None:
        message = f"{request['decided_by']} has already {request['state']} this."
        raise Conflict("already_decided", message)
    if request["state"] != "open" or request["expires_ms"] <= now_ms:
        raise Conflict("approval_closed", "This request has expired, or its case has moved on.")
    return dict(request)


def decide(
    conn: sa.Connection,
    outbox: Outbox,
    approval_id: str,
    decision: Decision,
    actor: str,
    note: str | None,
    arguments: object,
) -> None:
    request = get_open(conn, approval_id, outbox.now_ms)
    state = "approved" if decision == "approve" else "rejected"
    conn.execute(
        approvals.update()
        .where(approvals.c.id == approval_id)
        .values(state=state, decided_by=actor)
    )
    said = {"decision": decision, "by": actor, "note": note, "arguments": arguments}
    event = {"type": "decision", "id": approval_id, "tool": request["tool"], **said}
    outbox.wake(request["key"], actor, event, name=f"approval:{approval_id}", payload=said)
