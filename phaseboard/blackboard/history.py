"""A case's archived events, a page at a time."""

from collections.abc import Iterator
from itertools import islice

import msgspec
import sqlalchemy as sa

from phaseboard.blackboard.audit import decode_entries
from phaseboard.blackboard.records import timestamp
from phaseboard.blackboard.tables import AuditRow, audit, cases
from phaseboard.client.answers import Json
from phaseboard.contracts.errors import Invalid
from phaseboard.contracts.sealing import masked
from phaseboard.storage.paging import Page, how_many_fit, read_time_cursor, select_page, time_cursor

PAGE_ROWS = 5000


def page_of_events(conn: sa.Connection, key: str, cursor: str | None) -> Page[Json]:
    """Oldest first. A cursor is a row's number in the audit log, and an event's in that row."""
    first_seq, skip = read_time_cursor(cursor or "0:0")
    if not (skip.isascii() and skip.isdigit() and len(skip) < 10):
        raise Invalid("bad_cursor", "The cursor is not one that an earlier page gave.")
    own = audit.alias()
    numbers = sa.select(own.c.seq).where(own.c.key == key, own.c.seq >= first_seq)
    partition = sa.select(cases.c.partition).where(cases.c.key == key).scalar_subquery()
    # By the primary key, which gives the rows in order without reading all of them first.
    # Concatenating hides the other index from the planner.
    query = sa.select(audit).where(
        audit.c.partition == partition,
        audit.c.key + "" == key,
        audit.c.seq.in_(numbers.order_by(own.c.seq).limit(PAGE_ROWS + 1)),
    )
    found, more = select_page(
        conn, AuditRow, query.order_by(audit.c.seq), PAGE_ROWS, [audit.c.entries]
    )
    events = [
        (time_cursor(row.seq, str(number)), event)
        for row in found
        for number, event in islice(
            enumerate(_events(row)), int(skip) * (row.seq == first_seq), None
        )
    ]
    # One row holds all that was archived together, which may be more than a page.
    count = how_many_fit(len(msgspec.json.encode(event)) for _, event in events)
    shown = [event for _, event in events[:count]]
    if count < len(events):
        return Page(shown, events[count][0])
    return Page(shown, time_cursor(found[-1].seq + 1, "0") if more else None)


def _events(row: AuditRow) -> Iterator[Json]:
    for entry in decode_entries(masked(row.entries)):
        for event in entry.read_events():
            yield {"at": timestamp(entry.at), "actor": entry.actor, **event}
