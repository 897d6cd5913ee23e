"""Requests for a person's decision. The archive opens and closes them; one SQL row decides."""

import sqlalchemy as sa

from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.records import Entry, as_text
from phaseboard.blackboard.tables import ApprovalRow, approvals, cases
from phaseboard.contracts.errors import Conflict, NotFound
from phaseboard.contracts.events import Decided, Decision
from phaseboard.storage import rows
from phaseboard.storage.paging import Page, select_page

_WITH_SUBMITTER = sa.select(approvals, cases.c.submitted_by).join(
    cases, cases.c.key == approvals.c.key
)


class Request(ApprovalRow):
    submitted_by: str = ""


def follow(conn: sa.Connection, entry: Entry) -> None:
    for event in entry.read_events():
        if event["type"] == "approval_requested":
            request = ApprovalRow(
                id=event["id"],
                key=entry.key,
                tool=event["tool"],
                call_key=event["call_key"],
                arguments=as_text(event["arguments"]),
                reason=event["reason"],
                asked_ms=entry.at,
                expires_ms=event["expires_ms"],
            )
            rows.insert_new(conn, approvals, [request])
        elif event["type"] == "approval_closed":
            close(conn, event["id"])


def close(conn: sa.Connection, approval_id: str) -> bool:
    """Take no decision from now on. False if there has been one."""
    this = approvals.c.id == approval_id
    conn.execute(approvals.update().where(this, approvals.c.state == "open").values(state="closed"))
    return conn.scalar(sa.select(approvals.c.decided_by).where(this)) is None


def list_open(conn: sa.Connection, key: str | None, limit: int, skip: int) -> Page[Request]:
    """Oldest first. The cursor is how many to skip."""
    query = _WITH_SUBMITTER.where(approvals.c.state == "open")
    if key:
        query = query.where(approvals.c.key == key)
    query = query.order_by(approvals.c.asked_ms, approvals.c.id).offset(skip)
    large = [approvals.c.arguments, approvals.c.reason, approvals.c.call_key]
    found, more = select_page(conn, Request, query, limit, large)
    return Page(found, str(skip + len(found)) if more else None)


def get_open(conn: sa.Connection, approval_id: str, now_ms: int) -> Request:
    query = _WITH_SUBMITTER.where(approvals.c.id == approval_id).with_for_update(of=approvals)
    if not (found := rows.select(conn, Request, query)):
        raise NotFound("unknown_approval", f"There is no approval '{approval_id}'.")
    [request] = found
    if request.decided_by is not None:
        message = f"{request.decided_by} has already {request.state} this."
        raise Conflict("already_decided", message)
    if request.state != "open" or request.expires_ms <= now_ms:
        raise Conflict("approval_closed", "This request has expired, or its case has moved on.")
    return request


def decide(conn: sa.Connection, outbox: Outbox, approval_id: str, said: Decision) -> None:
    request = get_open(conn, approval_id, outbox.now_ms)
    state = "approved" if said["decision"] == "approve" else "rejected"
    conn.execute(
        approvals.update().filter_by(id=approval_id).values(state=state, decided_by=said["by"])
    )
    event: Decided = {"type": "decision", "id": approval_id, "tool": request.tool, **said}
    outbox.wake(request.key, said["by"], event, name=f"approval:{approval_id}", payload=said)
