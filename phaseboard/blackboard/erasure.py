"""Erases the personal data of finished cases from the blackboard, and leaves the chain whole.

A rewritten row keeps the digest that it was chained with, and a new entry vouches for its new
text. Only what was sound before is vouched for, so an erasure cannot cover up tampering.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import msgspec
import sqlalchemy as sa
from redis.exceptions import ResponseError

from phaseboard.blackboard import audit, queries, scrubbing, tables, verification
from phaseboard.blackboard.board import Blackboard
from phaseboard.blackboard.link import Link
from phaseboard.blackboard.opening import server_info
from phaseboard.blackboard.records import CaseKey, Entry, as_text, workflow_of
from phaseboard.blackboard.scrubbing import ERASED, Keep
from phaseboard.blackboard.tables import CasePlace, CaseRow, CaseStatus
from phaseboard.contracts.errors import Conflict, Misconfigured, Outage
from phaseboard.contracts.events import Erased
from phaseboard.storage import rows
from phaseboard.storage.database import Database

REWRITE_SECONDS = 60


def labelled(conn: sa.Connection, name: str, values: Iterable[str]) -> set[str]:
    """The keys of the cases, of any workflow there has been, that have such a label.

    keys = labelled(conn, "customer", ["c7"])
    """
    names = conn.scalars(sa.select(tables.workflow_tables.c.name))
    workflows = {workflow_of(table) for table in names}
    wanted = [queries.label(each, name, value) for value in values for each in workflows]
    labels = tables.labels.c
    return set(conn.scalars(sa.select(labels.key).where(rows.among(conn, labels.label, wanted))))


def require_ended(conn: sa.Connection, keys: Iterable[str]) -> None:
    found = rows.load(conn, CaseStatus, tables.cases.c.key, keys)
    if busy := sorted(case.key for case in found if case.status != "done"):
        named = ", ".join(busy[:5]) + (f" and {len(busy) - 5} more" if busy[5:] else "")
        message = f"Still under way: {named}. Finish or cancel that, then erase."
        raise Conflict("cases_under_way", message)


def refuse_if_erased(conn: sa.Connection, key: str) -> None:
    if verification.vouchers_in(audit.history(conn, [key]).get(key, ())):
        raise Conflict("erased", f"The data of {key} has been erased, so it cannot run again.")


def erase_cases(
    conn: sa.Connection,
    secret: bytes,
    keys: Sequence[str],
    keeps: Mapping[str, Keep],
    actor: str,
    now_ms: int,
) -> None:
    """All but their labels, by which an erasure that was interrupted finds them again."""
    placed = rows.load(conn, CasePlace, tables.cases.c.key, keys)
    heads = {n: audit.lock_head(conn, n) for n in sorted({case.partition for case in placed})}
    require_ended(conn, keys)  # a retry takes the same lock
    notes = defaultdict[int, dict[str, list[Entry]]](dict)
    for key in keys:
        [case] = rows.load(conn, CaseRow, tables.cases.c.key, [key])
        keep = keeps.get(case.workflow, Keep())
        _erase_requests(conn, key, keep)
        if vouchers := _erase_history(conn, secret, case, keep):
            note = audit.system_entry(now_ms, actor, Erased(type="erased", vouchers=vouchers))
            notes[case.partition][key] = [msgspec.structs.replace(note, key=key, run=case.run)]
    for number, head in heads.items():
        audit.append(conn, secret, head, notes[number])


def erase_labels(conn: sa.Connection, keys: Sequence[str], keeps: Mapping[str, Keep]) -> None:
    labels = tables.labels.c
    kept = [
        labels.label.startswith(queries.label(workflow, name, ""), autoescape=True)
        for workflow, keep in keeps.items()
        for name in keep.labels
    ]
    kept += [  # a reason's code stays in the case, so a search should still find it
        labels.label.startswith(queries.reason_label(workflow, ""), autoescape=True)
        for workflow in {CaseKey.parse(key).workflow for key in keys}
    ]
    theirs = rows.among(conn, labels.key, keys)
    conn.execute(tables.labels.delete().where(theirs, *(~each for each in kept)))


async def purge_files(board: Blackboard) -> list[str]:
    """Drop the old copies that the stores keep in their files. Returns what had to be left."""
    left = [await _rewrite_log(partition.link) for partition in board.partitions]
    left.append(await asyncio.to_thread(_rewrite_database, board.database))
    return list(dict.fromkeys(filter(None, left)))


def _erase_history(conn: sa.Connection, secret: bytes, case: CaseRow, keep: Keep) -> dict[str, str]:
    """The vouchers for what it rewrote."""
    log, key = tables.audit, case.key
    stored = conn.execute(sa.select(log).filter_by(key=key).order_by(log.c.seq)).all()
    history = {row.seq: audit.decode_entries(row.entries) for row in stored}
    entries = [entry for some in history.values() for entry in some]
    earlier, vouchers = verification.vouchers_in(entries), {}
    for row in stored:
        text = as_text([scrubbing.scrub_entry(entry, keep) for entry in history[row.seq]])
        if text != row.entries:
            original = row.erased_digest or audit.digest(row.entries.encode())
            this = log.update().filter_by(partition=row.partition, seq=row.seq)
            conn.execute(this.values(entries=text, erased_digest=original))
            if not any(verification.check_erasures(secret, [row], earlier)):
                vouchers[str(row.seq)] = audit.voucher(secret, key, str(row.seq), text)

    try:
        text = as_text(keep.input(msgspec.json.decode(case.input)))
    except (msgspec.DecodeError, TypeError, AttributeError):  # none of it can be told apart
        text = "null"
    if text != case.input or "input" not in earlier:
        sound = verification.input_is_true(secret, case, entries, earlier)
        vouchers["input"] = audit.voucher(secret, key, "input", text) if sound else "tampered"
    prose = {
        name: scrubbing.scrub_reason_text(getattr(case, name)) for name in ("reason", "problem")
    }
    conn.execute(tables.cases.update().filter_by(key=key).values(input=text, **prose))
    return vouchers


def _erase_requests(conn: sa.Connection, key: str, keep: Keep) -> None:
    blanked = {"call_key": ERASED, "reason": ERASED} | ({} if keep.work else {"arguments": "{}"})
    conn.execute(tables.approvals.update().filter_by(key=key).values(blanked))
    for signal in conn.execute(sa.select(tables.outbox).filter_by(key=key)).all():
        event = as_text(scrubbing.scrub_event(msgspec.json.decode(signal.event), keep))
        unsaid = {"kind": "note", "name": None, "payload": None, "event": event}
        conn.execute(tables.outbox.update().filter_by(id=signal.id).values(unsaid))
    conn.execute(tables.ledger.update().filter_by(key=key).values(call=ERASED, detail="{}"))
    conn.execute(tables.discrepancies.update().filter_by(key=key).values(call=ERASED))


async def _rewrite_log(link: Link) -> str | None:
    """Finished cases have left Redis's memory, but its append-only file has all they ever were."""

    async def idle() -> dict[str, str]:
        while True:
            info = await server_info(link, "persistence")
            if info["aof_rewrite_in_progress"] == info["aof_rewrite_scheduled"] == "0":
                return info
            await asyncio.sleep(0.02)

    try:
        async with asyncio.timeout(REWRITE_SECONDS):
            await idle()  # a rewrite that began earlier may have copied them
            await link.send(("BGREWRITEAOF",))
            if (await idle())["aof_last_bgrewrite_status"] == "ok":
                return None
    except (ResponseError, Misconfigured, Outage, TimeoutError):
        pass
    return "Redis did not rewrite its append-only file, which keeps old copies until it does."


def _rewrite_database(database: Database) -> str | None:
    """Even with secure_delete, a page that SQLite has split keeps stray copies of moved rows."""
    if not database.sqlite:
        return "PostgreSQL keeps old copies until it reuses their space, and in its WAL."
    try:
        with database.connect() as conn:
            conn.exec_driver_sql("VACUUM")
            end = time.monotonic() + REWRITE_SECONDS
            while time.monotonic() < end:  # it gives way at once to another process's checkpoint
                if not conn.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                    return None
                time.sleep(0.05)
        cause = "A long read, such as a backup, was in the way."
    except Outage as outage:
        cause = outage.message
    return f"SQLite's files keep old copies until the next erasure. {cause}"
