"""What a restored system must remember: that it knows nothing of the time after its backup."""

from collections.abc import Callable
from dataclasses import dataclass

import sqlalchemy as sa

from phaseboard.blackboard import audit, tables
from phaseboard.blackboard.calls import Record, run_prefix
from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.records import CaseKey, as_text
from phaseboard.blackboard.tables import CasePlace, LedgerRow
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
    query = sa.select(tables.cases).where(tables.cases.c.status != "done")
    under_way = rows.select(conn, CasePlace, query)
    ledger, detail = tables.ledger, as_text(Record(began_ms=now_ms))
    last = rows.highest(conn, ledger.c.key, ledger.c.number, [case.key for case in under_way])
    marks = [
        LedgerRow(key, last.get(key, 0) + 1, "restored", run_prefix(key, run), detail)
        for key, run in ((case.key, case.run) for case in under_way)
    ]
    rows.insert(conn, ledger, marks)
    return [CaseKey.parse(case.key) for case in under_way]
