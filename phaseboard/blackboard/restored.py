"""What a restored system must remember: that it knows nothing of the time after its backup."""

from collections.abc import Callable
from dataclasses import dataclass

import sqlalchemy as sa

from phaseboard.blackboard import audit, tables
from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.records import CaseKey
from phaseboard.contracts.parts import Part
from phaseboard.storage import rows

CAUSE = "it may have run after the backup that this system was restored from"


@dataclass(frozen=True)
class RestoreHook(Part):
    """Lets an App doubt its own rows after a restore, since more may have happened to them since.

        def recheck(conn, outbox, under_way):
            ids = [key.id for key in under_way if key.workflow == "claim"]
            conn.execute(claims.update().where(among(conn, claims.c.id, ids)).values(check=True))
            return f"{len(ids)} claims may have been paid since the backup."

        app.add(RestoreHook(recheck))

    `phaseboard restore` runs it in the restore's transaction, once the tables are loaded and
    migrated. `under_way` has the keys of every App's unfinished cases. Text that it returns is
    printed.
    """

    function: Callable[[sa.Connection, Outbox, list[CaseKey]], str | None]


def mark(conn: sa.Connection, secret: bytes, now_ms: int, backup_ms: int) -> list[CaseKey]:
    """Record the restore, and mark each case under way. Returns their keys."""
    rows.upsert(conn, tables.facts, [{"name": "restored_ms", "value": str(now_ms)}])
    event = {"type": "restored", "backup_ms": backup_ms}
    for partition in conn.scalars(sa.select(tables.partitions.c.partition)).all():
        # No Redis has this position, so whatever one still holds of the old system is dropped.
        head = audit.lock_head(conn, partition)
        head.position = "0-0"
        audit.append(conn, secret, head, {"": [audit.system_entry(now_ms, "restore", event)]})
    cases, begun = tables.cases.c, tables.begun_calls
    conn.execute(begun.delete().where(begun.c.call_key.endswith("#restored")))
    marks = sa.select(cases.key + "/" + sa.cast(cases.run, sa.Text) + "#restored")
    under_way = marks.where(cases.status != "done")
    conn.execute(begun.insert().from_select(["call_key"], under_way))
    keys = conn.scalars(sa.select(cases.key).where(cases.status != "done"))
    return [CaseKey.parse(key) for key in keys]


def in_doubt(conn: sa.Connection, case_key: str, run: int, call_key: str) -> bool:
    """True, once for each call, if its case was under way when the backup was taken."""
    begun = tables.begun_calls
    if not rows.existing(conn, begun.c.call_key, [f"{case_key}/{run}#restored"]):
        return False
    return bool(rows.insert_new(conn, begun, [{"call_key": f"{call_key}#restored"}]))


def begin_call(
    conn: sa.Connection, case_key: str, run: int, call_key: str, tries: int
) -> str | None:
    """Note that a call which must not be repeated begins. If it may have run before, say why."""
    if not rows.insert_new(conn, tables.begun_calls, [{"call_key": f"{call_key}#{tries}"}]):
        return "Redis lost its record"
    return CAUSE if in_doubt(conn, case_key, run, call_key) else None
